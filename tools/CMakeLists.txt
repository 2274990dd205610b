add_subdirectory(bench)
add_subdirectory(launcher)
add_subdirectory(status)
