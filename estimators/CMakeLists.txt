apex_hooks_room(estimators
  apex1.cpp compare.cpp config_file.cpp description.cpp devices.cpp estimate.cpp families.cpp huggingface.cpp
  huggingface_layers.cpp keys.cpp plan.cpp weights.cpp)
target_link_libraries(apex_hooks_estimators PUBLIC apex_hooks_common
                      PRIVATE nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)

apex_hooks_bundle(apex_hooks_estimate common estimators)
apex_hooks_export(apex_hooks_estimate estimators)
