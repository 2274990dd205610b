// One rank that obeys its standard input, a command a line, so that a test
// decides who does what when. Every command but `submit` and `stage` is
// answered by a line. What is staged joins the next submission in a group.
// Usage: session_probe [START_TIMEOUT_MS]

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <iostream>
#include <iterator>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "runtime/buffer.h"
#include "runtime/collective.h"
#include "runtime/session.h"

namespace halay {
namespace {

struct Submitted {
  std::string ordinary;
  std::unique_ptr<Buffer> shared;
  char* memory = nullptr;
  // Of an uneven kind: its output, and the rows that came from each member.
  std::string allocated;
  std::vector<int64_t> rows;
  Handle handle;
};

template <typename Enum>
void ReadEnum(std::istream& line, Enum& value) {
  int number = 0;
  line >> number;
  value = static_cast<Enum>(number);
}

// Up to a comma, or the end.
template <typename Number>
std::vector<Number> ReadNumbers(std::istream& line) {
  std::string text;
  std::getline(line, text, ',');
  std::istringstream numbers(text);
  return {std::istream_iterator<Number>(numbers), {}};
}

std::string Say(const absl::StatusOr<int>& result) {
  return result.ok() ? absl::StrCat(*result) : result.status().ToString();
}

// =NAME KIND TYPE REDUCE ROOT PRESCALE POSTSCALE SHARED INPUT_OFFSET
// OUTPUT_OFFSET =HEX_MEMORY PROCESS_SET EXTENT... , SPLIT...
Collective ReadCollective(Session& session, std::istream& line,
                          Submitted& submitted) {
  Collective collective;
  line >> collective.name;
  collective.name.erase(0, 1);
  ReadEnum(line, collective.kind);
  ReadEnum(line, collective.type);
  ReadEnum(line, collective.reduce);
  bool shared = false;
  int64_t input = 0;
  int64_t output = 0;
  std::string hex;
  line >> collective.root >> collective.prescale >> collective.postscale >>
      shared >> input >> output >> hex >> collective.process_set;
  collective.shape = ReadNumbers<int64_t>(line);
  collective.send_rows = ReadNumbers<int64_t>(line);
  collective.allocate_output =
      [&submitted, shape = collective.shape,
       type = collective.type](std::span<const int64_t> rows) {
        submitted.rows.assign(rows.begin(), rows.end());
        submitted.allocated.resize(std::reduce(rows.begin(), rows.end()) *
                                   SizeOf(type) *
                                   std::reduce(shape.begin() + 1, shape.end(),
                                               int64_t{1}, std::multiplies()));
        return submitted.allocated.data();
      };

  std::string& bytes = submitted.ordinary;
  if (!absl::HexStringToBytes(hex.substr(1), &bytes)) std::abort();
  submitted.memory = bytes.data();
  if (shared) {
    submitted.shared = session.Allocate(bytes.size() + 1).value();
    submitted.memory = static_cast<char*>(submitted.shared->data());
    std::memcpy(submitted.memory, bytes.data(), bytes.size());
  }
  collective.input = submitted.memory + input;
  collective.output = submitted.memory + output;
  return collective;
}

// Several threads each run `steps` steps of their own tensors, which they reuse
// at once. Returns how many sums were wrong.
int Train(Session& session, int threads, int steps) {
  constexpr int kTensors = 5;
  std::atomic<int> wrong = 0;
  const auto train = [&](int thread) {
    for (int64_t step = 0; step < steps; ++step) {
      std::vector<int64_t> values(kTensors, step + session.rank());
      std::vector<Handle> handles;
      handles.reserve(kTensors);
      for (int i = 0; i < kTensors; ++i) {
        // Only one thread can give unnamed operations an order.
        const bool unnamed = thread == 0 && i < 2;
        handles.push_back(
            session.Submit({.kind = CollectiveKind::kAllreduce,
                            .name = unnamed ? "" : absl::StrCat(thread, "/", i),
                            .type = DataType::kInt64,
                            .input = &values[i],
                            .output = &values[i]}));
      }
      const int size = session.size();
      for (int i = 0; i < kTensors; ++i) {
        const bool right = handles[i].Wait().ok() &&
                           values[i] == (step * size) + (size * (size - 1) / 2);
        if (!right) ++wrong;
      }
    }
  };
  {
    std::vector<std::jthread> trainers;
    trainers.reserve(threads);
    for (int i = 0; i < threads; ++i) trainers.emplace_back(train, i);
  }
  return wrong;
}

std::string Obey(const std::string& command, std::istream& line,
                 std::unique_ptr<Session>& session,
                 std::map<std::string, Submitted>& operations,
                 std::vector<Collective>& group) {
  if (command == "join") return Say(session->Join());
  if (command == "add")
    return Say(session->AddProcessSet(ReadNumbers<int>(line)));
  if (command == "remove") {
    return session->RemoveProcessSet(ReadNumbers<int>(line).at(0)).ToString();
  }
  if (command == "restart") {
    auto next = Session::Start(SessionOptions::FromEnvironment().value());
    if (!next.ok()) return next.status().ToString();
    session = *std::move(next);
    return "OK";
  }
  if (command == "regroup") {
    auto next = session->Regroup();
    if (!next.ok()) return next.status().ToString();
    session = *std::move(next);
    return "OK";
  }
  if (command == "place") {
    return absl::StrCat(session->rank(), " of ", session->size(),
                        session->below_minimum() ? ", too few" : "",
                        session->regroup_wanted() ? ", regroup" : "");
  }
  if (command == "flood") {
    std::vector<Handle> handles(ReadNumbers<size_t>(line).at(0));
    for (Handle& handle : handles) {
      handle = session->Submit({.kind = CollectiveKind::kBarrier});
    }
    return handles.front().Wait().ToString();
  }
  if (command == "step") {
    session->Report({.step = ReadNumbers<int64_t>(line).at(0)});
    return "OK";
  }
  // Starts a thread that has never submitted anything, and may never do so.
  if (command == "park" || command == "doze") {
    std::thread([parks = command == "park"] {
      if (parks) absl::Notification().WaitForNotification();
      absl::SleepFor(absl::Hours(1));
    }).detach();
    return "OK";
  }
  // The child keeps this process's connections open, as a data loader would.
  if (command == "fork") {
    if (fork() == 0) {
      for (;;) pause();
    }
    return "OK";
  }
  if (command == "shutdown") return session->Shutdown().ToString();
  if (command == "negotiations") {
    return absl::StrCat(session->stats().coordinator_negotiations);
  }
  if (command == "destroy") {
    session.reset();
    return "OK";
  }
  if (command == "train") {
    int threads = 0;
    int steps = 0;
    line >> threads >> steps;
    return absl::StrCat(Train(*session, threads, steps), " wrong");
  }
  std::string key;
  line >> key;
  Submitted& submitted = operations[key];
  if (command == "submit") {
    Collective collective = ReadCollective(*session, line, submitted);
    if (group.empty()) {
      submitted.handle = session->Submit(std::move(collective));
    } else {
      group.push_back(std::move(collective));
      submitted.handle = session->SubmitGroup(std::exchange(group, {}));
    }
    return "";
  }
  if (command == "stage") {
    group.push_back(ReadCollective(*session, line, submitted));
    return "";
  }
  if (command == "rows") return absl::StrJoin(submitted.rows, " ");
  if (command == "poll") return submitted.handle.Poll() ? "done" : "pending";
  const absl::Status status = submitted.handle.Wait();
  if (!status.ok()) return status.ToString();
  if (!submitted.rows.empty()) {
    return "OK " + absl::BytesToHexString(submitted.allocated);
  }
  return "OK " +
         absl::BytesToHexString({submitted.memory, submitted.ordinary.size()});
}

absl::StatusOr<std::unique_ptr<Session>> Start(int argc, char** argv) {
  absl::StatusOr<SessionOptions> options = SessionOptions::FromEnvironment();
  if (!options.ok()) return options.status();
  if (argc > 1) options->start_timeout = absl::Milliseconds(std::stoi(argv[1]));
  return Session::Start(*options);
}

}  // namespace
}  // namespace halay

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::cout << std::unitbuf;
  std::map<std::string, halay::Submitted> operations;
  std::vector<halay::Collective> group;
  absl::StatusOr<std::unique_ptr<halay::Session>> session =
      halay::Start(argc, argv);
  std::cout << session.status() << '\n';
  if (!session.ok()) return 1;

  for (std::string text; std::getline(std::cin, text);) {
    std::istringstream line(text);
    std::string command;
    line >> command;
    const std::string answer =
        halay::Obey(command, line, *session, operations, group);
    if (!answer.empty()) std::cout << answer << '\n';
  }
  return 0;
}
