// The input is a run of choices: the job's options, and then what its processes
// and its launcher do. Most choices are those of a sound process, so that jobs
// get far. With HALAY_FUZZ_TRACE set, it prints what happens.

#include <array>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/coordinator.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "proto/coordinator.pb.h"
#include "runtime/launch_contract.h"
#include "tests/fuzz/support.h"

namespace halay::fuzz {
namespace {

using coordinator::Options;
using coordinator::StreamId;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using proto::RankMessage;

void Trace(const auto&... parts) {
  static const bool kTraces = std::getenv("HALAY_FUZZ_TRACE") != nullptr;
  if (kTraces) (std::cerr << ... << absl::StrCat(parts, " ")) << "\n";
}

// A byte a choice, and zeros after the last.
class Choices {
 public:
  explicit Choices(std::string_view bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }

  int Below(int limit) {
    if (empty()) return 0;
    const auto byte = static_cast<uint8_t>(bytes_.front());
    bytes_.remove_prefix(1);
    return byte % limit;
  }

  bool Rarely() { return Below(16) == 15; }

  // Mostly so small that ranks mean the same thing.
  int64_t Number() {
    constexpr auto kOdd = std::to_array<int64_t>(
        {-1, -2, 4, 5, 1000, std::numeric_limits<int32_t>::max(),
         std::numeric_limits<int32_t>::min(),
         std::numeric_limits<int64_t>::max(),
         std::numeric_limits<int64_t>::min()});
    const int choice = Below(32);
    return choice < std::ssize(kOdd) + 1 && choice > 0 ? kOdd[choice - 1]
                                                       : choice % 4;
  }

  // Any field may be set, so new ones are covered too.
  void Fill(Message& message) {
    const google::protobuf::Descriptor& type = *message.GetDescriptor();
    for (int count = Below(6); count > 0 && type.field_count() > 0; --count) {
      Set(message, type.field(Below(type.field_count())));
    }
  }

 private:
  void Set(Message& message, const FieldDescriptor* field) {
    const Reflection& access = *message.GetReflection();
    const bool adds = field->is_repeated();
    const auto put = [&](auto set, auto add, auto value) {
      (access.*(adds ? add : set))(&message, field, value);
    };
    using R = Reflection;
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return put(&R::SetInt32, &R::AddInt32, Number());
      case FieldDescriptor::CPPTYPE_INT64:
        return put(&R::SetInt64, &R::AddInt64, Number());
      case FieldDescriptor::CPPTYPE_UINT32:
        return put(&R::SetUInt32, &R::AddUInt32, Number());
      case FieldDescriptor::CPPTYPE_UINT64:
        return put(&R::SetUInt64, &R::AddUInt64, Number());
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return put(&R::SetDouble, &R::AddDouble, Number());
      case FieldDescriptor::CPPTYPE_FLOAT:
        return put(&R::SetFloat, &R::AddFloat, Number());
      case FieldDescriptor::CPPTYPE_BOOL:
        return put(&R::SetBool, &R::AddBool, true);
      case FieldDescriptor::CPPTYPE_ENUM:  // With a value that it lacks.
        return put(&R::SetEnumValue, &R::AddEnumValue,
                   Below(field->enum_type()->value_count() + 2) - 1);
      case FieldDescriptor::CPPTYPE_STRING:
        return adds ? access.AddString(&message, field, Text())
                    : access.SetString(&message, field, Text());
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return Fill(adds ? *access.AddMessage(&message, field)
                         : *access.MutableMessage(&message, field));
    }
  }

  std::string Text() {
    constexpr std::array kTexts = {"a", "b", "", "\xFF\n\x1B\xE2\x80"};
    const size_t choice = Below(kTexts.size() + 1);
    return choice < kTexts.size() ? kTexts[choice] : std::string(3000, '\xC3');
  }

  std::string_view bytes_;
};

struct Process {
  // Of its latest stream.
  struct Link {
    StreamId stream = 0;  // 0 once it has ended.
    uint64_t incarnation = 0;
    int welcomes = 0;
    int verdicts = 0;
    int faults = 0;
  };

  Link link;
  uint64_t incarnation = 0;
  proto::Group group;
};

Options ChooseOptions(Choices& choices) {
  Options options = {.size = 1 + choices.Below(4), .fusion_threshold = 4};
  options.min_size = choices.Below(2) * (1 + choices.Below(options.size));
  options.heartbeat_timeout_s = 6;
  options.stall_warning_s = choices.Below(3);
  options.stall_timeout_s = choices.Below(4);
  options.restart_timeout_s = choices.Below(2);
  options.has_launcher = choices.Below(2) == 1;
  return options;
}

class Job {
 public:
  explicit Job(std::string_view input)
      : choices_(input), options_(ChooseOptions(choices_)) {
    StartCoordinator();
  }

  void Run() {
    for (int slot = 0; slot < options_.size; ++slot) Register(slot);
    while (!choices_.empty()) Step();
    // A group may yet form, when the wait for a missing process is over.
    for (int i = 0; i < 3 * options_.heartbeat_timeout_s; ++i) {
      Pass(absl::Seconds(1));
    }
    for (const Process& process : processes_) {
      const Process::Link& link = process.link;
      Expect(link.stream == 0 || link.welcomes == 0 ||
                 link.verdicts + link.faults > 0,
             "a group whose ranks fall silent is told");
    }
    machine_->Inspect();
    machine_->Conclude();
  }

