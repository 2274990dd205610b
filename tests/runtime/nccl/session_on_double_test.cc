// Whole sessions, with the NCCL backend on the double for their device.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <latch>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "coordinator/server.h"
#include "runtime/buffer.h"
#include "runtime/collective.h"
#include "runtime/device_backend.h"
#include "runtime/nccl/nccl_backend.h"
#include "runtime/nccl/resources.h"
#include "runtime/session.h"
#include "tests/runtime/nccl/double_job.h"
#include "tests/runtime/nccl/gpu_double.h"
#include "tests/runtime/thread_job.h"

namespace halay::nccl {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr int kRanks = 3;

// What a rank's program has of its GPU.
class Program {
 public:
  Program(std::shared_ptr<GpuDouble> gpu, int device)
      : gpu_(std::move(gpu)), device_(device), stream_(*CreateStream(gpu_)) {}

  GpuDouble& gpu() const { return *gpu_; }
  Stream stream() const { return stream_.get(); }

  // A sum in place, of a tensor that lives as long as the program.
  Collective Sum(std::string name, const std::vector<float>& values) {
    return SumIn(*buffers_.emplace_back(NewBuffer()), std::move(name), values);
  }
  // The same, of a tensor that only the collective keeps alive.
  Collective SumOfTemporary(std::string name) {
    std::shared_ptr<Buffer> buffer = NewBuffer();
    Collective sum = SumIn(*buffer, std::move(name), {1});
    sum.keep_alive = std::move(buffer);
    return sum;
  }

  std::vector<float> Read(const void* memory, size_t count = 1) const {
    std::vector<float> values(count);
    gpu_->Download(stream(), memory, std::as_writable_bytes(std::span(values)));
    return values;
  }

 private:
  std::unique_ptr<Buffer> NewBuffer() { return *AllocateBuffer(gpu_, 256); }

  Collective SumIn(const Buffer& buffer, std::string name,
                   const std::vector<float>& values) {
    gpu_->Upload(stream(), buffer.data(), std::as_bytes(std::span(values)));
    Collective sum = InPlaceSum(buffer.data(), std::ssize(values));
    sum.name = std::move(name);
    sum.device = {.device = device_, .stream = stream()};
    return sum;
  }

  std::shared_ptr<GpuDouble> gpu_;
  int device_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  OwnedStream stream_;
};

class NcclSessionTest : public testing::Test {
 protected:
  NcclSessionTest() {
    programs_.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      programs_.emplace_back(cluster_.gpu(rank), rank);
    }
    job_.adjust = [this](SessionOptions& options) {
      options.device_backend = [this](const DeviceSetting& setting) {
        return MakeBackend(cluster_.gpu(setting.device), setting,
                           backend_options_);
      };
    };
  }

  void Run(const std::function<void(Session&, Program&)>& body) {
    job_.Run(
        [&](Session& session) { body(session, programs_[session.rank()]); });
  }

  BackendOptions backend_options_ = {.scratch_bytes = 4096};
  DoubleCluster cluster_{kRanks, /*seed=*/7};
  std::vector<Program> programs_;
  ThreadJob job_{kRanks};
};

TEST_F(NcclSessionTest, TheHostRunsStepsAheadOfABusyDevice) {
  Run([](Session& session, Program& program) {
    const auto hold = program.gpu().Hold(program.stream());
    const Collective sum = program.Sum("gradient", {1, 2});
    for (int step = 0; step < 4; ++step) {
      EXPECT_THAT(session.Submit(sum).WaitOnStream(program.stream()), IsOk());
    }
    hold->Notify();
    EXPECT_THAT(program.Read(sum.output, 2), ElementsAre(81, 162));
  });
}

TEST_F(NcclSessionTest, KeepsATemporaryAliveUntilTheDeviceIsDone) {
  std::array<std::weak_ptr<void>, kRanks> temporaries;
  Run([&](Session& session, Program& program) {
    const auto hold = program.gpu().Hold(program.stream());
    Collective sum = program.SumOfTemporary("temporary");
    temporaries[session.rank()] = sum.keep_alive;
    EXPECT_THAT(session.Submit(std::move(sum)).WaitOnStream(program.stream()),
                IsOk());
    EXPECT_FALSE(temporaries[session.rank()].expired());
    hold->Notify();
  });
  for (const auto& temporary : temporaries) EXPECT_TRUE(temporary.expired());
}

