add_subdirectory(records)

# The part that needs no LibTorch, which `apex-hooks check` uses too.
add_library(apex_hooks_checks STATIC options.cpp checks/inspector.cpp checks/job_checks.cpp checks/uncaught.cpp)
target_include_directories(apex_hooks_checks PUBLIC include)
target_compile_definitions(apex_hooks_checks PRIVATE APEX_HOOKS_VERSION="${PROJECT_VERSION}")
target_link_libraries(apex_hooks_checks PUBLIC apex_hooks_distributed apex_hooks_records Boost::program_options)

apex_hooks_room(plugin
  checks/model_checks.cpp
  events/divergence.cpp
  events/slowdown.cpp
  events/straggler.cpp
  events/watchdog.cpp
  hooks.cpp
  platform.cpp
  session.cpp
  steps/by_module.cpp
  steps/chronicle.cpp
  steps/recorder.cpp
  steps/rotation.cpp
  steps/live_run.cpp)
target_link_libraries(apex_hooks_plugin PUBLIC apex_hooks_checks apex_hooks_hooks apex_hooks_estimators)

# One shared library, because a process must hold exactly one operator tap.
apex_hooks_bundle(apex_hooks common estimators hooks distributed records checks plugin)
target_link_libraries(apex_hooks INTERFACE LibTorch::LibTorch)
# For jobs that use <apex_hooks/program_options.h> or <apex_hooks/mpi.h>.
target_link_libraries(apex_hooks INTERFACE Boost::program_options $<$<BOOL:${APEX_HOOKS_WITH_MPI}>:MPI::MPI_CXX>)
apex_hooks_export(apex_hooks apex_hooks)
