# Targets for libraries that have no usable CMake package. Installed too.

# Defines the imported target deps::NAME from a header and its libraries.
function(halay_import name header)
  find_path(${name}_INCLUDE_DIR "${header}" REQUIRED)
  add_library(deps::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(deps::${name} INTERFACE "${${name}_INCLUDE_DIR}")
  foreach(library IN LISTS ARGN)
    find_library(${library}_LIBRARY "${library}" REQUIRED)
    target_link_libraries(deps::${name} INTERFACE "${${library}_LIBRARY}")
  endforeach()
endfunction()

# Code compiled against the CPU build's headers links with the CUDA build of the
# same version, as every PyTorch extension does. Nothing refers to a symbol of
# torch_cuda, which registers its kernels as it loads.
macro(halay_use_cuda_torch)
  cmake_path(GET torch_cuda_LIBRARY PARENT_PATH torch_folder)
  set(CMAKE_LINK_LIBRARY_USING_always
      LINKER:--push-state,--no-as-needed <LINK_ITEM> LINKER:--pop-state)
  set(CMAKE_LINK_LIBRARY_USING_always_SUPPORTED TRUE)
  set_property(TARGET deps::torch PROPERTY INTERFACE_LINK_LIBRARIES
    "$<LINK_LIBRARY:always,${torch_cuda_LIBRARY}>" "${torch_folder}/libtorch_cpu.so"
    "${torch_folder}/libc10_cuda.so" "${torch_folder}/libc10.so")
endmacro()
