# shellcheck shell=bash
# Shared by the launch scripts: installs what is missing, sets the environment and builds. Writes nothing to stdout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=launch/lib/conda.sh
source "$root/launch/lib/conda.sh"
# shellcheck source=launch/lib/system.sh
source "$root/launch/lib/system.sh"

say() { echo "apex-hooks: $*" >&2; }

# Runs a command, and shows its output only if it fails.
quietly() {
  "$@" >"$build/setup.log" 2>&1 </dev/null && return
  cat "$build/setup.log" >&2
  say "failed: $*"
  return 1
}

# Lets a bare `mpirun -np 8` run as root and on fewer cores, under Open MPI 4 and 5.
allow_crowded_mpirun() {
  export OMPI_ALLOW_RUN_AS_ROOT=${OMPI_ALLOW_RUN_AS_ROOT-1}
  export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=${OMPI_ALLOW_RUN_AS_ROOT_CONFIRM-1}
  export OMPI_MCA_rmaps_base_oversubscribe=${OMPI_MCA_rmaps_base_oversubscribe-1}
  export PRTE_MCA_rmaps_default_mapping_policy=${PRTE_MCA_rmaps_default_mapping_policy-:oversubscribe}
  export OMPI_MCA_mpi_yield_when_idle=${OMPI_MCA_mpi_yield_when_idle-1}
  # Open MPI 5 prints an error on every rank for an IPv6 address that it cannot pair, even on one host.
  if [[ $(hostname -I 2>/dev/null) == *.* ]]; then
    export OMPI_MCA_btl_tcp_disable_family=${OMPI_MCA_btl_tcp_disable_family-6}
  fi
}

# shellcheck disable=SC2120 # launch/test passes flags
configure() {
  local flags=(-G Ninja -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG")
  if command -v ccache >/dev/null; then flags+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  if command -v mold >/dev/null; then flags+=(-DCMAKE_{EXE,SHARED,MODULE}_LINKER_FLAGS=-fuse-ld=mold); fi
  quietly cmake -S "$root" -B "$build" "${flags[@]}" "$@"
}

# build TARGET...: one at a time per build folder, since every rank of a job may come through here.
build() {
  (
    flock 9
    [[ -f $build/build.ninja && -f $build/CMakeCache.txt ]] || configure
    [[ $(ninja -C "$build" -n "$@") == *"no work to do"* ]] && exit
    say "building in $build"
    if [[ -t 2 ]]; then
      ninja -C "$build" -j "$(nproc)" "$@" >&2
    else
      quietly ninja -C "$build" -j "$(nproc)" "$@"
    fi
  ) 9>"$build/lock"
}

set_up() {
  local deps=${APEX_HOOKS_DEPS:-$(conda_tool >/dev/null && echo conda || echo system)}
  case $deps in
    conda) build=${APEX_HOOKS_BUILD_DIR:-$root/build} ;;
    system) build=${APEX_HOOKS_BUILD_DIR:-$root/build/system} ;;
    *) say "APEX_HOOKS_DEPS is '$deps'; it must be conda or system" && exit 2 ;;
  esac
  mkdir -p "$build"
  {
    flock 9
    "use_$deps"
  } 9>"$build/lock"
  allow_crowded_mpirun
  export PATH=$build/bin:$PATH APEX_HOOKS_DEPS=$deps
  export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH}
  export CCACHE_BASEDIR=${CCACHE_BASEDIR-$root}
  export CCACHE_SLOPPINESS=${CCACHE_SLOPPINESS-locale,pch_defines,time_macros,include_file_mtime,include_file_ctime}
}
