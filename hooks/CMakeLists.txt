apex_hooks_room(hooks)
target_link_libraries(apex_hooks_hooks PUBLIC apex_hooks_common apex_hooks_estimators LibTorch::core)

add_subdirectory(cpu)
add_subdirectory(tap)
target_sources(apex_hooks_hooks PRIVATE
  model/census.cpp model/checks.cpp model/modules.cpp model/tensors.cpp
  shapes/decoder.cpp shapes/expectations.cpp shapes/observer.cpp shapes/pattern.cpp shapes/probe.cpp
  shapes/saved_tensors.cpp shapes/thread_state.cpp shapes/unregistered.cpp)
add_subdirectory(step)
