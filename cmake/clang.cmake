# The toolchain of tools/fuzz: the clang in HALAY_CLANG_ROOT, with the C and C++
# libraries and the linker of Halay's own environment.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HALAY_CLANG_ROOT)
set(CMAKE_CXX_COMPILER "${HALAY_CLANG_ROOT}/bin/clang++-22")

set(prefix "$ENV{CONDA_PREFIX}")
set(triple x86_64-conda-linux-gnu)
string(JOIN " " CMAKE_CXX_FLAGS_INIT
  --target=${triple} --gcc-toolchain=${prefix}
  --sysroot=${prefix}/${triple}/sysroot -isystem ${prefix}/include
  # Later versions mangle some of Abseil's templates differently from GCC.
  -fclang-abi-compat=17
  # GCC's flavours judge the warnings.
  -w)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L${prefix}/lib -Wl,-rpath,${prefix}/lib")
