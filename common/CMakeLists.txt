apex_hooks_room(common finding.cpp names.cpp)
target_link_libraries(apex_hooks_common PUBLIC fmt::fmt)
