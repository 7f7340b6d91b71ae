# One suite, linked into a program for each Group.
add_library(group_suite OBJECT group_suite.cpp parameters_suite.cpp)
target_compile_options(group_suite PRIVATE -O0)
target_link_libraries(group_suite PUBLIC apex_hooks_distributed GTest::gmock)

apex_hooks_gtest(distributed_test SOURCES thread_ranks.cpp startup_test.cpp steps_test.cpp LIBRARIES group_suite)

if(NOT APEX_HOOKS_WITH_MPI)
  return()
endif()
add_library(mpi_ranks OBJECT mpi_ranks.cpp)
target_link_libraries(mpi_ranks PUBLIC group_suite)

function(group_suite_under_mpirun name ranks)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "LABEL" "SOURCES;LIBRARIES")
  apex_hooks_test_program(${name} SOURCES ${arg_SOURCES} LIBRARIES mpi_ranks group_suite ${arg_LIBRARIES})
  apex_hooks_register_test(${name} LABEL ${arg_LABEL} COMMAND mpirun -np ${ranks} $<TARGET_FILE:${name}> --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 180)
endfunction()

apex_hooks_test_program(pmpi_test SOURCES pmpi_test.cpp LIBRARIES apex_hooks_pmpi GTest::gtest_main)
apex_hooks_register_test(pmpi_test COMMAND mpirun --timeout 60 -np 3 $<TARGET_FILE:pmpi_test> --gtest_brief=1)

group_suite_under_mpirun(mpi_group_test 7 SOURCES plain_mpi.cpp)
if(APEX_HOOKS_WITH_NCCL)
  set(nccl_group ${PROJECT_SOURCE_DIR}/distributed/nccl/nccl_group.cpp)
  group_suite_under_mpirun(fake_nccl_group_test 7 SOURCES fake_nccl.cpp ${nccl_group})
  target_include_directories(fake_nccl_group_test SYSTEM PRIVATE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  group_suite_under_mpirun(nccl_group_test 7 SOURCES real_nccl.cpp ${nccl_group} LIBRARIES NCCL::NCCL LABEL gpu)
endif()
