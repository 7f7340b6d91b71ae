if(APEX_HOOKS_WITH_MPI)
  apex_hooks_test_program(unedited_job SOURCES unedited_job.cpp LIBRARIES MPI::MPI_CXX TORCH)
  apex_hooks_pytest(test_run.py)
endif()
