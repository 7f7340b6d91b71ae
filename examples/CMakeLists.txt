if(APEX_HOOKS_WITH_MPI)
  add_subdirectory(train)
endif()

add_executable(quickstart quickstart.cpp)
target_link_libraries(quickstart PRIVATE ApexHooks::apex_hooks)
add_dependencies(apex_hooks_products quickstart)
