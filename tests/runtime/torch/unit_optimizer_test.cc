// The optimizer's protocol and limits. test_unit_optimizer.py and tests/jobs
// judge its numbers by other implementations.

#include "runtime/torch/unit_optimizer.h"

#include <ATen/ops/full.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <limits>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include "runtime/torch/bucket_plan.h"
#include "runtime/torch/error.h"
#include "runtime/torch/sum_of_squares.h"
#include "tests/runtime/thread_job.h"

namespace halay {
namespace {

TEST(BucketPlanTest, ASharedParameterLiesWithItsFirstUnit) {
  const std::vector<int64_t> counts = {5, 40, 16};
  const std::vector<std::vector<int>> units = {{0, 1}, {1}, {0, 2}};
  const std::vector<BucketPlan> plans = PlanBuckets(counts, units, 3);
  ASSERT_EQ(plans.size(), 2);
  EXPECT_EQ(plans[0].size, 96);
  EXPECT_EQ(plans[1].members.size(), 1);

  const std::vector<Segment> first_third = plans[0].Within({0, 32});
  ASSERT_EQ(first_third.size(), 2);
  EXPECT_EQ(first_third[0].slice.count, 5);
  EXPECT_EQ(first_third[1].slice.offset, 16);
  EXPECT_EQ(first_third[1].slice.count, 16);
  EXPECT_TRUE(plans[0].Within({64, 32}).empty());

  const std::vector<Slice> gaps = plans[0].Gaps();
  ASSERT_EQ(gaps.size(), 2);
  EXPECT_EQ(gaps[0].offset, 5);
  EXPECT_EQ(gaps[0].count, 11);
  EXPECT_EQ(gaps[1].offset, 56);
  EXPECT_EQ(gaps[1].count, 40);
}

TEST(BucketPlanTest, RefusesAParameterWithoutAUnit) {
  const std::vector<int64_t> counts = {5, 40};
  const std::vector<std::vector<int>> units = {{0}};
  EXPECT_THROW(PlanBuckets(counts, units, 1), std::invalid_argument);
}

TEST(SumOfSquaresTest, StaysAccurateOverMillionsOfElements) {
  constexpr int64_t kCount = 5'000'003;
  EXPECT_NEAR(
      SumOfSquares({at::full({kCount}, 0.1F)}, at::kCPU).item<double>() /
          kCount,
      0.01, 1e-7);
}

class UnitOptimizerTest : public testing::Test {
 protected:
  void Backward(int unit, float gradient) {
    optimizer_.EnterBackward(unit);
    weight_.grad().fill_(gradient);
    optimizer_.GradientReady(0);
  }

  // Returns the norm of the gradient.
  double Step() {
    return optimizer_.Step(0.5, at::full({0}, 0, at::kDouble)).item<double>();
  }

