# Finds LibTorch under Torch_DIR, CMAKE_PREFIX_PATH or the `torch` package of the Python on PATH.
#
#   LibTorch::core      torch_cpu and c10
#   LibTorch::LibTorch  all of it, device back ends included
#   LibTorch::cuda      torch_cuda and c10_cuda, in a CUDA build
#
# LibTorch's own TorchConfig.cmake is not used: in a CUDA build it fails without nvcc, which nothing here needs.

if(NOT LibTorch_ROOT_DIR)
  set(_hints)
  foreach(_prefix IN LISTS Torch_DIR Torch_ROOT CMAKE_PREFIX_PATH)
    list(APPEND _hints ${_prefix} ${_prefix}/../.. ${_prefix}/../../..)
  endforeach()
  find_path(LibTorch_ROOT_DIR include/ATen/ATen.h HINTS ${_hints} ENV CMAKE_PREFIX_PATH NO_DEFAULT_PATH)
endif()
if(NOT LibTorch_ROOT_DIR)
  execute_process(
    COMMAND python3 -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE _package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(LibTorch_ROOT_DIR include/ATen/ATen.h HINTS ${LibTorch_BUILT_WITH} ${_package} PATHS /usr/local /usr)
endif()

foreach(_name torch torch_cpu c10 torch_cuda c10_cuda)
  find_library(LibTorch_${_name} ${_name} HINTS ${LibTorch_ROOT_DIR}/lib NO_DEFAULT_PATH)
endforeach()

set(_version_file ${LibTorch_ROOT_DIR}/share/cmake/Torch/TorchConfigVersion.cmake)
if(EXISTS ${_version_file})
  file(STRINGS ${_version_file} _line REGEX "set\\(PACKAGE_VERSION " LIMIT_COUNT 1)
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" LibTorch_VERSION "${_line}")
endif()

set(_config_file ${LibTorch_ROOT_DIR}/share/cmake/Torch/TorchConfig.cmake)
if(EXISTS ${_config_file})
  file(STRINGS ${_config_file} _old_strings REGEX "_GLIBCXX_USE_CXX11_ABI=0")
  if(_old_strings)
    message(FATAL_ERROR "The LibTorch in ${LibTorch_ROOT_DIR} uses the pre-C++11 string ABI, and so cannot link with "
                        "Boost or yaml-cpp. Use a cxx11-abi download, conda-forge's libtorch, or a wheel from 2.7 on.")
  endif()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_ROOT_DIR LibTorch_torch LibTorch_torch_cpu LibTorch_c10
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Add LibTorch's folder to CMAKE_PREFIX_PATH.")

if(LibTorch_FOUND AND NOT TARGET LibTorch::core)
  add_library(LibTorch::core INTERFACE IMPORTED GLOBAL)
  target_include_directories(LibTorch::core INTERFACE
    ${LibTorch_ROOT_DIR}/include ${LibTorch_ROOT_DIR}/include/torch/csrc/api/include)
  target_link_libraries(LibTorch::core INTERFACE ${LibTorch_torch_cpu} ${LibTorch_c10})
  # Wheels carry their own fmt headers, which hide those of the fmt library that we link.
  if(EXISTS ${LibTorch_ROOT_DIR}/include/fmt AND NOT EXISTS ${LibTorch_ROOT_DIR}/lib/libfmt.so)
    target_compile_definitions(LibTorch::core INTERFACE FMT_HEADER_ONLY=1)
  endif()

  # A job names no symbol of libtorch itself, yet loading it is what registers the device back ends.
  add_library(LibTorch::LibTorch INTERFACE IMPORTED GLOBAL)
  target_link_libraries(LibTorch::LibTorch INTERFACE
    "-Wl,--push-state,--no-as-needed,${LibTorch_torch},--pop-state" LibTorch::core)

  if(LibTorch_torch_cuda)
    add_library(LibTorch::cuda INTERFACE IMPORTED GLOBAL)
    target_link_libraries(LibTorch::cuda INTERFACE ${LibTorch_torch_cuda} ${LibTorch_c10_cuda} LibTorch::LibTorch)
  endif()
endif()
