if(APEX_HOOKS_WITH_MPI)
  add_subdirectory(train)
endif()
