# For rattler-build. The libraries' versions are those of environment.yml.
context:
  version: 0.1.0
  torch_build: ${{ "cuda129_mkl*" if flavour == "cuda" else "cpu_mkl*" }}

package:
  name: halay
  version: ${{ version }}

source:
  path: ../..

build:
  string: ${{ flavour }}_h${{ hash }}_0
  script:
    env:
      CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
      CUDAARCHS: ${{ env.get("HALAY_CUDA_ARCHITECTURES", default="") }}
      # Each build unpacks the compiler anew.
      CCACHE_COMPILERCHECK: content
    content:
      - >-
        cmake -S . -B build -G Ninja ${CMAKE_ARGS} -DHALAY_BUILD_TESTS=OFF
        -DHALAY_CUDA=${{ "ON" if flavour == "cuda" else "OFF" }}
        ${CUDAARCHS:+"-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS"}
        -DCMAKE_INSTALL_PREFIX="$PREFIX" -DPython_EXECUTABLE="$PYTHON"
      - cmake --build build --parallel "$CPU_COUNT"
      - cmake --install build

requirements:
  build:
    - ccache
    - cmake >=3.28
    - ninja
    - pkg-config
    - sysroot_linux-64 2.28.*
    - if: flavour == "cuda"
      then: [cuda-nvcc 12.9.*, gcc_linux-64 14.*, gxx_linux-64 14.*]
      else: [gcc_linux-64 15.*, gxx_linux-64 15.*]
  host:
    - cli11 2.7.*
    - libabseil 20260107.*
    - libarrow 24.*
    - libcurl 8.*
    - libgrpc 1.78.*
    - libhwloc 2.15.*
    - libhwy 1.4.*
    - libparquet 24.*
    - libprotobuf 6.33.5.*
    - libsentencepiece 0.2.1.*
    - libtorch 2.10.0.* ${{ torch_build }}
    - libutf8proc 2.11.*
    - libzip 1.12.*
    - nlohmann_json 3.12.*
    - onednn 3.13.* omp*
    - openssl 3.*
    - pybind11 3.0.*
    - python 3.13.*
    - pytorch 2.10.0.* ${{ torch_build }}
    - ucx 1.22.*
    - yaml-cpp 0.8.*
    - zlib 1.3.*
    - if: flavour == "cuda"
      then:
        - cuda-cudart-dev
        - cuda-version 12.9.*
        - libcublas-dev
        - libcusolver-dev
        - libcusparse-dev
        - nccl 2.*
  # The libraries above add their own. find_package(halay) needs the last two.
  run:
    - cloudpickle 3.*
    - libsentencepiece 0.2.1.*
    - onednn 3.13.* omp*
    - pytorch 2.10.0.* ${{ torch_build }}
    - ucx 1.22.*
    - nlohmann_json 3.12.*
    - zlib 1.3.*

tests:
  - script:
      - test "$(halay --version)" = "halay ${{ version }}"
      - halay run -np 2 python -c "import halay.torch as hvd; hvd.init(); hvd.barrier()"

about:
  summary: Data-parallel training, and a home for Horovod programs
