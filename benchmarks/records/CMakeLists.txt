apex_hooks_benchmark(sinks_benchmark SOURCES sinks.cpp LIBRARIES apex_hooks Boost::serialization)
apex_hooks_benchmark(report_benchmark SOURCES report.cpp LIBRARIES apex_hooks_records)
target_compile_definitions(report_benchmark PRIVATE APEX_HOOKS_COMMAND="$<TARGET_FILE:apex_hooks_command>")
add_dependencies(report_benchmark apex_hooks_command)
