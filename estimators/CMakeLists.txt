apex_hooks_room(estimators
  apex1.cpp compare.cpp config_file.cpp description.cpp devices.cpp estimate.cpp families.cpp huggingface.cpp
  huggingface_layers.cpp keys.cpp plan.cpp weights.cpp)
add_library(ApexHooks::estimators ALIAS apex_hooks_estimators)
target_link_libraries(apex_hooks_estimators PUBLIC apex_hooks_common
                      PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