TEST_F(NcclSessionTest, HostTensorsPassDeviceTensorsThatWait) {
  Run([](Session& session, Program& program) {
    const auto hold = program.gpu().Hold(program.stream());
    const Collective sum = program.Sum("on the device", {2});
    Handle on_device = session.Submit(sum);
    float value = 5;
    EXPECT_THAT(session.Run(Reduction("on the host", value)), IsOk());
    EXPECT_EQ(value, 15);
    EXPECT_FALSE(on_device.Poll());
    hold->Notify();
    EXPECT_THAT(on_device.Wait(), IsOk());
    EXPECT_THAT(program.Read(sum.output), ElementsAre(6));
  });
}

// The double checks that any two ranks issue their calls in one order.
TEST_F(NcclSessionTest, OverlappingSetsRunInOneOrderWhateverTheSubmission) {
  Run([](Session& session, Program& program) {
    const int rank = session.rank();
    const std::array sets = {*session.AddProcessSet({0, 1}),
                             *session.AddProcessSet({1, 2}),
                             *session.AddProcessSet({0, 2})};
    for (int step = 0; step < 10; ++step) {
      std::vector<Collective> sums = {
          program.Sum("a", {3}), program.Sum("b", {3}), program.Sum("c", {2})};
      sums[0].process_set = sets[rank];
      sums[1].process_set = sets[(rank + 2) % kRanks];
      sums[0].name = sums[1].name = "pair";
      std::array<Handle, 3> handles;
      for (int i = 0; i < 3; ++i) {
        handles[i] = session.Submit(sums[(i + (rank * step)) % 3]);
      }
      for (Handle& handle : handles) {
        EXPECT_THAT(handle.WaitOnStream(program.stream()), IsOk());
      }
      for (const Collective& sum : sums) {
        EXPECT_THAT(program.Read(sum.output), ElementsAre(6));
      }
    }
    for (const int set : sets) {
      EXPECT_THAT(session.RemoveProcessSet(set), IsOk());
    }
    EXPECT_THAT(session.Run(program.Sum("afterwards", {1})), IsOk());
    EXPECT_EQ(program.gpu().tally().connected, 3);
  });
}

TEST_F(NcclSessionTest, GathersUnevenRows) {
  Run([](Session& session, Program& program) {
    const int rank = session.rank();
    void* output = program.Sum("", {0, 0, 0}).output;
    Collective gather = program.Sum("rows", std::vector<float>(rank, rank));
    gather.kind = CollectiveKind::kUnevenAllGather;
    gather.output = nullptr;
    gather.allocate_output = [&](std::span<const int64_t>) { return output; };
    EXPECT_THAT(session.Submit(gather).WaitOnStream(program.stream()), IsOk());
    EXPECT_THAT(program.Read(output, 3), ElementsAre(1, 2, 2));
  });
}

// Rank 0, which makes the communicator's id, never submits anything.
TEST_F(NcclSessionTest, RanksThatHaveJoinedAddNothing) {
  Run([](Session& session, Program& program) {
    for (int step = 0; step < session.rank(); ++step) {
      Collective average = program.Sum("average", {6, 6});
      average.reduce = ReduceOp::kAverage;
      Collective least = program.Sum("least", {7});
      least.reduce = ReduceOp::kMin;
      EXPECT_THAT(session.Run(average), IsOk());
      EXPECT_THAT(session.Run(least), IsOk());
      EXPECT_THAT(program.Read(average.output, 2), Each(step == 0 ? 4 : 2));
      EXPECT_THAT(program.Read(least.output), ElementsAre(7));
    }
    EXPECT_THAT(session.Join().status(), IsOk());
  });
}

