// Data-parallel AdamW and LAMB for a model that is a sequence of units.

#ifndef HALAY_RUNTIME_TORCH_UNIT_OPTIMIZER_H_
#define HALAY_RUNTIME_TORCH_UNIT_OPTIMIZER_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/session.h"
#include "runtime/torch/adamw.h"
#include "runtime/torch/lamb.h"
#include "runtime/torch/loss_scale.h"
#include "runtime/torch/model_layout.h"

namespace halay {

class RowExchange;
struct UnitContext;
class UnitGradients;
class UnitUpdate;
class UnitValues;

// What an optimizer knows besides the moments. The same on all ranks.
struct OptimizerCounters {
  int64_t updates = 0;      // Steps that were not skipped.
  double loss_scale = 0;    // 0 without `loss_scaling`.
  int64_t clean_steps = 0;  // Since the scale last changed.
  int64_t overflows = 0;    // That count against the scale's hysteresis.
};

// Views of some elements of a flattened parameter, and of their moments.
struct StatePiece {
  int parameter = 0;
  int64_t offset = 0;
  at::Tensor values;
  at::Tensor means;
  at::Tensor mean_squares;
};

// All that a stage-0 optimizer knows. It fits any number of ranks, and its
// tensors outlive the optimizer and its session.
struct Replica {
  std::vector<at::Tensor> values;   // By bucket: [elements]
  std::vector<at::Tensor> moments;  // [2, elements], with contiguous rows.
  OptimizerCounters counters;
};

// What this rank holds during a step, in bytes.
struct OptimizerMemory {
  bool operator==(const OptimizerMemory&) const = default;

  // Where the model runs.
  int64_t parameters = 0;
  int64_t gradients = 0;
  int64_t state = 0;
  int64_t workspace = 0;  // In which split buckets are whole by turns.
  // On the host.
  int64_t offloaded = 0;
};

struct UnitOptimizerOptions {
  // 0: gradients are all-reduced, and every rank updates everything.
  // 1: they are reduce-scattered, each rank updates and keeps state for its own
  //    slice, and the values are all-gathered.
  // 2: a rank also keeps only its slice of the gradients.
  // 3: and of the values, which are whole only while a unit needs them.
  int stage = 1;
  AdamWOptions adamw;  // LAMB has the same settings.
  bool lamb = false;
  // Of the summed gradient. 0 turns clipping off.
  double max_gradient_norm = 0;
  // Clips each rank's own gradient instead, and averages those over the ranks.
  // They then leave only in Step, since the norm needs all of backward. For
  // stages 0 and 1.
  bool clip_locally = false;
  // For fp16. Without it the scale is always 1.
  std::optional<LossScaling> loss_scaling;
  // Of the gradients on the wire.
  Compression compression = Compression::kNone;
  // False saves a copy where SetValues follows; the parameters then need no
  // memory of their own. At stage 3, true makes construction a collective.
  bool keep_values = true;
  std::optional<TrustLimits> trust_limits;  // For LAMB.
  // From stage 1 on: the update and its state move to the host.
  bool offload_optimizer = false;
  // At stage 3, with the optimizer: so does the rank's slice of the values.
  bool offload_parameters = false;
  // False keeps nothing but the values, to evaluate with.
  bool trains = true;
  // At stage 0: a Step that throws has changed no value, moment or counter.
  // Each rank then measures whole tensors for LAMB and WeightNorm, and the host
  // waits for a GPU before each update.
  bool atomic_steps = false;
};

// Moves the parameters into one bucket a unit, and makes their grad() views
// into a second one, which leaves as soon as backward has filled it. Gradients
// are summed over ranks, so each rank divides its loss by the global count,
// or under `clip_locally` by its own.
//
// At stage 3 a parameter has memory only from a unit's Enter to its Leave, in
// SetValues, and after Gather. It has none once the optimizer is gone.
//
// All ranks make the same calls. Those that wait throw CollectiveError. On a
// GPU it is the current stream that waits, which must stay the same; the host
// waits only for the other hosts.
//
// Optimizers may share a session if they take turns: their collectives have the
// same names, so one must Synchronize before another is used.
class UnitOptimizer {
 public:
  // What memory() would be on each of so many ranks. Reads only the sizes of
  // the parameters, which may lie on the meta device.
  static OptimizerMemory PlanMemory(const ModelLayout& layout,
                                    const UnitOptimizerOptions& options,
                                    int ranks);

  // With `replica`, which all ranks must have alike, it goes on in that memory
  // and broadcasts nothing.
  UnitOptimizer(Session& session, ModelLayout layout,
                const UnitOptimizerOptions& options,
                const Replica* replica = nullptr);
  UnitOptimizer(UnitOptimizer&&) noexcept;
  ~UnitOptimizer();

