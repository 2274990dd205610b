# What deploy/conda/build needs.
name: halay-packaging
channels:
  - conda-forge
  - nodefaults
dependencies:
  - patchelf
  - rattler-build=0.63