TEST_F(NcclSessionTest, OneRanksNcclErrorEndsAllAndFreesTheirStreams) {
  job_.ending = absl::StatusCode::kAborted;
  std::latch enqueued(kRanks);
  Run([&](Session& session, Program& program) {
    const bool failing = session.rank() == 1;
    const auto hold = program.gpu().Hold(program.stream());
    Handle doomed = session.Submit(program.SumOfTemporary("doomed"));
    EXPECT_THAT(doomed.WaitOnStream(program.stream()), IsOk());
    enqueued.arrive_and_wait();
    if (failing) program.gpu().BreakNetwork();
    hold->Notify();
    const Collective later = program.Sum("later", {1});
    const absl::Status status = session.Run(later);
    EXPECT_THAT(status, Fails(job_.ending, "rank 1"));
    EXPECT_THAT(status, Fails(job_.ending, "the network is down"));
    program.Read(later.output);  // Would hang if the stream still waited.
  });
}

TEST_F(NcclSessionTest, ALaterSessionConnectsAnewThoughAnAbortHangs) {
  backend_options_.finalize_timeout = absl::Milliseconds(100);
  backend_options_.abort_timeout = absl::Milliseconds(100);
  const auto hold = cluster_.gpu(1)->HoldAborts();
  job_.ending = absl::StatusCode::kAborted;
  Run([&](Session& session, Program& program) {
    EXPECT_THAT(session.Run(program.Sum("first", {1})), IsOk());
    float nothing = 0;
    EXPECT_THAT(session.Run(Reduction("all are done", nothing)), IsOk());
    if (session.rank() == 1) program.gpu().BreakNetwork();
    EXPECT_THAT(session.Run(program.Sum("doomed", {1})),
                Fails(job_.ending, "the network is down"));
  });

  job_.ending = absl::StatusCode::kOk;
  Run([](Session& session, Program& program) {
    const Collective sum = program.Sum("afterwards", {2});
    EXPECT_THAT(session.Run(sum), IsOk());
    EXPECT_THAT(program.Read(sum.output), ElementsAre(6));
    EXPECT_EQ(program.gpu().tally().connected, 2);
  });
  EXPECT_EQ(cluster_.gpu(1)->tally().aborted, 0);
  hold->Notify();
}

// Rank 0 goes while the others' sum is on their streams, and rank 2's abort
// hangs.
TEST_F(NcclSessionTest, SurvivorsRegroupOnNewCommunicators) {
  backend_options_.abort_timeout = absl::Milliseconds(100);
  backend_options_.finalize_timeout = absl::Milliseconds(100);
  const int64_t owners = cluster_.gpu(2).use_count();
  const auto abort = cluster_.gpu(2)->HoldAborts();
  const auto server =
      coordinator::Server::Start({.size = kRanks, .min_size = 2},
                                 {.host = "127.0.0.1"})
          .value();
  const std::jthread clock([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      server->Tick();
      absl::SleepFor(absl::Milliseconds(10));
    }
  });
  std::latch enqueued(kRanks);
  job_.ForRanks([&](SessionOptions options) {
    options.coordinator = server->address().ToString();
    options.elastic = true;
    Program& program = programs_[options.rank];
    std::unique_ptr<Session> session = Session::Start(options).value();
    EXPECT_THAT(session->Run(program.Sum("first", {1})), IsOk());
    const auto hold = program.gpu().Hold(program.stream());
    Handle doomed = session->Submit(program.Sum("doomed", {1}));
    // Only the end of its abort could free a stream that waited on rank 2.
    if (options.rank != 2) {
      EXPECT_THAT(doomed.WaitOnStream(program.stream()), IsOk());
    }
    enqueued.arrive_and_wait();
    if (options.rank == 0) {
      program.gpu().BreakNetwork();
      hold->Notify();
      return;
    }
    hold->Notify();
    EXPECT_THAT(session->Run(program.Sum("later", {1})),
                Fails(absl::StatusCode::kAborted, "rank 0"));

    session = session->Regroup().value();
    EXPECT_EQ(session->size(), 2);
    const Collective sum = program.Sum("afterwards", {2});
    EXPECT_THAT(session->Run(sum), IsOk());
    EXPECT_THAT(program.Read(sum.output), ElementsAre(4));
    EXPECT_EQ(program.gpu().tally().connected, 2);
    EXPECT_THAT(session->Shutdown(), IsOk());
  });
  abort->Notify();
  // Until then it uses the program's four tensors, which own the GPU too.
  while (cluster_.gpu(2).use_count() > owners + 4) std::this_thread::yield();
}

}  // namespace
}  // namespace halay::nccl