  // Between steps. Calls `write` on every rank for each parameter, while that
  // has memory and any values that it had, and keeps what rank 0 leaves there.
  void SetValues(absl::FunctionRef<void(int parameter)> write);

  // Starts a step of so many forward and backward passes. The first step
  // begins by broadcasting rank 0's values, and any state that is not split.
  void BeginStep(int micro_batches);

  // Waits until the unit's values are up to date. Stage 3 sends for the next
  // unit's. Outside a step this is evaluation, and units run in order.
  void EnterForward(int unit);
  void LeaveForward(int unit);

  // After evaluation, in which the ranks may have made different numbers of
  // passes. At stage 3 it serves this rank's values until all have ended.
  void EndEvaluation();

  // Gives the unit's parameters their grad(). One that was undefined when the
  // pass began holds garbage, which its first term must replace. That is so in
  // a step's first pass, and from stage 2 on in every pass.
  void EnterBackward(int unit);

  // Once a pass for each unit that uses the parameter, when that unit has
  // written its term.
  void GradientReady(int parameter);

  // The two Leave calls give memory back, and may be left out below stage 2.
  void LeaveBackward(int unit);

  // Optional, before Step: promises that the next step looks up only these rows
  // of an embedding table, on all ranks together, which all give the same ones.
  // Then only they travel, as values and as gradients, and no result changes.
  // The other rows are out of date until Synchronize, which must come before an
  // evaluation. It has no effect unless UsesForesight.
  void ForeseeRows(int parameter, std::span<const int64_t> rows);
  // True on the host at stages 1 and 2, without compression, for a large table
  // that one unit uses.
  bool UsesForesight(int parameter) const;

  // Optional, before Step: tells the wait for other ranks apart from the
  // update.
  void WaitForGradients();

  // Updates the values and takes the gradients back. `shares`, such as that of
  // the loss, is an fp64 vector on the parameters' device. Returns their sums
  // over the ranks, followed by the norm of the gradient, in one such vector.
  //
  // The norm is the same on all ranks, and is that before clipping and without
  // the loss scale. Under `clip_locally` it is the mean of the ranks' own
  // norms. It is not finite if any rank's gradient is not; then no value,
  // moment or count of updates changes, and the loss scale falls.
  at::Tensor Step(double learning_rate, const at::Tensor& shares);

  // Waits until all values are up to date. Before the first step, that is the
  // broadcast.
  void Synchronize();

  // Between steps. Makes the parameter whole on every rank, until the next
  // Gather, Synchronize, step or pass. Cheapest in the parameters' order.
  void Gather(int parameter);

  // What the loss must be multiplied by: an fp32 scalar on the device, which
  // Step changes in place.
  const at::Tensor& loss_scale() const { return loss_scale_.value(); }

  // The number of steps that were not skipped: an fp64 scalar on the device,
  // which Step changes in place.
  const at::Tensor& updates() const { return updates_; }

  // A collective, between steps. An fp64 scalar on the device.
  at::Tensor WeightNorm();

  // To save between steps. Over all ranks the pieces cover each element once,
  // and they stay as they are until the next Step.
  std::vector<StatePiece> OwnState() const;
  OptimizerCounters counters() const;  // Waits for the device.

  // To restore before the first step, on every rank: the caller fills these
  // pieces' moments. The values come from rank 0, as always. A loss
  // scale is taken over only if both runs have one.
  std::vector<StatePiece> HeldState() const;
  void Restore(const OptimizerCounters& counters);

  // At stage 0, between steps. Views, which later steps change. Waits for the
  // device.
  Replica replica() const;

  int stage() const;
  OptimizerMemory memory() const;

 private:
  void BroadcastOnce();
  void PublishAllRows();
  bool AnyRankEvaluates(bool this_rank) const;
  void ConfirmExchange(const at::Tensor& totals) const;
  at::Tensor ClipAndSendOwnGradient();
  at::Tensor GradientDivisor(const at::Tensor& norm) const;
  AdamWStep NextUpdate(double learning_rate, const at::Tensor& norm);

  std::unique_ptr<UnitContext> context_;
  std::unique_ptr<UnitValues> values_;
  std::unique_ptr<UnitGradients> gradients_;
  std::unique_ptr<UnitUpdate> update_;
  std::unique_ptr<RowExchange> next_rows_;
  bool rows_rehearsed_ = false;
  bool started_ = false;
  bool in_step_ = false;
  at::Tensor updates_;  // Only the device knows.
  LossScale loss_scale_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_UNIT_OPTIMIZER_H_
