# The Python package, in python/ of the build folder.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
halay_import(torch_python pybind11/pybind11.h torch_python)

set(folder "${PROJECT_BINARY_DIR}/python")
Python_add_library(halay_python MODULE WITH_SOABI flight.cc flights.cc module.cc)
target_link_libraries(halay_python PRIVATE halay_torch deps::torch_python
                      absl::cleanup absl::flat_hash_map)
# Python's process holds other libraries' C++ too, and none should see ours.
target_link_options(halay_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(halay_python PROPERTIES OUTPUT_NAME _halay
                      LIBRARY_OUTPUT_DIRECTORY "${folder}"
                      CXX_VISIBILITY_PRESET hidden)
halay_add_to_group(programs halay_python)

file(MAKE_DIRECTORY "${folder}")
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/halay" "${folder}/halay" SYMBOLIC)
add_subdirectory(horovod_shim)

# The backend of torch.distributed. `import torch` finds it by the entry point.
target_sources(halay_python PRIVATE
  distributed/backend.cc distributed/binding.cc distributed/calls.cc
  distributed/group.cc distributed/work.cc)
file(CONFIGURE OUTPUT "${folder}/halay.dist-info/METADATA" CONTENT
     "Metadata-Version: 2.1\nName: halay\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT "${folder}/halay.dist-info/entry_points.txt" CONTENT
     "[torch.backends]\nhalay = halay.distributed:register\n")

set(packages lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages)
if(HALAY_INSTALL)
  if(SKBUILD)
    set(destination "${SKBUILD_PLATLIB_DIR}")  # pip writes the dist-info.
  else()
    set(destination "${packages}")
    install(DIRECTORY "${folder}/halay.dist-info" DESTINATION "${destination}")
  endif()
  set_target_properties(halay_python PROPERTIES INSTALL_RPATH "$ORIGIN/../.."
                        INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS halay_python DESTINATION "${destination}")
  install(DIRECTORY halay DESTINATION "${destination}" PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY horovod_shim/horovod DESTINATION share/halay/horovod_shim
          PATTERN __pycache__ EXCLUDE)
endif()

if(HALAY_CUDA_ROOT)
  # A process holds one LibTorch, so Python must import the CUDA build's too.
  file(GLOB found "${HALAY_CUDA_ROOT}/${packages}/*torch*"
                  "${HALAY_CUDA_ROOT}/${packages}/triton*")
  foreach(package IN LISTS found)
    cmake_path(GET package FILENAME name)
    file(CREATE_LINK "${package}" "${folder}/${name}" SYMBOLIC)
  endforeach()
  # That PyTorch expects the interpreter's own search path to find this one.
  file(CONFIGURE OUTPUT "${folder}/sitecustomize.py" CONTENT
       "import ctypes\n\nctypes.CDLL(r\"${HALAY_CUDA_ROOT}/lib/libcudart.so.12\")\n")
endif()
