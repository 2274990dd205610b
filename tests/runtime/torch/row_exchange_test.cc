#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/torch/unit_optimizer.h"
#include "tests/runtime/thread_job.h"

namespace halay {
namespace {

// Rows of 37 straddle the ranks' slices and the parcels.
constexpr int64_t kHeight = 30011;
constexpr int64_t kWidth = 37;
constexpr int64_t kElements = kHeight * kWidth;
constexpr int kTable = 1;

// One unit, whose table lies between two other parameters. A row's gradient
// depends on its values, so a rank that read an old row would drift.
class Lookup {
 public:
  Lookup(Session& session, const UnitOptimizerOptions& options)
      : session_(session),
        optimizer_(session,
                   {{{"before", values_[0]},
                     {"table", values_[kTable]},
                     {"after", values_[2]}},
                    {{0, kTable, 2}}},
                   options) {}

  // `rows` and `next` are those of all ranks; `next` may be undefined.
  void Step(const at::Tensor& rows, const at::Tensor& next) {
    const at::Tensor own = rows.chunk(session_.size())[session_.rank()];
    optimizer_.BeginStep(1);
    optimizer_.EnterForward(0);
    const at::Tensor read = table().index_select(0, own).add(values_[2]);
    optimizer_.LeaveForward(0);
    optimizer_.EnterBackward(0);
    values_[0].grad().copy_(values_[0].mul(session_.rank() + 0.3));
    table().mutable_grad().zero_().index_add_(0, own, read.sin());
    values_[2].grad().copy_(read[0]);
    for (int i = 0; i < 3; ++i) optimizer_.GradientReady(i);
    optimizer_.LeaveBackward(0);
    if (next.defined()) {
      optimizer_.ForeseeRows(kTable,
                             std::span(next.const_data_ptr<int64_t>(),
                                       static_cast<size_t>(next.numel())));
    }
    optimizer_.Step(0.1, at::full({0}, 0, at::kDouble));
  }

  bool Equals(const Lookup& other) const {
    return values_[0].equal(other.values_[0]) && table().equal(other.table()) &&
           values_[2].equal(other.values_[2]);
  }

  const at::Tensor& table() const { return values_[kTable]; }
  UnitOptimizer& optimizer() { return optimizer_; }

 private:
  Session& session_;
  std::array<at::Tensor, 3> values_ = {
      at::full({5}, 1.0F),
      at::arange(kElements, at::kFloat).cos().view({kHeight, kWidth}),
      at::full({kWidth}, 0.5F)};
  UnitOptimizer optimizer_;
};

// They fill one parcel or several, or are too many to pack.
at::Tensor RowsOf(int step) {
  constexpr std::array<int64_t, 7> kCounts = {9, 9, 600, 6000, 90000, 9, 600};
  return at::randint(kHeight, {kCounts.at(step)},
                     at::detail::createCPUGenerator(step), at::kLong);
}

void ExpectTheSameBits(Session& session, const UnitOptimizerOptions& options) {
  constexpr int kSteps = 6;
  Lookup whole(session, options);
  for (int step = 0; step < kSteps; ++step) whole.Step(RowsOf(step), {});
  whole.optimizer().Synchronize();

  Lookup by_rows(session, options);
  int64_t negotiations = 0;
  for (int step = 0; step < kSteps; ++step) {
    by_rows.Step(RowsOf(step), RowsOf(step + 1));
    if (step == 0) negotiations = session.stats().coordinator_negotiations;
    if (step == 1) by_rows.optimizer().Synchronize();
  }
  EXPECT_FALSE(by_rows.Equals(whole)) << "the unused rows have travelled";
  EXPECT_THROW(by_rows.optimizer().EnterForward(0), c10::Error);
  by_rows.optimizer().Synchronize();
  EXPECT_TRUE(by_rows.Equals(whole));
  EXPECT_EQ(session.stats().coordinator_negotiations, negotiations);
}

TEST(RowExchangeTest, ChangesNoBitAndNeedsNoLaterNegotiation) {
  for (const int ranks_per_host : {0, 2}) {
    ThreadJob job(3);
    job.adjust = [&](SessionOptions& options) {
      options.ranks_per_host = ranks_per_host;
    };
    job.Run([](Session& session) {
      ExpectTheSameBits(session, {.stage = 1, .adamw = {.weight_decay = 0.1}});
      ExpectTheSameBits(session, {.stage = 2, .lamb = true});
      ExpectTheSameBits(session,
                        {.max_gradient_norm = 1, .clip_locally = true});
    });
  }
}

TEST(RowExchangeTest, OtherReadersOfTheValuesGetEveryRow) {
  ThreadJob(2).Run([](Session& session) {
    Lookup whole(session, {});
    for (const int step : {4, 1}) whole.Step(RowsOf(step), {});
    whole.optimizer().Synchronize();
    for (const bool gathers : {false, true}) {
      Lookup by_rows(session, {});
      for (const int step : {4, 1}) by_rows.Step(RowsOf(step), RowsOf(1));
      if (gathers) {
        by_rows.optimizer().Gather(kTable);
      } else {
        by_rows.optimizer().SetValues([](int /*parameter*/) {});
      }
      EXPECT_TRUE(by_rows.Equals(whole));
    }
  });
}

TEST(RowExchangeTest, RefusesARowThatTheTableLacks) {
  ThreadJob(2).Run([](Session& session) {
    Lookup model(session, {});
    model.Step(RowsOf(0), RowsOf(1));
    EXPECT_THROW(model.Step(RowsOf(1), at::full({1}, kHeight, at::kLong)),
                 c10::Error);
  });
}

}  // namespace
}  // namespace halay
