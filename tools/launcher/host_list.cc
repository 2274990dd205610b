#include "tools/launcher/host_list.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace halay::launcher {
namespace {

constexpr size_t kMaxHostBytes = 253;  // The limit of DNS.
constexpr size_t kMaxQuotedBytes = 80;

// Takes `token` and the spaces after it from the front of `text`.
bool Consume(std::string_view& text, std::string_view token) {
  if (!absl::ConsumePrefix(&text, token)) return false;
  text = absl::StripLeadingAsciiWhitespace(text);
  return true;
}

// Likewise for the digits there, which it returns.
std::string_view ConsumeDigits(std::string_view& text) {
  const std::string_view digits =
      text.substr(0, text.find_first_not_of("0123456789"));
  Consume(text, digits);
  return digits;
}

absl::StatusOr<HostSlots> ParseLine(std::string_view line, int default_slots) {
  const auto malformed = [] {
    return absl::InvalidArgumentError(
        "is not HOST, HOST:SLOTS, [IPV6]:SLOTS or HOST slots=SLOTS");
  };
  const bool bracketed = Consume(line, "[");
  const std::string_view host(
      line.begin(), std::ranges::find_if_not(line, [&](char letter) {
        return absl::ascii_isalnum(letter) || letter == '.' || letter == '-' ||
               letter == '_' || (bracketed && (letter == ':' || letter == '%'));
      }));
  Consume(line, host);
  if (host.empty() || host.size() > kMaxHostBytes ||
      (bracketed && !Consume(line, "]"))) {
    return malformed();
  }
  HostSlots entry = {std::string(host), default_slots};
  if (line.empty()) return entry;
  if (!Consume(line, ":") && !(Consume(line, "slots") && Consume(line, "="))) {
    return malformed();
  }
  const std::string_view slots = ConsumeDigits(line);
  // Open MPI's limit on ranks beyond the slots, which Halay never starts.
  if ((Consume(line, "max_slots=") || Consume(line, "max-slots=")) &&
      ConsumeDigits(line).empty()) {
    return malformed();
  }
  if (slots.empty() || !line.empty()) return malformed();
  if (!absl::SimpleAtoi(slots, &entry.slots) || entry.slots > kMaxSlots) {
    return absl::InvalidArgumentError(
        absl::StrCat("has more than ", kMaxSlots, " slots"));
  }
  return entry;
}

}  // namespace

absl::StatusOr<std::vector<HostSlots>> ParseHostList(std::string_view text,
                                                     int default_slots,
                                                     Repeats repeats,
                                                     std::string_view unit) {
  std::vector<HostSlots> hosts;
  std::map<std::string, size_t> places;
  size_t number = 0;
  for (const std::string_view whole : absl::StrSplit(text, '\n')) {
    ++number;
    // On any line, because a script may join several files.
    std::string_view line = absl::StripPrefix(whole, "\xEF\xBB\xBF");
    line = absl::StripAsciiWhitespace(line);
    const auto refuse = [&](std::string_view problem) {
      return absl::InvalidArgumentError(absl::StrCat(
          unit, " ", number, ", '",
          absl::CHexEscape(line.substr(0, kMaxQuotedBytes)), "', ", problem));
    };
    if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF")) {
      return refuse("is in UTF-16; save the list as UTF-8");
    }
    // A comment would otherwise hide the lines after it.
    if (line.find('\r') != std::string_view::npos) {
      return refuse("holds a carriage return; end lines with LF or CRLF");
    }
    line = absl::StripAsciiWhitespace(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    absl::StatusOr<HostSlots> entry =
        ParseLine(absl::AsciiStrToLower(line), default_slots);
    if (!entry.ok()) return refuse(entry.status().message());
    const auto [place, is_new] = places.emplace(entry->host, hosts.size());
    if (is_new) {
      hosts.push_back(*std::move(entry));
      continue;
    }
    int& slots = hosts[place->second].slots;
    if (repeats == Repeats::kAdd) {
      slots = std::min(slots + entry->slots, kMaxSlots);
    } else if (slots != entry->slots) {
      return refuse(
          absl::StrCat("repeats a host that had ", slots, " for its slots"));
    }
  }
  return hosts;
}

}  // namespace halay::launcher
