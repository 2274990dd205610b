#include "coordinator/credentials.h"

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "runtime/launch_contract.h"

namespace halay::coordinator {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 20;
// It travels in a header, and gRPC limits those.
constexpr size_t kMaxTokenBytes = 1024;

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Leaves `text` alone if the variable is unset.
absl::Status ReadFileNamedBy(const char* name, std::string& text) {
  const std::string path(Variable(name));
  if (path.empty()) return absl::OkStatus();
  const std::string subject = absl::StrCat(name, " names ", path);
  std::ifstream file(path, std::ios::binary);
  std::string bytes(kMaxFileBytes, '\0');
  file.read(bytes.data(), kMaxFileBytes);
  if (file.good()) {
    return absl::InvalidArgumentError(subject + ", which is too large");
  }
  if (!file.eof()) {
    return absl::InvalidArgumentError(
        absl::ErrnoToStatus(errno, subject).message());
  }
  bytes.resize(file.gcount());
  text = absl::StripAsciiWhitespace(absl::StripPrefix(bytes, "\xEF\xBB\xBF"));
  if (!text.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(subject + ", which is empty");
}

}  // namespace

absl::StatusOr<Credentials> Credentials::FromEnvironment() {
  const std::string_view given = Variable(kTokenVariable);
  if (!given.empty() && !Variable(kTokenFileVariable).empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "set ", kTokenVariable, " or ", kTokenFileVariable, ", not both"));
  }
  // A secret that was made from a file keeps the file's newline.
  Credentials found = {.token = std::string(absl::StripAsciiWhitespace(given))};
  absl::Status status = ReadFileNamedBy(kTokenFileVariable, found.token);
  status.Update(ReadFileNamedBy(kTlsCertificateVariable, found.certificate));
  status.Update(ReadFileNamedBy(kTlsKeyVariable, found.key));
  status.Update(ReadFileNamedBy(kTlsAuthorityVariable, found.authority));
  if (!status.ok()) return status;

  if (found.token.size() > kMaxTokenBytes ||
      (found.token.empty() && !given.empty()) ||
      !std::ranges::all_of(found.token, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the job's token must be one line of 1 to ",
                     kMaxTokenBytes, " printable ASCII characters"));
  }
  if (found.key.empty() != found.certificate.empty() ||
      found.authority.empty() != found.certificate.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("TLS needs all of ", kTlsCertificateVariable, ", ",
                     kTlsKeyVariable, " and ", kTlsAuthorityVariable));
  }
  for (const auto& [name, text] :
       {std::pair(kTlsCertificateVariable, &found.certificate),
        std::pair(kTlsKeyVariable, &found.key),
        std::pair(kTlsAuthorityVariable, &found.authority)}) {
    if (text->empty() || text->find("-----BEGIN ") != std::string::npos) {
      continue;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        name, " names ", Variable(name), ", which is no PEM file"));
  }
  return found;
}

}  // namespace halay::coordinator
