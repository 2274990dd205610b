// What the NCCL backend owes beyond right results, on the double.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "runtime/collective.h"
#include "runtime/device_event.h"
#include "runtime/nccl/call.h"
#include "runtime/nccl/element.h"
#include "runtime/nccl/kernel.h"
#include "runtime/nccl/planner.h"
#include "runtime/nccl/steps.h"
#include "tests/runtime/nccl/double_job.h"
#include "tests/runtime/nccl/gpu_double.h"
#include "tests/runtime/nccl/rank.h"

namespace halay::nccl {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// Leaves the set's communicator connected and idle.
void WarmUp(DoubleJob& job, int process_set = kWorld) {
  job.OnEachRank([&](Rank& rank) {
    Collective sum = InPlaceSum(rank.Allocate(4), 1);
    sum.process_set = process_set;
    rank.Launch({sum});
    EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
  });
}

// Enqueues a sum that the other ranks will never join.
void LaunchAlone(Rank& rank, int process_set = kWorld) {
  Collective sum = InPlaceSum(rank.Allocate(4), 1);
  sum.name = "lonely";
  sum.process_set = process_set;
  rank.Launch({sum});
  EXPECT_EQ(rank.WaitOnStream(), absl::OkStatus());
}

// Tensors of 10 floats, `gap` floats apart.
std::vector<Collective> Row(float* memory, int tensors, int gap) {
  std::vector<Collective> row;
  row.reserve(tensors);
  for (int i = 0; i < tensors; ++i) {
    row.push_back(InPlaceSum(memory + (i * (10 + gap)), 10));
  }
  return row;
}

TEST(NcclBackendTest, EnqueuesWhileComputeIsBusyAndNeverWaitsForIt) {
  DoubleJob job(3);
  WarmUp(job);
  job.OnEachRank([&](Rank& rank) {
    GpuDouble& gpu = job.gpu(rank.rank());
    const auto hold = gpu.Hold(rank.stream());
    float* memory = rank.Put(std::vector<float>(60, 1));
    const int waits = gpu.tally().host_waits;
    for (int i = 0; i < 3; ++i) rank.Launch(Row(memory, 4, 5));
    EXPECT_EQ(rank.WaitOnStream(), absl::OkStatus());
    EXPECT_EQ(rank.backend().completed(), 1);
    hold->Notify();
    EXPECT_THAT(rank.Get(memory, 10), Each(27));
    EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
    EXPECT_EQ(gpu.tally().host_waits, waits);
  });
}

TEST(NcclBackendTest, FusesIntoOneCallAndCopiesOnlyLooseTensors) {
  DoubleJob job(2);
  job.OnEachRank([&](Rank& rank) {
    float* memory = rank.Put(std::vector<float>(1100, 1));
    const int gap = rank.rank();
    rank.Launch(Row(memory, 100, gap));
    EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
    EXPECT_THAT(rank.Get(memory + (99 * (10 + gap)), 10), Each(2));
    EXPECT_EQ(job.gpu(rank.rank()).tally().groups, 1);
  });
  EXPECT_EQ(job.gpu(0).tally().kernels, 0);
  EXPECT_EQ(job.gpu(1).tally().kernels, 2);
}

TEST(NcclBackendTest, NeedsNoCommunicatorForOneRankOrABarrier) {
  DoubleJob job(2);
  Rank& rank = job.rank(0);
  rank.Launch({InPlaceSum(rank.Allocate(4), 1)}, {0});
  rank.Launch({Collective{.kind = CollectiveKind::kBarrier}});
  EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
  EXPECT_EQ(job.gpu(0).tally().connected, 0);
}

TEST(NcclBackendTest, PlansALoneTensorOfAnySizeAsOneCall) {
  constexpr int64_t kCount = (int64_t{1} << 33) + 1;
  float memory = 0;  // Planning touches nothing.
  Collective average = InPlaceSum(&memory, kCount);
  average.reduce = ReduceOp::kAverage;
  const std::vector<Step> steps =
      PlanBucket({.ranks = {0, 1}, .transfers = {{.collective = average}}}, 0,
                 Scratch{.wire_bytes = 64});
  ASSERT_EQ(steps.size(), 2);
  EXPECT_THAT(std::get<Group>(steps[0]),
              ElementsAre(testing::Field(&Call::count, kCount)));
  EXPECT_EQ(std::get<Kernel>(steps[1]).blocks(), (kCount / kTileElements) + 1);
}

TEST(NcclBackendTest, RingsItsDescriptorAndIsQuietWhenIdle) {
  DoubleJob job(1);
  Rank& rank = job.rank(0);
  EXPECT_EQ(rank.backend().poll_interval(), std::nullopt);
  const auto hold = job.gpu(0).Hold(rank.stream());
  LaunchAlone(rank);
  pollfd watched = {.fd = rank.backend().descriptor(), .events = POLLIN};
  EXPECT_EQ(poll(&watched, 1, 0), 0);
  EXPECT_NE(rank.backend().poll_interval(), std::nullopt);
  hold->Notify();
  ASSERT_EQ(poll(&watched, 1, 60'000), 1);
  EXPECT_TRUE(rank.backend().Progress().value());
  EXPECT_EQ(rank.backend().completed(), 1);
  EXPECT_EQ(poll(&watched, 1, 0), 0);
  EXPECT_EQ(rank.backend().poll_interval(), std::nullopt);
}

TEST(NcclBackendTest, BoundsWhatItQueuesBehindABusyDevice) {
  DoubleJob job(1, {.scratch_bytes = 16});
  Rank& rank = job.rank(0);
  const auto hold = job.gpu(0).Hold(rank.stream());
  int16_t* memory = rank.Put(std::vector<int16_t>(2000, 3));
  Collective doubling = InPlaceSum(memory, 2000, DataType::kInt16);
  doubling.postscale = 2;
  rank.Launch({doubling});
  while (rank.backend().Progress().value()) {
  }
  EXPECT_LE(job.gpu(0).tally().kernels, 256);
  hold->Notify();
  EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
  EXPECT_EQ(job.gpu(0).tally().kernels, 1000);
  EXPECT_THAT(rank.Get(memory, 2000), Each(6));
}

TEST(NcclBackendTest, CompressionKeepsLargeAndSmallValuesOfOneTensor) {
  DoubleJob job(4);
  job.OnEachRank([&](Rank& rank) {
    std::vector<float> values(2 * kTileElements, 30000);
    values.resize(3 * kTileElements, 1e-7F);
    values[0] = std::numeric_limits<float>::infinity();
    float* memory = rank.Put(values);
    Collective average = InPlaceSum(memory, 3 * kTileElements);
    average.reduce = ReduceOp::kAverage;
    average.compression = Compression::kFloat16;
    rank.Launch({average});
    EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
    EXPECT_THAT(rank.Get(memory, 3), ElementsAre(values[0], 30000, 30000));
    EXPECT_THAT(rank.Get(memory + (2 * kTileElements), kTileElements),
                Each(testing::FloatNear(1e-7F, 2e-10F)));
  });
}

TEST(NcclBackendTest, AveragesHalvesWhoseSumOverflowsOrWhoseShareVanishes) {
  DoubleJob job(4);
  job.OnEachRank([&](Rank& rank) {
    for (const float value : {32768.0F, std::ldexp(1.0F, -24)}) {
      Half* memory = rank.Put(std::vector{Round<Half>(value)});
      Collective average = InPlaceSum(memory, 1, DataType::kFloat16);
      average.reduce = ReduceOp::kAverage;
      rank.Launch({average});
      EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
      EXPECT_EQ(Widen(rank.Get(memory, 1)[0]), value);
    }
  });
}

TEST(NcclBackendTest, AdasumKeepsTensorsApartBeyondItsTableOfSlots) {
  constexpr int kTensors = Scratch::kSlots + 2;
  DoubleJob job(2);
  job.OnEachRank([&](Rank& rank) {
    // Equal vectors average and orthogonal ones add, so each gives {1, 1}.
    std::vector<float> values(2 * kTensors, 1);
    for (int i = 0; i < kTensors; i += 3) values[(2 * i) + rank.rank()] = 0;
    float* memory = rank.Put(values);
    std::vector<Collective> tensors;
    for (int i = 0; i < kTensors; ++i) {
      tensors.emplace_back(InPlaceSum(memory + (2 * i), 2)).reduce =
          ReduceOp::kAdasum;
    }
    rank.Launch(tensors);
    EXPECT_EQ(rank.AwaitAll(), absl::OkStatus());
    EXPECT_THAT(rank.Get(memory, values.size()), Each(1));
  });
}

TEST(NcclBackendTest, FreesTheCommunicatorOfAForgottenSet) {
  DoubleJob job(2);
  WarmUp(job, 7);
  job.OnEachRank([&](Rank& rank) {
    rank.backend().Forget(7);
    rank.backend().Forget(8);
    EXPECT_EQ(rank.DriveUntil([&] { return !rank.backend().poll_interval(); }),
              absl::OkStatus());
    EXPECT_EQ(job.gpu(rank.rank()).tally().destroyed, 1);
  });
  WarmUp(job, 9);
}

TEST(NcclBackendTest, FinalizesWhenIdleButNotForever) {
  DoubleJob job(
      2, {.scratch_bytes = 64, .finalize_timeout = absl::Milliseconds(500)});
  WarmUp(job);
  job.gpu(1).StallFinalize();
  job.OnEachRank([](Rank& rank) { rank.DestroyBackend(); });
  EXPECT_EQ(job.gpu(1).tally().aborted, 1);

  DoubleJob patient(
      2, {.scratch_bytes = 64, .finalize_timeout = absl::InfiniteDuration()});
  WarmUp(patient);
  patient.rank(0).DestroyBackend();
  EXPECT_EQ(patient.gpu(0).tally().destroyed, 1);
}

TEST(NcclBackendTest, AnEventOutlivesItsBackend) {
  DoubleJob job(1);
  Rank& rank = job.rank(0);
  const std::shared_ptr<DeviceEvent> event = *rank.backend().Record(nullptr);
  rank.DestroyBackend();
  EXPECT_EQ(event->Precede(rank.stream()), absl::OkStatus());
}

TEST(NcclFailureTest, DestructionAbortsAllSetsAndThenReleasesTheBuffers) {
  DoubleJob job(2);
  WarmUp(job, 1);
  WarmUp(job, 2);
  Rank& rank = job.rank(0);
  LaunchAlone(rank, 2);
  // Freeing it while a stream may use it would be a violation.
  std::shared_ptr<Buffer> buffer = *rank.backend().Allocate(4);
  const std::weak_ptr<Buffer> watched = buffer;
  Collective queued = InPlaceSum(buffer->data(), 1);
  queued.process_set = 1;
  queued.keep_alive = std::move(buffer);
  rank.Launch({std::exchange(queued, {})});
  EXPECT_EQ(rank.WaitOnStream(), absl::OkStatus());
  EXPECT_FALSE(watched.expired());
  rank.DestroyBackend();
  EXPECT_TRUE(watched.expired());
  EXPECT_EQ(job.gpu(0).tally().aborted, 2);
}

TEST(NcclFailureTest, AnAsynchronousErrorIsFinalAndDestructionFreesTheStream) {
  DoubleJob job(2);
  WarmUp(job);
  Rank& rank = job.rank(0);
  float* memory = rank.Put(std::vector<float>{5});
  LaunchAlone(rank);
  job.gpu(0).BreakNetwork();
  const absl::Status status = rank.AwaitAll();
  EXPECT_THAT(status.message(),
              AllOf(HasSubstr("\"lonely\""), HasSubstr("network is down")));
  EXPECT_EQ(rank.backend().Progress().status(), status);
  EXPECT_EQ(rank.backend().completed(), 1);
  EXPECT_EQ(job.gpu(0).tally().aborted, 0);
  rank.DestroyBackend();
  EXPECT_THAT(rank.Get(memory, 1), ElementsAre(5));
}

constexpr BackendOptions kImpatient = {
    .scratch_bytes = 64,
    .finalize_timeout = absl::Milliseconds(10),
    .abort_timeout = absl::Milliseconds(10)};

TEST(NcclFailureTest, AnAbortThatHangsIsLeftBehindWithItsBuffers) {
  DoubleJob job(2, kImpatient);
  WarmUp(job);
  Rank& rank = job.rank(0);
  const std::shared_ptr<Buffer> buffer = *rank.backend().Allocate(4);
  Collective sum = InPlaceSum(buffer->data(), 1);
  sum.keep_alive = buffer;
  rank.Launch({std::exchange(sum, {})});
  EXPECT_EQ(rank.WaitOnStream(), absl::OkStatus());

  const auto hold = job.gpu(0).HoldAborts();
  testing::internal::CaptureStderr();
  rank.DestroyBackend();
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("communicators of rank 0 within 20ms"));
  EXPECT_GT(buffer.use_count(), 1);
  hold->Notify();
  while (buffer.use_count() > 1) std::this_thread::yield();
  EXPECT_EQ(job.gpu(0).tally().aborted, 1);
}

TEST(NcclFailureTest, ARemovedSetWhoseAbortHangsHoldsUpNoOther) {
  DoubleJob job(2, kImpatient);
  WarmUp(job, 7);
  job.gpu(0).StallFinalize();
  const auto hold = job.gpu(0).HoldAborts();
  Rank& rank = job.rank(0);
  rank.backend().Forget(7);
  EXPECT_EQ(rank.DriveUntil([&] { return !rank.backend().poll_interval(); }),
            absl::OkStatus());
  WarmUp(job, 9);
  hold->Notify();
}

TEST(NcclFailureTest, APeerThatHasGoneFailsTheOthers) {
  DoubleJob job(3);
  WarmUp(job);
  LaunchAlone(job.rank(0));
  LaunchAlone(job.rank(2));
  job.rank(1).DestroyBackend();
  for (const int rank : {0, 2}) {
    EXPECT_EQ(job.rank(rank).AwaitAll().code(), absl::StatusCode::kAborted);
  }
}

TEST(NcclFailureTest, AFaultOfTheDeviceIsReported) {
  DoubleJob job(2);
  WarmUp(job);
  LaunchAlone(job.rank(0));
  job.gpu(0).Fault();
  EXPECT_THAT(job.rank(0).AwaitAll().message(), HasSubstr("illegal memory"));
}

TEST(NcclFailureTest, ConnectingHasADeadline) {
  for (const auto& [number, words] :
       {std::pair{0, "did not connect"}, std::pair{1, "rank 0 sent no"}}) {
    DoubleJob job(
        2, {.scratch_bytes = 64, .connect_timeout = absl::Milliseconds(20)});
    Rank& rank = job.rank(number);
    rank.Launch({InPlaceSum(rank.Allocate(4), 1)});
    const absl::Status status = rank.AwaitAll();
    EXPECT_EQ(status.code(), absl::StatusCode::kDeadlineExceeded);
    EXPECT_THAT(status.message(), HasSubstr(words));
  }
}

TEST(NcclFailureTest, RefusesAnotherGpuAMalformedIdAndTooMuchMemory) {
  DoubleJob job(2);
  Collective sum = InPlaceSum(nullptr, 0);
  sum.device = {.device = 1};
  DeviceBackend& first = job.rank(0).backend();
  first.Launch({.ranks = {0}, .transfers = {{.collective = sum}}});
  EXPECT_THAT(first.Progress().status().message(), HasSubstr("on GPU 1"));

  DeviceBackend& second = job.rank(1).backend();
  for (const size_t bytes : {size_t{1} << 40, ~size_t{0}}) {
    EXPECT_TRUE(absl::IsResourceExhausted(second.Allocate(bytes).status()));
  }
  second.Receive(0, "no id");
  EXPECT_THAT(second.Progress().status().message(), HasSubstr("malformed"));
}

}  // namespace
}  // namespace halay::nccl
