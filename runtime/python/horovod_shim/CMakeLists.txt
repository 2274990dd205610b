# In a folder of its own, which only `halay run --horovod` puts on PYTHONPATH.
set(shim "${PROJECT_BINARY_DIR}/python/horovod_shim")
file(MAKE_DIRECTORY "${shim}")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/horovod" "${shim}/horovod" SYMBOLIC)
