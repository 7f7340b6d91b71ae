# The package `apex_hooks`. A build has it in <build>/python, and a wheel holds the installed library inside it.
include(PythonTorch)
# The copy that torch was built with, if it has one.
find_path(PYBIND11_INCLUDE_DIR pybind11/conduit/pybind11_conduit_v1.h PATHS ${LibTorch_ROOT_DIR}/include NO_DEFAULT_PATH)
find_path(PYBIND11_INCLUDE_DIR pybind11/conduit/pybind11_conduit_v1.h PATH_SUFFIXES pybind11/include)
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
file(REAL_PATH ${LibTorch_c10} linked_c10)

if(NOT PythonTorch_FOUND)
  set(lacking "a Python with torch")
elseif(NOT linked_c10 STREQUAL PythonTorch_C10)
  set(lacking "the LibTorch of Python's torch, in ${PythonTorch_ROOT}")
elseif(NOT Python_Development.Module_FOUND)
  set(lacking "Python's headers (python3-dev)")
elseif(NOT PYBIND11_INCLUDE_DIR)
  set(lacking "pybind11 3")
endif()
if(lacking AND SKBUILD)
  message(FATAL_ERROR "The Python package needs ${lacking}.")
elseif(lacking)
  message(NOTICE "The Python package is left out: it needs ${lacking}.")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/apex_hooks)
Python_add_library(apex_hooks_python MODULE WITH_SOABI
  binding/mirror.cpp binding/module.cpp binding/store_group.cpp binding/store_post.cpp)
target_include_directories(apex_hooks_python SYSTEM PRIVATE ${PYBIND11_INCLUDE_DIR})
target_link_libraries(apex_hooks_python PRIVATE
  apex_hooks ${PythonTorch_PACKAGE}/lib/libtorch_python.so Boost::serialization fmt::fmt)
set_target_properties(apex_hooks_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/lib)
add_dependencies(apex_hooks_products apex_hooks_python)

configure_file(_build.py.in ${package}/_build.py @ONLY)
if(SKBUILD)
  install(TARGETS apex_hooks_python DESTINATION .)
  install(FILES ${package}/_build.py DESTINATION .)
  return()
endif()

foreach(source __init__.py _back_ends.py _build.pyi _checkpoints.py _compiled.py _core.pyi _estimate.py _flops.py
               _graph_text.py _hooks.py _layout.py _model.py _ranks.py _shapes.py _torch_check.py _watch.py py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/apex_hooks/${source} ${package}/${source} SYMBOLIC)
endforeach()
