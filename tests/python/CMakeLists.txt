if(NOT TARGET apex_hooks_python)
  add_test(NAME test_python COMMAND ${CMAKE_COMMAND} -E echo "Skipped: the Python package is left out of this build")
  set_tests_properties(test_python PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

foreach(part api compile install models torchrun)
  apex_hooks_pytest(test_python_${part}.py)
endforeach()
apex_hooks_pytest(test_python_gpu.py LABEL gpu)

get_property(tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT_MODIFICATION
  PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python)
