apex_hooks_room(estimators devices.cpp)
add_library(ApexHooks::estimators ALIAS apex_hooks_estimators)
target_link_libraries(apex_hooks_estimators PUBLIC apex_hooks_common
                      PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
