# The flavours for HALAY_SANITIZE. The libraries of the environment are not
# instrumented; tests/sanitizers/ makes up for that.

if(HALAY_SANITIZE STREQUAL "address")
  # With the checks for null on, GCC cannot evaluate the constant expressions of
  # Abseil's hash tables. A null access still faults, and is reported.
  set(sanitize -fsanitize=address,undefined,float-cast-overflow
      -fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute
      -fno-sanitize-recover=all)
elseif(HALAY_SANITIZE STREQUAL "thread")
  # GCC warns that the sanitizer ignores fences. Ours order memory that is shared
  # with other processes, whose accesses it never sees.
  set(sanitize -fsanitize=thread -Wno-tsan)
elseif(HALAY_SANITIZE STREQUAL "fuzz")
  # For tools/fuzz, with cmake/clang.cmake.
  set(sanitize -fsanitize=fuzzer-no-link,address,undefined
      -fno-sanitize-recover=all)
else()
  message(FATAL_ERROR
          "HALAY_SANITIZE must be address, thread or fuzz, not '${HALAY_SANITIZE}'")
endif()

# NDEBUG stays, because Abseil's headers must match its compiled library.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
# Instrumented code makes GCC see uninitialised values where there are none.
add_compile_options(${sanitize} -fno-omit-frame-pointer -Wno-maybe-uninitialized
                    -D_GLIBCXX_ASSERTIONS
                    "-include${PROJECT_SOURCE_DIR}/tests/sanitizers/plain_abseil.h")
add_link_options(${sanitize})
