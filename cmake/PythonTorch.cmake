# Finds the `torch` package of the Python that is being built for, without importing it.
#
#   PythonTorch_PACKAGE   its folder
#   PythonTorch_ROOT      where its LibTorch is: that folder for a wheel, the environment for conda
#   PythonTorch_C10       the real path of its libc10.so
#   PythonTorch_VERSION   torch.__version__
include_guard(GLOBAL)

if(NOT Python_EXECUTABLE)
  find_program(Python_EXECUTABLE python3 NO_CMAKE_PATH NO_CMAKE_ENVIRONMENT_PATH)
endif()

# pip isolates a build with these two variables, so without them the interpreter sees the user's packages again.
foreach(_without "" "--unset=PYTHONPATH;--unset=PYTHONNOUSERSITE")
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env ${_without} ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE PythonTorch_PACKAGE OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(EXISTS "${PythonTorch_PACKAGE}/lib/libtorch_python.so")
    set(PythonTorch_FOUND TRUE)
    break()
  endif()
endforeach()

if(PythonTorch_FOUND)
  file(REAL_PATH ${PythonTorch_PACKAGE}/lib/libc10.so PythonTorch_C10)
  set(PythonTorch_ROOT ${PythonTorch_PACKAGE})
  if(NOT EXISTS ${PythonTorch_ROOT}/include/ATen/ATen.h)
    get_filename_component(PythonTorch_ROOT ${PythonTorch_C10}/../.. ABSOLUTE)
  endif()
  file(STRINGS ${PythonTorch_PACKAGE}/version.py _line REGEX "^__version__ = ")
  string(REGEX REPLACE "^__version__ = .(.*).$" "\\1" PythonTorch_VERSION "${_line}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PythonTorch_PACKAGE}/version.py)
endif()
