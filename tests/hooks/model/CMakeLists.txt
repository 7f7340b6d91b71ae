apex_hooks_gtest(cpu_and_pattern_test SOURCES cpu_test.cpp pattern_test.cpp LIBRARIES apex_hooks_hooks xxHash::headers)
apex_hooks_gtest(model_test TORCH LIBRARIES apex_hooks_hooks
  SOURCES census_test.cpp checks_test.cpp no_trace_test.cpp shapes_test.cpp)
apex_hooks_gtest(model_gpu_test TORCH LABEL gpu SOURCES gpu_test.cpp LIBRARIES apex_hooks_hooks)
