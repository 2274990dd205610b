# The compiler for libFuzzer. tools/fuzz creates it.
name: halay-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1
  - compiler-rt22=22.1  # libFuzzer and the sanitizers' runtime.
  - llvm-tools-22=22.1  # llvm-symbolizer, for the lines in a report.
