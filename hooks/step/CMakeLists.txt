target_sources(apex_hooks_hooks PRIVATE cuda_driver.cpp device.cpp readback.cpp step_clock.cpp weight_view.cpp)
target_link_libraries(apex_hooks_hooks PRIVATE ${CMAKE_DL_LIBS})
