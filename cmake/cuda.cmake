# The CUDA flavour. It changes no command that the CPU flavour also runs, so the
# two share their compiled objects: only the files of halay_cuda_sources see
# CUDA's headers, and the rest differ in what they link.

set(HALAY_CUDA_ROOT "" CACHE PATH
    "An environment made from environment-cuda.yml; empty searches as usual")
if(HALAY_CUDA_ROOT)
  set(CMAKE_CUDA_COMPILER "${HALAY_CUDA_ROOT}/bin/nvcc")
  set(CMAKE_CUDA_HOST_COMPILER "${HALAY_CUDA_ROOT}/bin/g++")
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES)
  # V100 to H100. Later GPUs compile the PTX that the last entry adds.
  set(CMAKE_CUDA_ARCHITECTURES 70-real 75-real 80-real 86-real 89-real 90)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
set(CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# In front, or a toolkit that the system has installed would supply libraries.
set(other_prefixes "${CMAKE_PREFIX_PATH}")
list(PREPEND CMAKE_PREFIX_PATH ${HALAY_CUDA_ROOT})
find_package(CUDAToolkit REQUIRED)
halay_import(nccl nccl.h nccl)
find_path(torch_cuda_INCLUDE_DIR c10/cuda/impl/cuda_cmake_macros.h REQUIRED)
find_library(torch_cuda_LIBRARY torch_cuda REQUIRED)
set(CMAKE_PREFIX_PATH "${other_prefixes}")

# The C++ compiler links, with its own standard library rather than that of
# nvcc's older one, and with the shared CUDA runtime that LibTorch uses.
set(CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES "")
set(CMAKE_CUDA_IMPLICIT_LINK_LIBRARIES "")
set(CMAKE_CUDA_RUNTIME_LIBRARY None)

# --fmad=false is -ffp-contract=off for the device.
list(TRANSFORM HALAY_CXX_OPTIONS PREPEND -Xcompiler= OUTPUT_VARIABLE options)
list(APPEND options --fmad=false --expt-relaxed-constexpr
     -Wno-deprecated-gpu-targets)
if(HALAY_WERROR)
  list(APPEND options --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${options}>")

halay_use_cuda_torch()

if(HALAY_CUDA_ROOT)
  # Both environments hold a libtorch_cpu, and a libstdc++ among others. The
  # second must win, since it was made later and libraries stay compatible with
  # older users. CMake cannot order such a search path, so it is given here.
  list(APPEND CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES "${HALAY_CUDA_ROOT}/lib")
  set_property(TARGET deps::nccl deps::torch CUDA::cudart APPEND PROPERTY
               INTERFACE_LINK_OPTIONS "LINKER:-rpath,${HALAY_CUDA_ROOT}/lib")
endif()

# halay_cuda_sources(TARGET FILE...): adds .cc and .cu files that may use CUDA,
# NCCL and LibTorch's CUDA headers.
function(halay_cuda_sources target)
  target_sources(${target} PRIVATE ${ARGN})
  set_property(TARGET ${target} PROPERTY LINKER_LANGUAGE CXX)
  target_link_libraries(${target} PRIVATE $<LINK_ONLY:CUDA::cudart>
                        $<LINK_ONLY:deps::nccl>)
  # Searched last, so that they only add to the headers that other files see.
  set(flags ${CUDAToolkit_INCLUDE_DIRS} "${nccl_INCLUDE_DIR}"
            "${torch_cuda_INCLUDE_DIR}")
  list(REMOVE_DUPLICATES flags)
  list(TRANSFORM flags PREPEND $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=>-idirafter)
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY ${target}
               APPEND PROPERTY COMPILE_OPTIONS ${flags})
endfunction()
