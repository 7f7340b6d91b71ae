# What `pip install` does differently: LibTorch is that of the installed torch, and MPI is used if it is there.
include(PythonTorch)
if(NOT PythonTorch_FOUND)
  message(FATAL_ERROR "apex-hooks is built against the torch that is installed, and ${Python_EXECUTABLE} has none. "
                      "Install torch first. With a tool other than pip, also pass --no-build-isolation.")
endif()
set(LibTorch_ROOT_DIR ${PythonTorch_ROOT} CACHE PATH "" FORCE)
list(APPEND CMAKE_PREFIX_PATH ${PythonTorch_ROOT})

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET GLOBAL COMPONENTS CXX)
option(APEX_HOOKS_WITH_MPI "Reach other ranks through MPI" ${MPI_FOUND})