  std::unique_ptr<Session> session_ = ValueOrThrow(Session::Start({}));
  at::Tensor weight_ = at::full({2, 2}, 3.0F);
  // Two units share the one parameter.
  UnitOptimizer optimizer_{*session_, {{{"weight", weight_}}, {{0}, {0}}}, {}};
};

TEST_F(UnitOptimizerTest, KeepsTheValuesAndLeasesTheGradientsForAStep) {
  const void* first_lease = nullptr;
  for (int step = 1; step <= 2; ++step) {
    optimizer_.BeginStep(1);
    EXPECT_FALSE(weight_.grad().defined());
    Backward(1, 0);
    Backward(0, 2);
    if (step == 1) first_lease = weight_.grad().data_ptr();
    EXPECT_EQ(weight_.grad().data_ptr(), first_lease);
    EXPECT_DOUBLE_EQ(Step(), 4);
    optimizer_.Synchronize();
    // With a steady gradient, Adam moves by the learning rate.
    EXPECT_NEAR(weight_[1][1].item<float>(), 3 - (0.5 * step), 1e-5);
  }
}

TEST_F(UnitOptimizerTest, CountsTheTermsOfASharedParameter) {
  optimizer_.BeginStep(2);
  for (const int unit : {1, 0, 1}) Backward(unit, 1);
  EXPECT_THROW(Step(), c10::Error);
  Backward(0, 1);
  EXPECT_THROW(optimizer_.GradientReady(0), c10::Error);
  EXPECT_DOUBLE_EQ(Step(), 2);
}

TEST_F(UnitOptimizerTest, AGradientThatIsNotFiniteChangesNothing) {
  optimizer_.BeginStep(1);
  Backward(1, 0);
  Backward(0, std::numeric_limits<float>::infinity());
  EXPECT_FALSE(std::isfinite(Step()));
  EXPECT_TRUE(weight_.eq(3).all().item<bool>());

  // Nor does it count as a step: the next moves as far as a first one.
  optimizer_.BeginStep(1);
  Backward(1, 0);
  Backward(0, 2);
  Step();
  optimizer_.Synchronize();
  EXPECT_NEAR(weight_[0][0].item<float>(), 2.5, 1e-5);
}

TEST(UnitOptimizerGapsTest, AreClearedForEveryStep) {
  const std::unique_ptr<Session> session = ValueOrThrow(Session::Start({}));
  const at::Tensor weight = at::full({5}, 1.0F);
  UnitOptimizer optimizer(*session, {{{"weight", weight}}, {{0}}}, {});
  for (int step = 0; step < 2; ++step) {
    optimizer.BeginStep(1);
    optimizer.EnterBackward(0);
    const auto bucket = [&] { return weight.grad().as_strided({16}, {1}); };
    EXPECT_TRUE(bucket().slice(0, 5).eq(0).all().item<bool>());
    bucket().fill_(7);
    optimizer.GradientReady(0);
    optimizer.Step(0.5, at::full({0}, 0, at::kDouble));
  }
}

// A model of one parameter, all of whose elements are alike.
struct Uniform {
  Uniform(Session& session, int64_t count, const UnitOptimizerOptions& options,
          float value = 1)
      : weight(at::full({count}, value)),
        optimizer(session, {{{"weight", weight}}, {{0}}}, options) {}

  // `gradient` is with the loss scale. Returns the norm.
  double Step(float gradient, int64_t shares = 0) {
    optimizer.BeginStep(1);
    optimizer.EnterBackward(0);
    weight.grad().fill_(gradient);
    optimizer.GradientReady(0);
    return optimizer.Step(0.5, at::full({shares}, 0, at::kDouble))[-1]
        .item<double>();
  }

  double scale() const { return optimizer.loss_scale().item<double>(); }

  at::Tensor weight;
  UnitOptimizer optimizer;
};

class LossScaleTest : public testing::Test {
 protected:
  Uniform Scaled(LossScaling scaling, int64_t count = 4) const {
    return {*session_, count, {.lamb = true, .loss_scaling = scaling}};
  }