 private:
  void Step() {
    const int action = choices_.Below(16);
    // One rank, or all alike.
    const int chosen = choices_.Below(2 * kSlots);
    const bool all = chosen >= kSlots;
    const int first = all ? 0 : chosen;
    const int last = all ? kSlots - 1 : chosen;
    const auto each = [&](auto act) {
      for (int slot = first; slot <= last; ++slot) act(slot);
    };
    if (action < 9) {
      const RankMessage message = ChooseMessage(action);
      each([&](int slot) { Send(slot, message); });
    } else if (action < 11) {
      Pass(absl::Milliseconds(100) * choices_.Below(25));
    } else if (action == 11) {
      each([&](int slot) { Register(slot); });
    } else if (action == 12) {
      each([&](int slot) { HangUp(slot); });
    } else if (action == 13) {
      Notify(chosen % kSlots);
    } else if (action == 14) {
      machine_->Inspect();
    } else if (all) {
      StartCoordinator();
    } else {
      processes_[chosen] = {.incarnation = processes_[chosen].incarnation + 1};
    }
  }

  RankMessage ChooseMessage(int action) {
    RankMessage message;
    if (action < 2) {
      proto::Request& request = *message.mutable_readiness()->add_requests();
      choices_.Fill(*request.mutable_operation());
      choices_.Fill(*request.mutable_signature());
      choices_.Fill(request);
    } else if (action == 2) {
      choices_.Fill(*message.mutable_readiness());
    } else if (action < 6) {
      proto::Pulse& pulse = *message.mutable_heartbeat()->mutable_pulse();
      pulse.set_standing(static_cast<proto::Pulse::Standing>(action - 3));
      choices_.Fill(pulse);
    } else if (action == 6) {
      choices_.Fill(*message.mutable_fault());
    } else if (action == 7) {
      choices_.Fill(*message.mutable_leave());
    } else {
      choices_.Fill(message);
    }
    return message;
  }

  void StartCoordinator() {
    constexpr uint64_t kIncarnationsOfEach = 1 << 20;
    Trace("coordinator of size", options_.size, "min", options_.min_size);
    machine_.emplace(options_, ++coordinators_ * kIncarnationsOfEach,
                     [this] { return now_; });
    for (Process& process : processes_) process.link = {};
  }

  // An earlier stream stays open, as one does whose end is not yet noticed.
  void Register(int slot) {
    Process& process = processes_[slot];
    RankMessage message;
    proto::Registration& request = *message.mutable_registration();
    request.set_rank(slot);
    request.set_size(options_.size);
    request.set_timeout_ms(5000);
    request.set_elastic(options_.min_size > 0);
    request.set_process_incarnation(process.incarnation);
    if (process.group.size() > 0) {
      *request.mutable_group() = process.group;
      request.set_returns(choices_.Below(2) == 1);
      if (request.returns()) choices_.Fill(*request.mutable_legacy());
    }
    if (choices_.Rarely()) choices_.Fill(request);
    process.link = {.stream = ++streams_};
    Send(slot, message);
  }

  void Send(int slot, RankMessage message) {
    const Process::Link& link = processes_[slot].link;
    if (link.stream == 0) return;
    if (message.incarnation() == 0) message.set_incarnation(link.incarnation);
    Trace("from", link.stream, message);
    machine_->Receive(link.stream, message);
    Deliver();
  }

  void HangUp(int slot) {
    const StreamId stream = std::exchange(processes_[slot].link.stream, 0);
    if (stream == 0) return;
    Trace("end of", stream);
    machine_->Disconnect(stream);
    Deliver();
  }

  void Notify(int slot) {
    const uint64_t incarnation =
        choices_.Rarely() ? choices_.Number() : processes_[slot].incarnation;
    const int64_t named = choices_.Rarely() ? choices_.Number() : slot;
    const int kind = choices_.Below(3);
    const std::string notice =
        kind == 2 ? absl::StrCat(kRetireNotice, " ", named, " ", incarnation)
                  : absl::StrCat(kEndedNotice, " ", named, " ", incarnation,
                                 " ", kind, " it exited");
    Trace(notice);
    machine_->ReceiveNotice(notice);
    Deliver();
  }

  void Pass(absl::Duration time) {
    Trace("after", time);
    now_ += time;
    machine_->Tick();
    Deliver();
  }

  void Deliver() {
    machine_->TakeNotes();
    for (const auto& [stream, content] : machine_->TakeDeliveries()) {
      const auto* message = std::get_if<coordinator::SharedMessage>(&content);
      if (message != nullptr) Trace("to", stream, **message);
      for (int slot = 0; slot < kSlots; ++slot) {
        if (processes_[slot].link.stream != stream) continue;
        if (message == nullptr) {
          HangUp(slot);
        } else {
          Hear(slot, **message);
        }
      }
    }
  }

  void Hear(int slot, const proto::CoordinatorMessage& message) {
    auto& [link, incarnation, group] = processes_[slot];
    link.faults += message.has_fault() ? 1 : 0;
    link.verdicts += message.has_verdict() ? 1 : 0;
    link.welcomes += message.has_welcome() ? 1 : 0;
    Expect(link.welcomes <= 1 && link.verdicts <= 1,
           "a stream has one welcome and one verdict at most");
    if (!message.has_welcome()) return;
    link.incarnation = message.incarnation();
    if (message.welcome().has_group()) {
      group = message.welcome().group();
    } else if (!message.welcome().directory().empty()) {
      Expect(options_.min_size == 0, "an elastic welcome names its group");
      group.set_origin(message.incarnation());
      group.set_rank(slot);
      group.set_size(options_.size);
    }
  }

  static constexpr int kSlots = 5;

  Choices choices_;
  const Options options_;
  absl::Time now_;
  std::optional<coordinator::Coordinator> machine_;
  std::array<Process, kSlots> processes_;
  uint64_t coordinators_ = 0;
  StreamId streams_ = 0;
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Job(Bytes(data, size)).Run();
  return 0;
}

}  // namespace halay::fuzz
