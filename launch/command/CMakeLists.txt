add_executable(apex_hooks_command
  main.cpp
  command.cpp
  estimate.cpp
  estimate_output.cpp
  helpers.cpp
  numbers.cpp
  params.cpp
  report.cpp
)
set_target_properties(apex_hooks_command PROPERTIES OUTPUT_NAME apex-hooks)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS APEX_HOOKS_VERSION="${PROJECT_VERSION}")
target_link_libraries(apex_hooks_command PRIVATE apex_hooks_estimators apex_hooks_report Boost::program_options
                      nlohmann_json::nlohmann_json)
add_dependencies(apex_hooks_products apex_hooks_command)
install(TARGETS apex_hooks_command)