  std::unique_ptr<Session> session_ = ValueOrThrow(Session::Start({}));
};

TEST_F(LossScaleTest, StaysBetweenOneAndTheLargestFloat) {
  EXPECT_EQ(Scaled({.initial = 0.5}).scale(), 1);
  Uniform low = Scaled({.initial = 2});
  for (int step = 0; step < 3; ++step) low.Step(NAN);
  EXPECT_EQ(low.scale(), 1);
  EXPECT_EQ(low.optimizer.counters().updates, 0);

  Uniform high = Scaled({.initial = 0x1p126, .window = 1});
  for (int step = 0; step < 3; ++step) high.Step(0);
  EXPECT_EQ(high.scale(), 0x1p127);
}

TEST_F(LossScaleTest, ALargeFiniteGradientIsNoOverflow) {
  // A million products of fp16's largest number with itself.
  constexpr float kLarge = 65504.0F * 65504.0F * 1e6F;
  Uniform model = Scaled({}, 1'000'000);
  EXPECT_NEAR(model.Step(kLarge) / (1e3 * kLarge / 0x1p15), 1, 1e-5);
  EXPECT_EQ(model.scale(), 0x1p15);
}

TEST_F(LossScaleTest, StillDoublesAfterItsWindowWasShortened) {
  Uniform model = Scaled({.window = 5});
  model.optimizer.Restore({.updates = 9, .loss_scale = 8, .clean_steps = 9});
  model.Step(1);
  EXPECT_EQ(model.scale(), 16);
}

TEST_F(LossScaleTest, IsNotRestoredIntoARunWithoutOne) {
  Uniform model(*session_, 4, {});
  model.optimizer.Restore({.updates = 9, .loss_scale = 8, .clean_steps = 9});
  EXPECT_DOUBLE_EQ(model.Step(1), 2);
  EXPECT_EQ(model.scale(), 1);
}

TEST_F(LossScaleTest, BeginsAfreshAfterARunWithoutOne) {
  Uniform unscaled(*session_, 4, {});
  unscaled.Step(1);
  Uniform model = Scaled({});
  model.optimizer.Restore(unscaled.optimizer.counters());
  EXPECT_EQ(model.optimizer.counters().updates, 1);
  EXPECT_EQ(model.scale(), 0x1p15);
}

TEST(UnitOptimizerPartsTest, MustBeEqual) {
  const std::unique_ptr<Session> session = ValueOrThrow(Session::Start({}));
  const ModelLayout layout = {
      {{.name = "weight", .value = at::full({5}, 1.0F), .parts = 3}}, {{0}}};
  EXPECT_THROW(UnitOptimizer(*session, layout, {}), c10::Error);
}

TEST(UnitOptimizerRanksTest, SynchronizeBeginsWithTheBroadcast) {
  ThreadJob(2).Run([](Session& session) {
    Uniform model(session, 100, {}, session.rank() == 0 ? 3 : NAN);
    model.optimizer.Synchronize();
    EXPECT_TRUE(model.weight.eq(3).all().item<bool>());
    EXPECT_DOUBLE_EQ(model.optimizer.WeightNorm().item<double>(), 30);
  });
}

// Parameters of very different sizes, some shared and some only looked up.
ModelLayout RandomLayout(std::mt19937& random) {
  ModelLayout layout;
  for (auto units = 1 + (random() % 7); units > 0; --units) {
    std::vector<int>& used = layout.units.emplace_back();
    std::vector<int>& unread = layout.unread_in_backward.emplace_back();
    if (!layout.parameters.empty() && random() % 2 == 0) {
      used.push_back(static_cast<int>(random() % layout.parameters.size()));
    }
    for (auto fresh = random() % 3 + (used.empty() ? 1 : 0); fresh > 0;
         --fresh) {
      used.push_back(static_cast<int>(layout.parameters.size()));
      if (random() % 4 == 0) unread.push_back(used.back());
      const auto count =
          static_cast<int64_t>(1 + random() % (8U << random() % 9));
      layout.parameters.push_back(
          {std::to_string(used.back()), at::full({count}, 1.0F)});
    }
  }
  return layout;
}

void RunPass(UnitOptimizer& optimizer, const ModelLayout& layout) {
  const int units = static_cast<int>(layout.units.size());
  for (int unit = 0; unit < units; ++unit) {
    optimizer.EnterForward(unit);
    for (const int i : layout.units[unit]) {
      ASSERT_NE(layout.parameters[i].value.storage().data(), nullptr);
    }
    optimizer.LeaveForward(unit);
  }
  for (int unit = units - 1; unit >= 0; --unit) {
    optimizer.EnterBackward(unit);
    for (const int i : layout.units[unit]) {
      layout.parameters[i].value.grad().fill_(1);
      optimizer.GradientReady(i);
    }
    optimizer.LeaveBackward(unit);
  }
}

TEST(UnitOptimizerRanksTest, TakesTheMemoryThatItPlans) {
  ThreadJob(2).Run([](Session& session) {
    for (unsigned seed = 0; seed < 120; ++seed) {
      std::mt19937 random(seed);
      const ModelLayout layout = RandomLayout(random);
      const int stage = std::min(static_cast<int>(seed % 5), 3);
      const auto offload = stage == 0 ? 0 : random() % 3;
      const UnitOptimizerOptions options = {
          .stage = stage,
          .offload_optimizer = offload > 0,
          .offload_parameters = offload == 2 && stage == 3};
      const OptimizerMemory planned =
          UnitOptimizer::PlanMemory(layout, options, session.size());
      UnitOptimizer optimizer(session, layout, options);
      optimizer.BeginStep(2);
      RunPass(optimizer, layout);
      RunPass(optimizer, layout);
      optimizer.Step(0.5, at::full({0}, 0, at::kDouble));
      for (int i = 0; i < std::ssize(layout.parameters); ++i) {
        optimizer.Gather(i);
        EXPECT_LT(layout.parameters[i].value.sub(0.5).abs().max().item<float>(),
                  1e-6);
      }
      optimizer.Synchronize();
      EXPECT_EQ(optimizer.memory(), planned) << "seed " << seed;
    }
  });
}

TEST(UnitOptimizerOptionsTest, ThatContradictEachOtherAreRefused) {
  const std::unique_ptr<Session> session = ValueOrThrow(Session::Start({}));
  for (const UnitOptimizerOptions& options : std::vector<UnitOptimizerOptions>{
           {.stage = 4},
           {.stage = 1, .atomic_steps = true},
           {.stage = 2, .clip_locally = true},
           {.stage = 0, .offload_optimizer = true},
           {.stage = 3, .offload_parameters = true}}) {
    EXPECT_THROW(Uniform(*session, 4, options), c10::Error);
  }
}

TEST(AtomicStepsTest, AReplicaGoesOnAmongOtherRanksFromTheLastWholeStep) {
  const UnitOptimizerOptions options = {.stage = 0,
                                        .lamb = true,
                                        .loss_scaling = LossScaling(),
                                        .atomic_steps = true};
  // The ranks' gradients add up to `sum`.
  const auto step = [](UnitOptimizer& optimizer, const at::Tensor& weight,
                       const Session& session, float sum) {
    optimizer.BeginStep(1);
    optimizer.EnterBackward(0);
    weight.grad().fill_(session.rank() == 0 ? sum : 0)[7].neg_();
    optimizer.GradientReady(0);
    optimizer.Step(0.1, at::full({0}, 0, at::kDouble));
  };
  Replica replica;
  ThreadJob(3).ForRanks([&](const SessionOptions& place) {
    const std::unique_ptr<Session> session =
        ValueOrThrow(Session::Start(place));
    Uniform model(*session, 100, options);
    step(model.optimizer, model.weight, *session, 3);
    // Its peers leave without a word once they have passed this.
    session->Run({.kind = CollectiveKind::kBarrier}).IgnoreError();
    if (place.rank != 0) return;
    EXPECT_THROW(step(model.optimizer, model.weight, *session, 1000),
                 CollectiveError);
    replica = model.optimizer.replica();
  });

  const std::unique_ptr<Session> alone = ValueOrThrow(Session::Start({}));
  const at::Tensor weight = at::full({100}, 0.0F);
  UnitOptimizer survivor(*alone, {{{"weight", weight}}, {{0}}}, options,
                         &replica);
  step(survivor, weight, *alone, -5);
  Uniform unbroken(*alone, 100, options);
  for (const float sum : {3.0F, -5.0F})
    step(unbroken.optimizer, unbroken.weight, *alone, sum);
  EXPECT_TRUE(weight.equal(unbroken.weight));
  EXPECT_EQ(survivor.counters().updates, 2);
  EXPECT_EQ(survivor.counters().clean_steps, 2);
}

// What the arenas of all ranks in this process occupy.
int64_t SharedBytes() {
  int64_t bytes = 0;
  for (const auto& file :
       std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    struct stat status = {};
    if (std::filesystem::read_symlink(file, closed)
            .string()
            .starts_with("/memfd:") &&
        stat(file.path().c_str(), &status) == 0) {
      bytes += status.st_blocks * 512;
    }
  }
  return bytes;
}

TEST(UnitOptimizerRanksTest, ASecondOneComesAndGoesBetweenTwoSteps) {
  ThreadJob(2).Run([](Session& session) {
    const auto shared_bytes = [&] {
      const Collective barrier = {.kind = CollectiveKind::kBarrier};
      ThrowIfError(session.Run(barrier));
      const int64_t bytes = SharedBytes();
      ThrowIfError(session.Run(barrier));
      return bytes;
    };
    constexpr int64_t kCount = 1'000'000;
    Uniform first(session, 100, {.lamb = true});
    for (int step = 1; step <= 3; ++step) {
      first.Step(1, /*shares=*/3);
      first.optimizer.Synchronize();
      const int64_t before = shared_bytes();
      {
        Uniform second(session, kCount + step, {}, 3);
        for (int i = 0; i < 2; ++i) second.Step(1, /*shares=*/1);
        second.optimizer.Synchronize();
        EXPECT_NEAR(second.weight[-1].item<float>(), 2, 1e-4);
        EXPECT_GT(shared_bytes(), before + (16 * kCount));
      }
      EXPECT_LT(shared_bytes(), before + (4 * kCount));
      // LAMB moves a tensor by the learning rate times its own length.
      EXPECT_NEAR(first.weight[-1].item<float>(), std::pow(0.5, step), 1e-6);
    }
  });
}

}  // namespace
}  // namespace halay
