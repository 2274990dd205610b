// Runs each file in inputs/NAME through the fuzz target of that name.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <string>

#include "models/files/file_io.h"

namespace halay::fuzz {
namespace {

namespace fs = std::filesystem;

TEST(FuzzReplayTest, SeedsAndFindingsEndCleanly) {
  for (const fs::path& folder : fs::directory_iterator("tests/fuzz/inputs")) {
    // CMake gives each LLVMFuzzerTestOneInput the name of its file.
    const std::string name = folder.filename().string() + "_fuzzer";
    const auto target = reinterpret_cast<int (*)(const uint8_t*, size_t)>(
        dlsym(RTLD_DEFAULT, name.c_str()));
    ASSERT_NE(target, nullptr) << name;
    for (const fs::path& file : fs::directory_iterator(folder)) {
      std::cerr << file.string() << "\n";  // A failure may end the program.
      const std::string input = models::ReadFile(file);
      target(reinterpret_cast<const uint8_t*>(input.data()), input.size());
    }
  }
}

}  // namespace
}  // namespace halay::fuzz
