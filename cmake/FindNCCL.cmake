# Defines NCCL::NCCL, which brings the CUDA runtime with it.
#
# A process loads one libnccl.so.2, so the copy that sits beside a PyPI LibTorch is preferred to the system's.

find_package(CUDAToolkit QUIET)
set(_hints ${LibTorch_ROOT_DIR}/../nvidia/nccl ${LibTorch_ROOT_DIR} ${CUDAToolkit_LIBRARY_DIR}/..)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${_hints} PATH_SUFFIXES include NO_CMAKE_FIND_ROOT_PATH)
find_library(NCCL_LIBRARY libnccl.so.2 HINTS ${_hints} PATH_SUFFIXES lib lib64 NO_CMAKE_FIND_ROOT_PATH)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR CUDAToolkit_FOUND)

if(NCCL_FOUND AND NOT TARGET NCCL::NCCL)
  add_library(NCCL::NCCL SHARED IMPORTED GLOBAL)
  set_target_properties(NCCL::NCCL PROPERTIES IMPORTED_LOCATION ${NCCL_LIBRARY})
  target_include_directories(NCCL::NCCL INTERFACE ${NCCL_INCLUDE_DIR})
  target_link_libraries(NCCL::NCCL INTERFACE CUDA::cudart)
endif()
