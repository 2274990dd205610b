#include "coordinator/metrics_http.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "coordinator/access.h"

namespace halay::coordinator {
namespace {

std::string Head(std::string_view status, size_t body_bytes,
                 std::string_view more_headers = "") {
  return absl::StrCat(
      "HTTP/1.1 ", status,
      "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
      "\r\nX-Content-Type-Options: nosniff"
      "\r\nConnection: close"
      "\r\nContent-Length: ",
      body_bytes, "\r\n", more_headers, "\r\n");
}

std::string Refusal(std::string_view status,
                    std::string_view more_headers = "") {
  return absl::StrCat(Head(status, status.size() + 1, more_headers), status,
                      "\n");
}

std::string_view Authorization(const std::vector<std::string_view>& lines) {
  constexpr std::string_view kName = "authorization:";
  for (const std::string_view line : lines) {
    if (absl::StartsWithIgnoreCase(line, kName)) {
      return absl::StripAsciiWhitespace(line.substr(kName.size()));
    }
  }
  return "";
}

}  // namespace

std::optional<std::string> AnswerScrape(
    std::string_view received, const Credentials& credentials,
    absl::FunctionRef<std::string()> metrics) {
  received = received.substr(0, kMaxScrapeRequestBytes);
  const size_t end = std::min(received.find("\n\r\n"), received.find("\n\n"));
  if (end == std::string_view::npos) {
    if (received.size() < kMaxScrapeRequestBytes) return std::nullopt;
    return Refusal("431 Request Header Fields Too Large");
  }
  const std::vector<std::string_view> lines =
      absl::StrSplit(received.substr(0, end), '\n');
  const std::vector<std::string_view> words = absl::StrSplit(lines[0], ' ');
  if (words.size() != 3 || !words[2].starts_with("HTTP/1.")) {
    return Refusal("400 Bad Request");
  }
  if (!Admits(credentials, Authorization(lines))) {
    return Refusal("401 Unauthorized", "WWW-Authenticate: Bearer\r\n");
  }
  if (words[1].substr(0, words[1].find('?')) != "/metrics") {
    return Refusal("404 Not Found");
  }
  if (words[0] != "GET") {
    return Refusal("405 Method Not Allowed", "Allow: GET\r\n");
  }
  const std::string body = metrics();
  return Head("200 OK", body.size()) + body;
}

}  // namespace halay::coordinator
