#include "tools/launcher/failure_report.h"

#include <unistd.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/launcher/secrets.h"

namespace halay::launcher {
namespace {

uintmax_t SizeOf(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  return error ? 0 : size;
}

}  // namespace

absl::StatusOr<FailureReport> FailureReport::Name(
    const std::optional<std::string>& chosen) {
  if (chosen) return FailureReport(*chosen, /*temporary=*/false);
  // Random, so that nobody can put a link or a file there first.
  const absl::StatusOr<std::string> random = RandomHex(12);
  if (!random.ok()) return random.status();
  std::error_code error;
  std::filesystem::path folder = std::filesystem::temp_directory_path(error);
  if (!error) folder = std::filesystem::absolute(folder, error);
  if (error) folder = "/tmp";
  return FailureReport(folder / absl::StrCat("halay-failure-", *random, ".txt"),
                       /*temporary=*/true);
}

FailureReport::FailureReport(std::string path, bool temporary)
    : path_(std::move(path)),
      temporary_(temporary),
      first_size_(SizeOf(path_)) {}

bool FailureReport::Written() const { return SizeOf(path_) > first_size_; }

void FailureReport::Discard() const {
  if (temporary_) unlink(path_.c_str());
}

}  // namespace halay::launcher
