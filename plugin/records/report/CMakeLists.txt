# Reads logs and explains them. Only the command links it, so a job does not load simdjson.
file(READ page.css PAGE_CSS)
file(READ page.js PAGE_JS)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.css page.js)
configure_file(assets.h.in assets.h @ONLY)

add_library(apex_hooks_report STATIC cards.cpp chart.cpp html.cpp page.cpp reader.cpp run.cpp terminal.cpp trace.cpp
                                     verdict.cpp)
target_include_directories(apex_hooks_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(apex_hooks_report PUBLIC apex_hooks_records PRIVATE simdjson::simdjson)
