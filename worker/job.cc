#include "worker/job.h"

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"
#include "runtime/torch/error.h"
#include "worker/report/log_file.h"

namespace halay::worker {

Job::Job(const Options& options, const SessionOptions& place)
    : device_(options, place),
      session_(ValueOrThrow(Session::Start(place))),
      log_(std::make_unique<LogFile>()),
      full_size_(place.elastic ? place.size : session_->size()),
      is_replacement_(place.incarnation > 0) {
  if (const char* id = std::getenv(kJobIdVariable);
      id != nullptr && place.elastic) {
    id_ = id;
  }
  if (!device_.description().empty()) Say("device: " + device_.description());
}

Job::~Job() = default;

void Job::Regroup() { session_ = ValueOrThrow(session_->Regroup()); }

void Job::Say(std::string_view line) const {
  if (leads()) PrintLine(line);
  Log(line);
}

void Job::Log(std::string_view line) const {
  if (leads()) log_->Add(line);
}

void Job::LogTo(const std::filesystem::path& file) const {
  if (leads()) log_->Open(file);
}

std::vector<std::string> Job::AllGatherBytes(std::string name,
                                             std::string_view own) const {
  std::vector<int64_t> lengths;
  std::string all;
  const auto allocate = [&](std::span<const int64_t> rows) -> void* {
    lengths.assign(rows.begin(), rows.end());
    all.resize(std::reduce(rows.begin(), rows.end()));
    return all.data();
  };
  ThrowIfError(session_
                   ->Submit({.kind = CollectiveKind::kUnevenAllGather,
                             .name = std::move(name),
                             .type = DataType::kUInt8,
                             .shape = {std::ssize(own)},
                             .input = own.data(),
                             .allocate_output = allocate})
                   .Wait());
  std::vector<std::string> parts;
  parts.reserve(lengths.size());
  int64_t offset = 0;
  for (const int64_t length : lengths) {
    parts.push_back(all.substr(offset, length));
    offset += length;
  }
  return parts;
}

void Job::Barrier(std::string name) const {
  ThrowIfError(
      session_
          ->Submit({.kind = CollectiveKind::kBarrier, .name = std::move(name)})
          .Wait());
}

void Job::Finish() {
  Barrier("end of job");
  const absl::Status left = session_->Shutdown();
  // The results are written, so an elastic job has nothing left to lose.
  if (!session_->elastic()) ThrowIfError(left);
}

void ReportFailure(std::string_view cause) {
  const char* number = std::getenv(kFailureFdVariable);
  const std::string_view sent = cause.substr(0, kMaxCauseBytes);
  int descriptor = -1;
  if (number == nullptr || !absl::SimpleAtoi(number, &descriptor) ||
      write(descriptor, sent.data(), sent.size()) < 0) {
    PrintLine(absl::StrCat("halay-worker: ", cause));
  }
}

}  // namespace halay::worker
