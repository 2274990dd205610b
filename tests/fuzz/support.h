// What the fuzz targets share.

#ifndef HALAY_TESTS_FUZZ_SUPPORT_H_
#define HALAY_TESTS_FUZZ_SUPPORT_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace halay::fuzz {

inline std::string_view Bytes(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Aborts unless `holds`.
void Expect(bool holds, std::string_view promise);

// Whether `read` returned. False if it threw models::InputError, the one error
// that a reader may give.
bool Accepts(absl::FunctionRef<void()> read);

// Parts of an input, each after a line "==> NAME <==" as `tail` prints it. A
// name is a plain file name.
using Sections = std::map<std::string, std::string_view>;
Sections SplitSections(std::string_view input);

// A temporary folder.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }

  // Returns the new file's path.
  std::filesystem::path Add(std::string_view name,
                            std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace halay::fuzz

#endif  // HALAY_TESTS_FUZZ_SUPPORT_H_
