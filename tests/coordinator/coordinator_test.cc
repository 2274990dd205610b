#include "coordinator/coordinator.h"

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "coordinator/address.h"
#include "coordinator/describe.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {
namespace {

using proto::Signature;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using ::testing::StartsWith;

constexpr uint64_t kIncarnation = 77;
constexpr int kSize = 3;

proto::Request Floats(const std::string& name, int64_t count = 4) {
  proto::Request request;
  request.mutable_operation()->set_name(name);
  request.set_bytes(4 * count);
  Signature& signature = *request.mutable_signature();
  signature.set_type(Signature::FLOAT32);
  signature.add_shape(count);
  signature.set_prescale(1);
  signature.set_postscale(1);
  return request;
}

std::string Summarize(const proto::CoordinatorMessage& message) {
  EXPECT_GE(message.incarnation(), kIncarnation);
  if (message.has_verdict()) return "verdict: " + message.verdict().message();
  if (message.has_fault()) return "fault: " + Describe(message.fault(), "?");
  if (message.has_heartbeat()) return "heartbeat";
  std::string text = message.has_welcome() ? "welcome" : "decided";
  proto::Directory directory;
  EXPECT_TRUE(directory.ParseFromString(message.welcome().directory()));
  for (const proto::Member& member : directory.members()) {
    absl::StrAppend(&text, " ", member.host(), "@", member.address());
  }
  for (const proto::Decision& decision : message.decisions().decisions()) {
    absl::StrAppend(&text, " ", decision.operation().name(), "=",
                    decision.has_mismatch() ? decision.mismatch()
                                            : absl::StrCat(decision.bucket()));
  }
  return text;
}

// Rank r speaks on stream r.
class CoordinatorTest : public ::testing::Test {
 protected:
  using Heard = std::map<StreamId, std::string>;

