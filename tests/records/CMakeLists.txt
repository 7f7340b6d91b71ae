apex_hooks_gtest(records_test
  SOURCES console_test.cpp journal_test.cpp json_line_test.cpp log_test.cpp publisher_test.cpp totals_test.cpp
  LIBRARIES apex_hooks_records nlohmann_json::nlohmann_json)
apex_hooks_gtest(report_test SOURCES fuzz_test.cpp reader_test.cpp run_test.cpp
  LIBRARIES apex_hooks_report nlohmann_json::nlohmann_json)

apex_hooks_test_program(publish_samples SOURCES publish_samples.cpp LIBRARIES apex_hooks_records)
apex_hooks_pytest(test_sinks.py)
