#include "tools/status/view.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "coordinator/metrics_text.h"
#include "coordinator/printable.h"
#include "nlohmann/json.hpp"

namespace halay::status {
namespace {

using coordinator::Printable;
using coordinator::StateName;
using proto::RankStatus;
using Row = std::vector<std::string>;

constexpr size_t kLongestCell = 240;

// Leaves out a column that has nothing under its heading.
std::string Align(const std::vector<Row>& rows) {
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; column < rows.front().size(); ++column) {
    size_t width = 0;
    for (const Row& row : std::span(rows).subspan(1)) {
      width = std::max(width, row[column].size());
    }
    if (width == 0) continue;
    width = std::max(width, rows.front()[column].size());
    for (size_t i = 0; i < rows.size(); ++i) {
      absl::StrAppendFormat(&lines[i], "%-*s  ", static_cast<int>(width),
                            rows[i][column]);
    }
  }
  std::string text;
  for (const std::string& line : lines) {
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

// The end of a wait says who is missing, so it is the middle that goes.
std::string Cell(std::string_view bytes) {
  if (bytes.size() <= kLongestCell) return Printable(bytes);
  return absl::StrCat(Printable(bytes.substr(0, kLongestCell / 2)), "...",
                      Printable(bytes.substr(bytes.size() - kLongestCell / 2)));
}

std::string Seconds(double seconds) {
  return absl::FormatDuration(
      absl::Trunc(absl::Seconds(seconds), absl::Seconds(1)));
}

std::string Memory(uint64_t bytes) {
  return bytes == 0 ? "" : absl::StrCat(bytes >> 20, " MiB");
}

std::string Rate(double rate) {
  return absl::StrFormat("%.*f", rate < 100 ? 2 : 0, rate);
}

std::string State(const RankStatus& rank) {
  const double lasted =
      rank.state() == RankStatus::SILENT    ? rank.silent_seconds()
      : rank.state() == RankStatus::WAITING ? rank.stalled_seconds()
                                            : 0;
  return absl::StrCat(StateName(rank.state()),
                      lasted >= 1 ? " " + Seconds(lasted) : "");
}

std::string Heading(const proto::JobStatus& job, std::string_view address) {
  std::string text = absl::StrCat(
      "Coordinator ", Printable(address), ", up ",
      job.uptime_seconds() < 1 ? "0s" : Seconds(job.uptime_seconds()));
  if (job.elastic()) {
    absl::StrAppend(&text, "; group ", job.group(), ", minimum size ",
                    job.min_size());
  }
  if (job.failures() > 0)
    absl::StrAppend(&text, "; failures: ", job.failures());
  if (job.warnings() > 0)
    absl::StrAppend(&text, "; warnings: ", job.warnings());
  if (!job.metrics_address().empty()) {
    absl::StrAppend(&text, "\nMetrics at http://",
                    Printable(job.metrics_address()), "/metrics");
  }
  return text + "\n";
}

}  // namespace

std::string AsTable(const proto::JobStatus& job, std::string_view address) {
  std::vector<Row> rows = {{"RANK", "SLOT", "HOST", "PID", "STATE", "STEP",
                            "STEPS/S", "SAMPLES/S", "MEMORY", "GPU MEMORY",
                            "WAITS FOR"}};
  for (const RankStatus& rank : job.ranks()) {
    rows.push_back(
        {rank.rank() < 0 ? "-" : absl::StrCat(rank.rank()),
         job.elastic() ? absl::StrCat(rank.slot()) : "",
         rank.host().empty() ? "-" : Cell(rank.host()),
         rank.pid() == 0 ? "-" : absl::StrCat(rank.pid()), State(rank),
         absl::StrCat(rank.step()), Rate(rank.steps_per_second()),
         Rate(rank.samples_per_second()), Memory(rank.resident_bytes()),
         Memory(rank.device_bytes()), Cell(rank.waits_for())});
  }
  std::string text = Heading(job, address) + Align(rows);
  if (job.verdict().empty()) return text;
  text += "\nEnded:\n";
  for (const std::string_view line : absl::StrSplit(job.verdict(), '\n')) {
    absl::StrAppend(&text, "  ", Printable(line), "\n");
  }
  return text;
}

std::string AsJson(const proto::JobStatus& job, std::string_view address) {
  using Json = nlohmann::ordered_json;
  Json ranks = Json::array();
  for (const RankStatus& rank : job.ranks()) {
    ranks.push_back({{"rank", rank.rank()},
                     {"slot", rank.slot()},
                     {"host", Printable(rank.host())},
                     {"pid", rank.pid()},
                     {"state", StateName(rank.state())},
                     {"step", rank.step()},
                     {"steps_per_second", rank.steps_per_second()},
                     {"samples_per_second", rank.samples_per_second()},
                     {"resident_bytes", rank.resident_bytes()},
                     {"device_bytes", rank.device_bytes()},
                     {"waits_for", Printable(rank.waits_for())},
                     {"stalled_seconds", rank.stalled_seconds()},
                     {"silent_seconds", rank.silent_seconds()}});
  }
  std::vector<std::string> verdict =
      absl::StrSplit(job.verdict(), '\n', absl::SkipEmpty());
  for (std::string& line : verdict) line = Printable(line);
  const Json object = {{"coordinator", Printable(address)},
                       {"uptime_seconds", job.uptime_seconds()},
                       {"elastic", job.elastic()},
                       {"min_size", job.min_size()},
                       {"group", job.group()},
                       {"decisions", job.decisions()},
                       {"failures", job.failures()},
                       {"warnings", job.warnings()},
                       {"verdict", absl::StrJoin(verdict, "\n")},
                       {"metrics_address", Printable(job.metrics_address())},
                       {"ranks", ranks}};
  return object.dump() + "\n";
}

std::string ListJobs(std::span<const LocalJob> jobs) {
  std::vector<Row> rows = {{"PID", "COORDINATOR", "PROGRAM"}};
  for (const LocalJob& job : jobs) {
    rows.push_back({absl::StrCat(job.pid()), Cell(job.address.ToString()),
                    Cell(job.program)});
  }
  return Align(rows);
}

}  // namespace halay::status
