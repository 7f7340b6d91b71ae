apex_hooks_gtest(records_test
  SOURCES console_test.cpp json_line_test.cpp log_test.cpp publisher_test.cpp totals_test.cpp
  LIBRARIES apex_hooks_records nlohmann_json::nlohmann_json)
