# These reach inside the shared library, so they see its private headers' dependencies too.
set(libraries apex_hooks Boost::serialization)
apex_hooks_gtest(plugin_test SOURCES options_test.cpp figures_test.cpp LIBRARIES ${libraries})
apex_hooks_gtest(session_test SOURCES session_test.cpp LIBRARIES ${libraries} TORCH)
apex_hooks_gtest(session_gpu_test SOURCES gpu_test.cpp LIBRARIES ${libraries} TORCH LABEL gpu)
