#include "tools/launcher/discovery.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtime/launch_contract.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/this_host.h"
#include "tools/launcher/verdict.h"

namespace halay::launcher {
namespace {

constexpr const char* kName = "the host discovery script";
constexpr absl::Duration kInterval = absl::Seconds(1);
constexpr absl::Duration kTimeout = absl::Seconds(30);
constexpr size_t kMaxOutputBytes = size_t{1} << 20;

Command ScriptCommand(const std::string& script) {
  // A bare name means the file here, if there is one, as for any other option.
  const bool here = script.find('/') == std::string::npos &&
                    access(script.c_str(), F_OK) == 0;
  return {.arguments = {here ? "./" + script : script},
          .environment = {{kTokenVariable, std::nullopt},
                          {kTokenFileVariable, std::nullopt},
                          {kTlsKeyVariable, std::nullopt}}};
}

// Returns false once `text` is over the limit.
bool Drain(UniqueFd& pipe, std::string& text) {
  std::array<char, 4096> buffer;
  while (pipe.valid() && text.size() <= kMaxOutputBytes) {
    const ssize_t size = read(pipe.get(), buffer.data(), buffer.size());
    if (size < 0) return true;
    if (size == 0) pipe = UniqueFd();
    text.append(buffer.data(), size);
  }
  pipe = UniqueFd();
  return text.size() <= kMaxOutputBytes;
}

std::string_view LastLine(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  return text.substr(text.rfind('\n') + 1, kMaxCauseBytes);
}

}  // namespace

Discovery::Discovery(const std::string& script, int default_slots,
                     OutputRelay& relay)
    : command_(ScriptCommand(script)),
      default_slots_(default_slots),
      relay_(relay) {}

void Discovery::Tick(absl::Time now) {
  if (run_) {
    ReadOutput(*run_);
    if (now - started_ > kTimeout) {
      run_->Kill(absl::StrCat("did not end within ",
                              absl::ToInt64Seconds(kTimeout), " s"));
    }
    return;
  }
  if (now < next_run_) return;
  absl::StatusOr<Process> process = Spawn(command_);
  if (!process.ok()) {
    Conclude(absl::UnknownError(
                 absl::StrCat(kName, " failed: ", process.status().message())),
             now);
    return;
  }
  run_.emplace(kName, *std::move(process));
  started_ = now;
  out_.clear();
  err_.clear();
}

void Discovery::ReadOutput(Child& run) {
  if (!Drain(run.process().out, out_) || !Drain(run.process().err, err_)) {
    run.Kill("printed too much");
  }
}

void Discovery::Observe(pid_t pid, int status, absl::Time now) {
  if (!run_ || pid != run_->pid()) return;
  std::optional<Ending> ending = run_->Observe(status, now);
  if (!ending) return;
  kill(-pid, SIGKILL);  // A leftover each second would add up.
  ReadOutput(*run_);
  run_.reset();
  if (std::max(out_.size(), err_.size()) > kMaxOutputBytes) {
    ending->fate = "printed more than 1 MiB";
  }
  ending->cause = LastLine(err_);
  Conclude(ending->failed() || ending->killed()
               ? absl::UnknownError(absl::StrCat(kName, " ", Fate(*ending)))
               : TakeList(),
           now);
}

absl::Status Discovery::TakeList() {
  const absl::StatusOr<std::vector<HostSlots>> hosts =
      ParseHostList(out_, default_slots_);
  if (!hosts.ok()) {
    return absl::UnknownError(
        absl::StrCat(kName, "'s ", hosts.status().message()));
  }
  // It takes two lists to shrink: a file that is being rewritten reads as
  // empty.
  std::vector<HostSlots>& listed = hosts_.emplace(MergeThisHost(*hosts));
  for (const HostSlots& before : std::exchange(last_listed_, listed)) {
    const auto found = std::ranges::find(listed, before.host, &HostSlots::host);
    if (found == listed.end()) {
      listed.push_back(before);
    } else {
      found->slots = std::max(found->slots, before.slots);
    }
  }
  return absl::OkStatus();
}

void Discovery::Conclude(const absl::Status& status, absl::Time now) {
  next_run_ = now + kInterval;
  if (!hosts_) {
    status_ = status;
  } else if (!status.ok() && !failing_) {
    relay_.Say(absl::StrCat(status.message(), "; its last list stands"));
  }
  failing_ = !status.ok();
}

std::vector<pollfd> Discovery::awaited() const {
  if (!run_) return {};
  return {{.fd = run_->process().out.get(), .events = POLLIN},
          {.fd = run_->process().err.get(), .events = POLLIN}};
}

}  // namespace halay::launcher
