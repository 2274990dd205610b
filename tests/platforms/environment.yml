# Real programs that start jobs, for `tools/test --platforms`.
name: halay-platforms
channels:
  - conda-forge
  - nodefaults
dependencies:
  - openmpi=5.0.11
  - openssh=10
