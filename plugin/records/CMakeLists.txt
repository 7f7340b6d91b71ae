apex_hooks_room(records
  blocks.cpp journal.cpp json_line.cpp lanes.cpp publisher.cpp text.cpp totals.cpp units.cpp
  sinks/append_file.cpp sinks/console.cpp sinks/log.cpp sinks/prometheus.cpp sinks/tensorboard.cpp)
target_link_libraries(apex_hooks_records
  PUBLIC apex_hooks_common
  PRIVATE Threads::Threads $<BUILD_INTERFACE:Boost::headers> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
add_subdirectory(report)
