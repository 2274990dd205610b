// Speaks for ranks and a launcher to the real state machine, under a test's
// clock.

#ifndef HALAY_TESTS_COORDINATOR_SCRIPTED_JOB_H_
#define HALAY_TESTS_COORDINATOR_SCRIPTED_JOB_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/coordinator.h"
#include "coordinator/options.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {

class ScriptedJob {
 public:
  // What has reached a stream.
  struct Inbox {
    uint64_t incarnation = 0;
    std::optional<proto::Welcome> welcome;
    std::string verdict;
    bool regroup = false;
    std::optional<absl::Status> end;
  };

  explicit ScriptedJob(const Options& options)
      : options_(options), machine_(options, 500, [this] { return now_; }) {}

  // On a new stream, which it returns.
  StreamId Register(
      int slot, const std::function<void(proto::Registration&)>& adjust = {}) {
    proto::RankMessage message;
    proto::Registration& registration = *message.mutable_registration();
    registration.set_rank(slot);
    registration.set_size(options_.size);
    registration.set_timeout_ms(600'000);
    registration.set_elastic(options_.min_size > 0);
    registration.mutable_member()->set_host(absl::StrCat("h", slot));
    registration.mutable_member()->set_pid(100 + slot);
    if (adjust) adjust(registration);
    const StreamId stream = next_stream_++;
    inboxes_[stream];
    machine_.Receive(stream, message);
    Collect();
    return stream;
  }

  // Slot n gets stream n.
  void Start() {
    for (int slot = 0; slot < options_.size; ++slot) Register(slot);
  }

  void Say(StreamId stream,
           const std::function<void(proto::RankMessage&)>& fill) {
    proto::RankMessage message;
    message.set_incarnation(inboxes_[stream].incarnation);
    fill(message);
    machine_.Receive(stream, message);
    Collect();
  }

  void Leave(StreamId stream, bool regroups) {
    Say(stream, [&](auto& message) {
      message.mutable_leave()->set_regroups(regroups);
    });
  }

  void Blame(StreamId stream, proto::Fault::Kind kind, int rank,
             int witness = 0) {
    Say(stream, [&](auto& message) {
      proto::Fault& fault = *message.mutable_fault();
      fault.set_kind(kind);
      fault.set_rank(rank);
      fault.set_witness(witness);
      fault.set_step(7);
      fault.mutable_operation()->set_name("x");
    });
  }

  void Disconnect(StreamId stream) {
    inboxes_[stream].end = absl::CancelledError();
    machine_.Disconnect(stream);
    Collect();
  }

  void Notify(const std::string& notice) {
    machine_.ReceiveNotice(notice);
    Collect();
  }

  // Each open stream sends its pulse once a second, unless it is frozen. Pulses
  // that have piled up arrive less far `apart`.
  void Pass(int seconds, absl::Duration apart = absl::Seconds(1)) {
    for (int second = 0; second < seconds; ++second) {
      now_ += apart;
      for (StreamId stream = 0; stream < next_stream_; ++stream) {
        if (inboxes_[stream].end || frozen[stream]) continue;
        Say(stream, [&](auto& message) {
          *message.mutable_heartbeat()->mutable_pulse() = pulses[stream];
        });
      }
      machine_.Tick();
      Collect();
    }
  }

  const Inbox& inbox(StreamId stream) { return inboxes_[stream]; }
  std::vector<std::string> Take(Note::Reader reader) {
    return std::exchange(notes_[reader], {});
  }
  proto::JobStatus Inspect() const { return machine_.Inspect(); }

  std::map<StreamId, proto::Pulse> pulses;
  std::map<StreamId, bool> frozen;

 private:
  void Collect() {
    for (Note& note : machine_.TakeNotes()) {
      notes_[note.reader].push_back(std::move(note.text));
    }
    for (const Delivery& delivery : machine_.TakeDeliveries()) {
      Inbox& inbox = inboxes_[delivery.stream];
      if (const auto* end = std::get_if<absl::Status>(&delivery.content)) {
        inbox.end = *end;
        continue;
      }
      const auto& message = *std::get<SharedMessage>(delivery.content);
      if (message.has_welcome()) {
        inbox.incarnation = message.incarnation();
        inbox.welcome = message.welcome();
      }
      if (message.has_verdict()) inbox.verdict = message.verdict().message();
      inbox.regroup |= message.has_regroup();
    }
  }

  Options options_;
  absl::Time now_ = absl::UnixEpoch();
  Coordinator machine_;
  StreamId next_stream_ = 0;
  std::map<StreamId, Inbox> inboxes_;
  std::map<Note::Reader, std::vector<std::string>> notes_;
};

}  // namespace halay::coordinator

#endif  // HALAY_TESTS_COORDINATOR_SCRIPTED_JOB_H_
