# shellcheck shell=bash
# Dependencies from the system: Debian's packages, and the LibTorch inside PyPI's torch.
# shellcheck disable=SC2154 # setup.sh sets $root and $build
# What is already there is used, wherever it came from.

# Each Debian package, and the command or header that shows it is there.
commands=(g++:g++ cmake:cmake ninja-build:ninja openmpi-bin:mpirun libopenmpi-dev:mpicxx python3-venv:python3)
headers=(
  libboost-program-options-dev:boost/program_options.hpp
  libboost-serialization-dev:boost/archive/binary_iarchive.hpp
  libfmt-dev:fmt/format.h
  libsimdjson-dev:simdjson.h
  libxxhash-dev:xxhash.h
  libyaml-cpp-dev:yaml-cpp/yaml.h
  nlohmann-json3-dev:nlohmann/json.hpp
  libbenchmark-dev:benchmark/benchmark.h
  libgmock-dev:gmock/gmock.h
  librapidcheck-dev:rapidcheck.h
)

has_header() {
  [[ $(printf '#if __has_include(<%s>)\nyes\n#endif\n' "$1" | g++ -E -P -x c++ - 2>/dev/null) == *yes* ]]
}

# Debian's Boost headers come whole with any one of its libraries, so those are looked for as well.
has_boost_library() {
  [[ $1 != libboost-* ]] && return
  local name=${1%-dev}
  [[ $(g++ -print-file-name="${name//-/_}.so") == /* ]]
}

install_packages() {
  local entry missing=() as_root=()
  for entry in "${commands[@]}"; do command -v "${entry#*:}" >/dev/null || missing+=("${entry%%:*}"); done
  for entry in "${headers[@]}"; do
    has_header "${entry#*:}" && has_boost_library "${entry%%:*}" || missing+=("${entry%%:*}")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing with apt-get: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  quietly "${as_root[@]}" apt-get update
  quietly "${as_root[@]}" apt-get install --yes "${missing[@]}"
}

install_python_packages() {
  local check='
import importlib.metadata as packages, importlib.util
assert importlib.util.find_spec("pytest")
assert [int(part) for part in packages.version("torch").split(".")[:2]] >= [2, 11]'
  python3 -c "$check" 2>/dev/null && return
  say "installing with pip, into $build/venv: torch pytest"
  quietly python3 -m venv --system-site-packages "$build/venv"
  quietly "$build/venv/bin/pip" install 'torch>=2.11,<2.15' pytest
}

use_system() {
  if [[ ! $build/installed -nt ${BASH_SOURCE[0]} ]]; then
    install_packages
    install_python_packages
    touch "$build/installed"
  fi
  if [[ -d $build/venv ]]; then export PATH=$build/venv/bin:$PATH; fi
}
