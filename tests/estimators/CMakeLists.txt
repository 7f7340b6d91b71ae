apex_hooks_gtest(estimators_test SOURCES compare_test.cpp config_test.cpp devices_test.cpp estimate_test.cpp plan_test.cpp
                 LIBRARIES ApexHooks::estimators)
apex_hooks_pytest(test_reference.py)
apex_hooks_pytest(test_transformers.py)