  void Register(StreamId stream, int rank, int size = kSize) {
    proto::RankMessage message;
    proto::Registration& registration = *message.mutable_registration();
    registration.set_rank(rank);
    registration.set_size(size);
    registration.set_timeout_ms(60'000);
    registration.mutable_member()->set_host(absl::StrCat("h", rank));
    registration.mutable_member()->set_address(absl::StrCat("a", rank));
    machine_.Receive(stream, message);
  }

  void StartJob() {
    for (int rank = 0; rank < kSize; ++rank) Register(rank, rank);
    Hear();
  }

  void Say(int rank, const std::function<void(proto::RankMessage&)>& fill) {
    proto::RankMessage message;
    message.set_incarnation(kIncarnation);
    fill(message);
    machine_.Receive(rank, message);
  }

  void Request(int rank, const std::vector<proto::Request>& requests) {
    Say(rank, [&](auto& message) {
      message.mutable_readiness()->mutable_requests()->Assign(requests.begin(),
                                                              requests.end());
    });
  }

  void RequestOnAll(const std::vector<proto::Request>& requests) {
    for (int rank = 0; rank < kSize; ++rank) Request(rank, requests);
  }

  void Leave(int rank) {
    Say(rank, [](auto& message) { message.mutable_leave(); });
  }

  void Blame(int rank, int culprit, const std::string& tensor) {
    Say(rank, [&](auto& message) {
      message.mutable_fault()->set_rank(culprit);
      message.mutable_fault()->set_cause("seen by a peer");
      message.mutable_fault()->mutable_operation()->set_name(tensor);
    });
  }

  void PassSeconds(int seconds, const std::vector<int>& beating = {}) {
    for (int i = 0; i < seconds; ++i) {
      now_ += absl::Seconds(1);
      for (const int rank : beating) {
        Say(rank, [](auto& message) { message.mutable_heartbeat(); });
        EXPECT_THAT(Hear(), ElementsAre(Pair(rank, "heartbeat")));
      }
      machine_.Tick();
    }
  }

  Heard Hear() {
    Heard heard;
    for (const Delivery& delivery : machine_.TakeDeliveries()) {
      std::string& text = heard[delivery.stream];
      if (!text.empty()) text += " | ";
      const auto* status = std::get_if<absl::Status>(&delivery.content);
      text += status != nullptr ? status->ToString()
                                : Summarize(*std::get<0>(delivery.content));
    }
    return heard;
  }

  static Heard To(const std::vector<StreamId>& streams,
                  const std::string& text) {
    Heard heard;
    for (const StreamId stream : streams) heard[stream] = text;
    return heard;
  }

  absl::Time now_ = absl::UnixEpoch();
  Coordinator machine_{{.size = kSize, .fusion_threshold = 100},
                       kIncarnation,
                       [this] { return now_; }};
};

TEST_F(CoordinatorTest, WelcomesAllOnceTheLastHasRegistered) {
  Register(2, 2);
  Register(0, 0);
  EXPECT_THAT(Hear(), IsEmpty());
  Register(1, 1);
  EXPECT_EQ(Hear(), To({0, 1, 2}, "welcome h0@a0 h1@a1 h2@a2"));
}

TEST_F(CoordinatorTest, RefusesStrangersWithoutHarmToTheJob) {
  Register(0, 0);
  Register(10, 0);
  Register(11, 3);
  Register(12, -1);
  Register(13, 1, 4);
  Request(14, {Floats("a")});
  EXPECT_THAT(Hear(),
              ElementsAre(Pair(10, HasSubstr("rank 0 has already joined")),
                          Pair(11, HasSubstr("no rank 3 in a job of size 3")),
                          Pair(12, HasSubstr("no rank -1")),
                          Pair(13, HasSubstr("expects a job of size 4")),
                          Pair(14, HasSubstr("must register first"))));
  machine_.Disconnect(10);
  Register(1, 1);
  Register(2, 2);
  EXPECT_EQ(Hear(), To({0, 1, 2}, "welcome h0@a0 h1@a1 h2@a2"));
}

TEST_F(CoordinatorTest, NamesTheRanksThatMissTheDeadline) {
  PassSeconds(100);  // The deadline runs from the first registration.
  Register(1, 1);
  PassSeconds(59);
  EXPECT_THAT(Hear(), IsEmpty());
  PassSeconds(1);
  const std::string verdict =
      "verdict: ranks 0, 2 did not join the job in time";
  EXPECT_EQ(Hear(), To({1}, verdict));
  Register(0, 0);
  Register(2, 2);
  EXPECT_EQ(Hear(), To({0, 2}, verdict));
}

TEST_F(CoordinatorTest, ARankLostDuringStartUpEndsTheWait) {
  Register(0, 0);
  Register(1, 1);
  machine_.Disconnect(1);
  EXPECT_THAT(
      Hear(),
      ElementsAre(Pair(0, StartsWith("verdict: rank 1 on host h1 was lost"))));
}

TEST_F(CoordinatorTest, DecidesWhatAllHaveRequestedInAnyOrder) {
  StartJob();
  Request(0, {Floats("a"), Floats("b"), Floats("c")});
  Request(1, {Floats("c"), Floats("b"), Floats("a")});
  EXPECT_THAT(Hear(), IsEmpty());
  Request(2, {Floats("b")});
  EXPECT_EQ(Hear(), To({0}, "decided b=1"));
  Request(2, {Floats("c"), Floats("a")});
  EXPECT_EQ(Hear(), To({0}, "decided c=1 a=1"));
}

TEST_F(CoordinatorTest, FusesPastUnlikeAndLargeOperationsUpToTheThreshold) {
  StartJob();
  proto::Request integers = Floats("int");
  integers.mutable_signature()->set_type(Signature::INT32);
  RequestOnAll({Floats("a", 10), integers, Floats("large", 25), Floats("b", 15),
                Floats("c", 1), Floats("d", 1)});
  EXPECT_EQ(Hear(), To({0}, "decided a=1 int=2 large=0 b=1 c=3 d=3"));
}

TEST_F(CoordinatorTest, AMismatchNamesBothSidesAndFailsNothingElse) {
  StartJob();
  const std::vector<std::pair<std::function<void(Signature&)>, std::string>>
      changes = {
          {[](auto& s) { s.set_kind(Signature::ALL_GATHER); },
           "all-gather of float32[4]"},
          {[](auto& s) { s.set_type(Signature::INT32); },
           "allreduce (sum) of int32[4]"},
          {[](auto& s) { s.add_shape(1); }, "allreduce (sum) of float32[4, 1]"},
          {[](auto& s) { s.set_reduction(Signature::MAX); },
           "allreduce (max) of float32[4]"},
          {[](auto& s) { s.set_compression(Signature::TO_BFLOAT16); },
           "allreduce (sum, compressed as bfloat16) of float32[4]"},
          {[](auto& s) { s.set_kind(Signature::ALL_TO_ALL); },
           "all-to-all of float32[*, 4]"},
          {[](auto& s) { s.set_prescale(0.5); },
           "allreduce (sum, prescale 0.5) of float32[4]"},
          {[](auto& s) { s.set_postscale(2); },
           "allreduce (sum, postscale 2) of float32[4]"}};
  for (const auto& [change, text] : changes) {
    proto::Request odd = Floats("x");
    change(*odd.mutable_signature());
    Request(2, {odd, Floats("fine", 0)});
    Request(1, {odd, Floats("fine", 0)});
    Request(0, {Floats("x"), Floats("fine", 0)});
    EXPECT_EQ(Hear(),
              To({0},
                 "decided x=ranks disagree on \"x\": rank 0 submitted "
                 "allreduce (sum) of float32[4], but rank 1 submitted " +
                     text + " fine=1"));
  }
}

TEST_F(CoordinatorTest, RootsMustAgree) {
  StartJob();
  for (int rank = 0; rank < kSize; ++rank) {
    proto::Request request = Floats("x");
    request.mutable_signature()->set_kind(Signature::BROADCAST);
    request.mutable_signature()->set_root(rank / 2);
    Request(rank, {request});
  }
  EXPECT_THAT(Hear()[0], HasSubstr("(root 0) of float32[4], but rank 2 "
                                   "submitted broadcast (root 1)"));
}

TEST_F(CoordinatorTest, ALossDuringANegotiationNamesItsOldestTensor) {
  StartJob();
  Request(0, {Floats("had"), Floats("first"), Floats("second")});
  Request(2, {Floats("had")});
  machine_.Disconnect(2);
  EXPECT_EQ(Hear(), To({0, 1},
                       "verdict: rank 2 on host h2 was lost while \"first\" "
                       "waited for it: its connection closed without a "
                       "shutdown"));
  machine_.Disconnect(1);
  EXPECT_THAT(Hear(), IsEmpty());
}

TEST_F(CoordinatorTest, ALossDuringReplayTakesTheTensorFromTheFirstReport) {
  StartJob();
  machine_.Disconnect(2);
  EXPECT_THAT(Hear(), ElementsAre(Pair(0, StartsWith("fault: rank 2")),
                                  Pair(1, StartsWith("fault: rank 2"))));
  Blame(1, 0, "layer 3");  // What it saw of rank 0 came later.
  Blame(0, 2, "layer 4");
  EXPECT_EQ(Hear(), To({0, 1},
                       "verdict: rank 2 on host h2 was lost while \"layer 3\" "
                       "waited for it: its connection closed without a "
                       "shutdown"));
}

TEST_F(CoordinatorTest, ASilentRankIsLost) {
  StartJob();
  Request(0, {Floats("a")});
  PassSeconds(30, {0, 2});
  EXPECT_THAT(Hear(), IsEmpty());
  PassSeconds(1, {0, 2});
  EXPECT_EQ(Hear(), To({0, 1, 2},
                       "verdict: rank 1 on host h1 was lost while \"a\" waited "
                       "for it: it sent no heartbeat for 30 s"));
}

TEST_F(CoordinatorTest, ASuspendedJobLosesNoRank) {
  StartJob();
  now_ += absl::Hours(1);
  machine_.Tick();
  EXPECT_THAT(Hear(), IsEmpty());
}

TEST_F(CoordinatorTest, ARankThatLeftIsNotLost) {
  StartJob();
  Leave(1);
  machine_.Disconnect(1);
  EXPECT_EQ(Hear(), To({1}, "OK"));
  PassSeconds(60, {0, 2});
  EXPECT_THAT(Hear(), IsEmpty());
}

TEST_F(CoordinatorTest, AFastRankRegistersAgainBeforeASlowOneHasLeft) {
  StartJob();
  Leave(1);
  Leave(2);
  Hear();
  Register(11, 1);
  Register(12, 2);
  PassSeconds(40, {0});
  Leave(0);
  Register(10, 0);
  Heard expected = To({10, 11, 12}, "welcome h0@a0 h1@a1 h2@a2");
  expected[0] = "OK";
  EXPECT_EQ(Hear(), expected);
  // The earlier generation's messages do not pass in this one.
  Request(11, {Floats("a")});
  EXPECT_THAT(Hear()[11], HasSubstr("not meant for this coordinator"));
}

TEST_F(CoordinatorTest, ARequestOutsideItsSetEndsItsStream) {
  StartJob();
  proto::Request request = Floats("a\n");
  request.mutable_operation()->set_process_set(4);
  Request(1, {request});
  EXPECT_EQ(Hear()[1],
            "INVALID_ARGUMENT: it requested \"a\\n\" of process set 4 without "
            "being a member");
}

TEST_F(CoordinatorTest, AMessageForAnotherIncarnationEndsItsStream) {
  StartJob();
  Say(1, [](auto& message) {
    message.set_incarnation(kIncarnation + 1);
    message.mutable_heartbeat();
  });
  Heard heard = Hear();
  EXPECT_THAT(heard[1], StartsWith("FAILED_PRECONDITION"));
  EXPECT_THAT(heard[0], HasSubstr("not meant for this coordinator"));
}

TEST_F(CoordinatorTest, ARepeatedRequestEndsItsStream) {
  StartJob();
  Request(1, {Floats("a"), Floats("a")});
  EXPECT_EQ(Hear()[1], "INVALID_ARGUMENT: it requested \"a\" twice");
}

TEST_F(CoordinatorTest, BlamingNoRankEndsTheStream) {
  StartJob();
  Blame(1, kSize, "a");
  EXPECT_THAT(Hear()[1], StartsWith("INVALID_ARGUMENT: it blamed rank 3"));
}

TEST(AddressTest, TellsLoopbackFromTheRest) {
  for (const char* text : {"127.0.0.1:0", "127.9.9.9:80", "[::1]:65535"}) {
    const Address address = Address::Parse(text).value();
    EXPECT_TRUE(address.IsLoopback()) << text;
    EXPECT_EQ(address.ToString(), text);
  }
  EXPECT_EQ(Address::Parse("localhost:1")->ToString(), "127.0.0.1:1");
  for (const char* text : {"0.0.0.0:1", "[::]:1", "128.0.0.1:1", "name:1",
                           "127.0.0.1.invalid:1"}) {
    EXPECT_FALSE(Address::Parse(text)->IsLoopback()) << text;
  }
  for (const char* text :
       {"", "80", ":80", "a:", "a:-1", "a:65536", "::1:80", "[a]:1", "a/b:1"}) {
    EXPECT_FALSE(Address::Parse(text).ok()) << text;
  }
}

TEST(ElasticCoordinatorTest, RefusesAGroupNumberThatWouldWrap) {
  Coordinator machine({.size = 1, .min_size = 1}, kIncarnation,
                      absl::UnixEpoch);
  proto::RankMessage message;
  message.mutable_registration()->set_elastic(true);
  message.mutable_registration()->mutable_group()->set_number(UINT64_MAX);
  machine.Receive(/*stream=*/0, message);
  const std::vector<Delivery> answers = machine.TakeDeliveries();
  ASSERT_EQ(answers.size(), 1);
  EXPECT_EQ(std::get<absl::Status>(answers[0].content).message(),
            "rank 0 was in a group that cannot exist");
}

}  // namespace
}  // namespace halay::coordinator
