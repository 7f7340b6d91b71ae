# shellcheck shell=bash
# Dependencies from conda-forge, as environment.yml lists them.
# shellcheck disable=SC2154 # setup.sh sets $root and $build

conda_tool() {
  command -v micromamba || command -v mamba || command -v conda
}

use_conda() {
  local prefix=${APEX_HOOKS_CONDA_PREFIX:-$build/conda} tool
  if ! cmp -s "$root/environment.yml" "$prefix/environment.yml" && [[ -z ${APEX_HOOKS_CONDA_PREFIX:-} ]]; then
    tool=$(conda_tool) || { say "found no micromamba, mamba or conda" && exit 1; }
    say "installing the packages of environment.yml into $prefix"
    rm -rf "$prefix" "$build/CMakeCache.txt"
    quietly "$tool" env create --yes --prefix "$prefix" --file "$root/environment.yml"
    cp "$root/environment.yml" "$prefix/"
  fi
  export PATH=$prefix/bin:$PATH
  export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
  export CC=${CC:-$prefix/bin/gcc} CXX=${CXX:-$prefix/bin/g++}
}
