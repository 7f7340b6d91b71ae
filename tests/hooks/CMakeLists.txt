add_subdirectory(model)
add_subdirectory(tap)
