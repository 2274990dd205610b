# Third-party libraries. environment.yml pins their versions.

if(SKBUILD)
  # Under pip they lie beside the Python that it installs for.
  list(APPEND CMAKE_PREFIX_PATH "${Python_ROOT_DIR}")
endif()

find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(Arrow CONFIG REQUIRED)
find_package(Parquet CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)

include("${CMAKE_CURRENT_LIST_DIR}/import.cmake")

# LibTorch's own CMake package wants MKL's development files, which nothing
# here includes.
halay_import(torch ATen/core/Tensor.h torch_cpu c10)
halay_import(dnnl oneapi/dnnl/dnnl.h dnnl)
halay_import(hwloc hwloc.h hwloc)
halay_import(sentencepiece sentencepiece_processor.h sentencepiece)
halay_import(ucx ucp/api/ucp.h ucp ucs)
halay_import(utf8proc utf8proc.h utf8proc)
halay_import(zip zip.h zip)
