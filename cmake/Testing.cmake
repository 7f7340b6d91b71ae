find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)
find_package(rapidcheck REQUIRED)
find_program(APEX_HOOKS_PYTHON python3 REQUIRED)

set(APEX_HOOKS_TEST_DATA "" CACHE PATH "Extra reference data; the tests that need it are skipped without it")
set(APEX_HOOKS_TEST_PRELOAD "" CACHE STRING "The sanitizer runtime that Python needs to load this build")

# Tests and benchmarks stay off the PATH that launch/env sets.
set(APEX_HOOKS_TEST_BIN ${PROJECT_BINARY_DIR}/testbin)

# apex_hooks_test_program(NAME SOURCES ... LIBRARIES ... [TORCH]) builds a program for tests to run.
# TORCH shares one precompiled <torch/torch.h>. Test code is not optimised: it compiles in half the time.
function(apex_hooks_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "TORCH" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${APEX_HOOKS_TEST_BIN})
  target_compile_options(${name} PRIVATE -O0 -pthread) # MPI adds -pthread, and the precompiled header must match
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} fmt::fmt)
  if(arg_TORCH)
    target_link_libraries(${name} PRIVATE LibTorch::LibTorch)
    target_precompile_headers(${name} REUSE_FROM apex_hooks_torch_pch)
  endif()
endfunction()

# All that the tests labelled gpu need.
add_custom_target(gpu_tests)
add_dependencies(gpu_tests apex_hooks_products)

function(apex_hooks_register_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "COMMAND")
  if(arg_LABEL STREQUAL "gpu" AND TARGET ${name})
    add_dependencies(gpu_tests ${name})
  endif()
  add_test(NAME ${name} COMMAND ${arg_COMMAND} WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  set(environment
      OMPI_MCA_pml=ob1 # probing for other transports adds a second to every mpirun
      RC_PARAMS=seed=1 PYTHONDONTWRITEBYTECODE=1 APEX_HOOKS_TEST_DATA=${APEX_HOOKS_TEST_DATA}
      APEX_HOOKS_TEST_SOURCE=${PROJECT_SOURCE_DIR} APEX_HOOKS_TEST_BUILD=${PROJECT_BINARY_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 LABELS "${arg_LABEL}" ENVIRONMENT "${environment}"
    ENVIRONMENT_MODIFICATION
      "PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin;PATH=path_list_prepend:${APEX_HOOKS_TEST_BIN}")
endfunction()

# apex_hooks_gtest(NAME SOURCES ... LIBRARIES ... [TORCH] [LABEL gpu]) builds and registers a GoogleTest program.
function(apex_hooks_gtest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABEL" "")
  apex_hooks_test_program(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE GTest::gmock GTest::gtest_main rapidcheck)
  apex_hooks_register_test(${name} LABEL ${arg_LABEL} COMMAND ${name} --gtest_brief=1)
endfunction()

# apex_hooks_pytest(test_NAME.py [LABEL gpu]) registers a file of tests that drive whole programs.
function(apex_hooks_pytest file)
  get_filename_component(name ${file} NAME_WE)
  apex_hooks_register_test(${name} ${ARGN}
    COMMAND ${APEX_HOOKS_PYTHON} -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5) # the whole file was skipped
  if(APEX_HOOKS_TEST_PRELOAD AND name MATCHES "^test_python") # Python frees little at exit, so leaks are not sought
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION
      LD_PRELOAD=set:${APEX_HOOKS_TEST_PRELOAD} ASAN_OPTIONS=string_append::detect_leaks=0)
  endif()
endfunction()

# apex_hooks_benchmark(NAME SOURCES ... LIBRARIES ...) builds an optimised program that ctest does not run.
function(apex_hooks_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/benchmarks)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} fmt::fmt)
endfunction()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/torch_pch.cpp CONTENT "int main() {}\n")
apex_hooks_test_program(apex_hooks_torch_pch SOURCES ${PROJECT_BINARY_DIR}/torch_pch.cpp LIBRARIES LibTorch::LibTorch)
target_precompile_headers(apex_hooks_torch_pch PRIVATE <torch/torch.h>)
