# What the CUDA flavour adds to environment.yml, as a second environment beside
# that one. The compiler and every other library stay the first one's, so the
# two flavours share their compiled objects. `tools/env --cuda` creates it.
name: halay-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.0=cuda129_mkl*
  - pytorch=2.10.0=cuda129_mkl*  # For halay.torch, under the first one's Python.
  - python=3.13
  - nccl=2
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  - gxx=14  # For nvcc alone, which accepts nothing newer.
  # LibTorch loads these too, and a process holds one copy of each.
  - libabseil=20260107
  - libprotobuf=6.33.5
