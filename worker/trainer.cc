#include "worker/trainer.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "models/input_error.h"
#include "models/kernels/gpu.h"
#include "runtime/torch/error.h"
#include "worker/deepspeed/rules.h"
#include "worker/elastic/attempts.h"
#include "worker/health/overflow_trace.h"
#include "worker/health/replica_check.h"
#include "worker/optimizer_setup.h"
#include "worker/rate_schedule.h"
#include "worker/readback.h"
#include "worker/report/step_display.h"

namespace halay::worker {
namespace {

using Clock = std::chrono::steady_clock;

// These steps fault in memory and negotiate, and so are left out of the speed.
constexpr int64_t kWarmUpSteps = 2;

std::vector<std::vector<int64_t>> GatherExamples(const Job& job,
                                                 std::span<const int64_t> own) {
  std::vector<std::vector<int64_t>> examples;
  for (const std::string& bytes : job.AllGatherBytes(
           "examples",
           {reinterpret_cast<const char*>(own.data()), own.size_bytes()})) {
    std::vector<int64_t>& list =
        examples.emplace_back(bytes.size() / sizeof(int64_t));
    std::ranges::copy(bytes, reinterpret_cast<char*>(list.data()));
  }
  return examples;
}

}  // namespace

// The state of one call of Run. Steps are numbered from 1.
class Trainer::Loop {
 public:
  Loop(Trainer& trainer, Task& task, const Surroundings& around)
      : trainer_(trainer),
        job_(trainer.job_),
        options_(trainer.options_),
        optimizer_(trainer.optimizer_),
        task_(task),
        around_(around),
        epoch_steps_(task.steps_per_epoch()),
        steps_(options_.max_steps.value_or(options_.epochs * epoch_steps_)),
        schedule_(options_, steps_),
        updates_(optimizer_.updates()),
        display_(job_, options_.deepspeed.get(),
                 {.steps_done = around.steps_done,
                  .steps = steps_,
                  .has_epochs = epoch_steps_ > 0,
                  .has_log = around.reporter != nullptr}),
        replicas_(job_, trainer.model_),
        elastic_(around.kept != nullptr && job_.session().elastic()),
        summary_{.steps = steps_} {}

  RunSummary Run();

 private:
  struct StartedStep {
    int64_t number = 0;
    double rate = 0;
    std::vector<std::string> names;
    at::Tensor own_shares;
    int64_t own_samples = 0;
    int64_t own_tokens = 0;
    std::vector<std::vector<int64_t>> examples;
    // The named metrics; the ranks that were asked to stop, and in an elastic
    // job to regroup; the gradient's norm; the loss scale; and for a logged
    // step the weights' norm.
    Readback totals;
  };

  bool IsDue(int64_t frequency, int64_t number) const {
    return frequency > 0 && (number % frequency == 0 || number == steps_);
  }
  bool Evaluates(int64_t number) const {
    return IsDue(options_.validation_frequency.value_or(epoch_steps_), number);
  }
  bool Scores(int64_t number) const {
    return IsDue(options_.squad_frequency, number);
  }
  bool Saves(int64_t number) const {
    return around_.checkpoints != nullptr &&
           (stopping_ || IsDue(options_.checkpoint_frequency, number));
  }
  // The first has the collective negotiated while the coordinator is known to
  // be there. No checkpoint is to hold weights that have drifted.
  bool ComparesReplicas(int64_t number) const {
    const int64_t frequency = options_.replica_check_frequency;
    return frequency > 0 && job_.size() > 1 && options_.zero_stage < 3 &&
           (number == around_.steps_done + 1 || IsDue(frequency, number) ||
            IsDue(options_.checkpoint_frequency, number));
  }
  // Whether something needs this step's weights, so the next may not start.
  bool Pauses(int64_t number) const {
    return stopping_ || number == steps_ || Evaluates(number) ||
           Scores(number) || Saves(number) || ComparesReplicas(number);
  }
  bool IsTimed(int64_t number) const {
    return number - around_.steps_done > kWarmUpSteps;
  }

  // Not of one step: a GPU's is read late, so time shifts between neighbours.
  const StepTotals& speed() const { return timed_.samples > 0 ? timed_ : all_; }

  void Announce();
  double RateOf(int64_t number) const;
  void Report(int64_t number);
  MetricShares RunPasses(int64_t number, models::UnitObserver& observer);
  void Foresee(int64_t number);
  StartedStep Start(int64_t number);
  // Throws unless skipping the step may help.
  void JudgeOverflow(const StartedStep& step, double loss, double scale);
  // Waits for the step, and returns its metrics over all ranks.
  Metrics Read(const StartedStep& step);
  // Returns nothing if `measure` is interrupted.
  Metrics Measure(absl::FunctionRef<Metrics()> measure);
  void Evaluate(StepReport& report);
  void Score(StepReport& report);
  void Save(int64_t number);
  // Waits for it, and returns its folder.
  std::string SaveNow(int64_t number);
  void Count(const StartedStep& step, const StepReport& report);
  // Whatever of the evaluations and the log `report` still lacks.
  void Conclude(StepReport& report);
  void Finish(const StartedStep& step, bool pauses);
  void CatchUp();
  void WaitForRanks();
  [[noreturn]] void Stop(int64_t number);
  [[noreturn]] void LeaveGroup(int64_t number);
  void Summarize();

  Trainer& trainer_;
  const Job& job_;
  const TrainingOptions& options_;
  UnitOptimizer& optimizer_;
  Task& task_;
  const Surroundings& around_;
  int64_t epoch_steps_;
  int64_t steps_;
  RateSchedule schedule_;
  Readback updates_;  // Kept current only if the schedule counts them.
  StepDisplay display_;
  ReplicaCheck replicas_;
  const bool elastic_;
  RunSummary summary_;
  // A step's time runs from the end of the step or pause before it.
  Clock::time_point mark_ = Clock::now();
  StepTotals all_;
  StepTotals timed_;
  int64_t saved_step_ = 0;
  bool stopping_ = false;    // All ranks learn it from the same step.
  bool regrouping_ = false;  // Likewise.
  double computing_seconds_ = 0;
  int64_t device_bytes_ = 0;
};

void Trainer::Loop::Announce() {
  if (around_.steps_done > steps_) {
    throw models::InputError(absl::StrCat(
        "the checkpoint is from step ", around_.steps_done,
        ", and this run ends at step ", steps_,
        "; raise --max_steps or --total_steps, or start a new run"));
  }
  job_.Say(absl::StrCat(around_.activity, ": steps ", steps_, ", ranks ",
                        job_.size(), ", global batch ",
                        options_.GlobalBatch(job_.size())));
  if (!schedule_.reaches_peak()) {
    job_.Say("the run ends within its warm-up; see --warmup_steps");
  }
  display_.Begin(around_.activity);
}

// Waits only for the step before, so a GPU still has this one's passes to run.
double Trainer::Loop::RateOf(int64_t number) const {
  return schedule_.RateAt(
      schedule_.counts_updates()
          ? static_cast<int64_t>(updates_.Wait<double>().front())
          : number - 1);
}

void Trainer::Loop::Report(int64_t number) {
  if (around_.kept == nullptr) return;
  // Asking the driver is too slow for every step.
  constexpr int64_t kMemoryPeriod = 64;
  if (job_.device().is_gpu() &&
      (number - around_.steps_done) % kMemoryPeriod == kWarmUpSteps) {
    device_bytes_ = models::MemoryOfGpu(job_.device().get()).used;
  }
  job_.session().Report({.step = number,
                         .samples = around_.kept->own_samples,
                         .device_bytes = device_bytes_});
}

MetricShares Trainer::Loop::RunPasses(int64_t number,
                                      models::UnitObserver& observer) {
  trainer_.ledger_.Enter(Phase::kWaiting);
  trainer_.model_.ForgetGradients();
  optimizer_.BeginStep(options_.micro_batches);
  trainer_.ledger_.Enter(Phase::kInput);
  return task_.RunStep({.index = number - 1,
                        .observer = observer,
                        .loss_scale = optimizer_.loss_scale(),
                        .micro_batches = options_.micro_batches});
}

void Trainer::Loop::Foresee(int64_t number) {
  constexpr int kWordTable = 0;  // Every model's first parameter.
  if (number > steps_ || !optimizer_.UsesForesight(kWordTable)) return;
  if (const auto words = task_.WordsOf(number - 1)) {
    optimizer_.ForeseeRows(kWordTable, *words);
  }
}

Trainer::Loop::StartedStep Trainer::Loop::Start(int64_t number) {
  Report(number);
  const at::Tensor scale = optimizer_.loss_scale().to(at::kDouble).view({1});
  MetricShares shares = RunPasses(number, trainer_);
  if (around_.checkpoints != nullptr) {
    trainer_.ledger_.Enter(Phase::kCheckpoint);
    around_.checkpoints->BeforeUpdate();
  }

  trainer_.ledger_.Enter(Phase::kWaiting);
  // Before the update, so that whoever has taken the step knows them.
  std::vector<std::vector<int64_t>> examples;
  if (options_.logs_examples) examples = GatherExamples(job_, shares.examples);
  Foresee(number + 1);
  optimizer_.WaitForGradients();
  trainer_.ledger_.Enter(Phase::kOptimizer);
  const ScopedSpan span(job_.session().timeline(), Activity::kOptimizer,
                        "update");
  std::vector<at::Tensor> own = {shares.values};
  const auto vote = [&](bool yes) {
    own.push_back(shares.values.new_full({1}, yes ? 1 : 0));
  };
  vote(around_.interruption.came());
  if (elastic_) vote(job_.session().regroup_wanted());
  const double rate = RateOf(number);
  std::vector<at::Tensor> totals = {optimizer_.Step(rate, at::cat(own)), scale};
  if (schedule_.counts_updates()) updates_ = Readback(optimizer_.updates());
  if (IsDue(options_.log_frequency, number)) {
    totals.push_back(optimizer_.WeightNorm().view({1}));
  }
  trainer_.ledger_.Enter(Phase::kInput);
  return {.number = number,
          .rate = rate,
          .names = std::move(shares.names),
          .own_shares = shares.values,
          .own_samples = std::ssize(shares.examples),
          .own_tokens = shares.tokens,
          .examples = std::move(examples),
          .totals = Readback(at::cat(totals))};
}

void Trainer::Loop::JudgeOverflow(const StartedStep& step, double loss,
                                  double scale) {
  const int64_t number = step.number;
  const Device& device = job_.device();
  const DeepSpeedRules* rules = options_.deepspeed.get();
  const std::optional<LossScaling> scaling = ScalingOf(device, options_);
  const bool adapts = scaling && !scaling->fixed;
  if (adapts && scale > scaling->minimum) return;
  // DeepSpeed skips these too, and the next batch may well be sound.
  const bool tolerated = scaling
                             ? scaling->fixed
                             : rules != nullptr && device.computes_in_half() &&
                                   rules->skips_bf16_overflows;
  if (tolerated && std::isfinite(loss)) return;
  std::string advice = number == 1 ? "the model's weights are not sound"
                                   : "try a lower --learning_rate";
  if (adapts && scaling->minimum > 1 && std::isfinite(loss)) {
    advice = absl::StrCat("the loss scale is ", scale,
                          ", and fp16.min_loss_scale keeps it from falling");
  }
  const std::string origin = TraceOverflow(
      job_, trainer_.model_, trainer_, step.own_shares,
      [&](models::UnitObserver& observer) { RunPasses(number, observer); });
  throw std::runtime_error(absl::StrCat("the gradient is not finite at step ",
                                        number, ", with a loss of ", loss, "; ",
                                        advice, origin));
}

Metrics Trainer::Loop::Read(const StartedStep& step) {
  const std::span<const double> totals = step.totals.Wait<double>();
  // A GPU also gets here when a peer's failure has aborted the step's
  // collectives. Then the totals mean nothing, and this throws the cause.
  if (job_.device().is_gpu() && job_.size() > 1 && !options_.atomic_steps) {
    job_.Barrier("end of step");
  }

  Metrics metrics;
  auto next = totals.begin();
  for (const std::string& name : step.names) metrics.push_back({name, *next++});
  if (*next++ > 0) stopping_ = true;
  if (elastic_ && *next++ > 0) regrouping_ = true;
  const double norm = *next++;
  const double scale = *next++;
  if (!std::isfinite(norm)) {
    JudgeOverflow(step, ValueOf(metrics, "loss"), scale);
  }
  metrics.push_back({"learning_rate", step.rate});
  metrics.push_back(std::isfinite(norm) ? Metric{"grad_norm", norm}
                                        : Metric{"skipped", 1});
  metrics.push_back({"loss_scale", scale});
  if (next != totals.end()) metrics.push_back({"weight_norm", *next});
  if (epoch_steps_ > 0) {
    metrics.push_back({"epoch", static_cast<double>(step.number) /
                                    static_cast<double>(epoch_steps_)});
  }
  const Clock::time_point start = std::exchange(mark_, Clock::now());
  metrics.push_back(
      {"seconds", std::chrono::duration<double>(mark_ - start).count()});
  return metrics;
}

Metrics Trainer::Loop::Measure(absl::FunctionRef<Metrics()> measure) {
  trainer_.ledger_.Enter(Phase::kEvaluation);
  try {
    return measure();
  } catch (const Stopped&) {
    stopping_ = true;
  } catch (const CollectiveError& error) {
    // Slurm's SIGTERM ends the coordinator too, and a first evaluation needs
    // it.
    if (error.code() != absl::StatusCode::kUnavailable ||
        !around_.interruption.came()) {
      throw;
    }
    stopping_ = true;
  }
  return {};
}

void Trainer::Loop::Evaluate(StepReport& report) {
  report.eval = Measure([&] {
    return task_.Evaluate(
        {job_, around_.eval_batch_size, &optimizer_, around_.interruption});
  });
  if (report.eval.empty()) return;
  summary_.eval = report.eval;
  const std::string when =
      epoch_steps_ > 0
          ? absl::StrFormat("epoch %.4g", static_cast<double>(report.step) /
                                              static_cast<double>(epoch_steps_))
          : absl::StrCat("validation at step ", report.step);
  job_.Say(absl::StrCat(when, ": ", Describe(report.eval)));
}

void Trainer::Loop::Score(StepReport& report) {
  report.squad = Measure([&] {
    return task_.ScoreOnSquad({.optimizer = optimizer_,
                               .meter = trainer_.meter_,
                               .training = options_,
                               .eval_batch_size = around_.eval_batch_size,
                               .interruption = around_.interruption});
  });
  if (report.squad.empty()) return;
  summary_.squad = report.squad;
  job_.Say(absl::StrCat("SQuAD at step ", report.step, ": ",
                        Describe(report.squad)));
}

void Trainer::Loop::Save(int64_t number) {
  if (std::exchange(saved_step_, number) == number) return;
  trainer_.ledger_.Enter(Phase::kCheckpoint);
  around_.checkpoints->Begin(number, task_.DataPosition());
}

std::string Trainer::Loop::SaveNow(int64_t number) {
  optimizer_.Synchronize();
  Save(number);
  return around_.checkpoints->Finish().string();
}

void Trainer::Loop::Count(const StartedStep& step, const StepReport& report) {
  all_.Add(report.train);
  if (around_.kept != nullptr) around_.kept->own_samples += step.own_samples;
  const PhaseSeconds& booked = trainer_.ledger_.booked();
  const double before = std::exchange(
      computing_seconds_, booked[static_cast<size_t>(Phase::kForward)] +
                              booked[static_cast<size_t>(Phase::kBackward)]);
  if (!IsTimed(step.number)) return;
  timed_.Add(report.train);
  const int64_t first = around_.steps_done + kWarmUpSteps + 1;
  Lap& lap = trainer_.pace_[(step.number - first) * std::ssize(trainer_.pace_) /
                            (steps_ + 1 - first)];
  lap.seconds += computing_seconds_ - before;
  lap.tokens += step.own_tokens;
}

void Trainer::Loop::Conclude(StepReport& report) {
  const int64_t number = report.step;
  if (Evaluates(number) && report.eval.empty() && !stopping_) Evaluate(report);
  if (Scores(number) && report.squad.empty() && !stopping_) {
    // First, since this takes long. An elastic job that went back to that
    // checkpoint would never log the step.
    if (Saves(number) && !elastic_) Save(number);
    Score(report);
  }
  // Before the checkpoint, so that a resumed run's log has no gap.
  if (around_.reporter == nullptr) return;
  if (elastic_ && std::exchange(around_.kept->logged_step, number) == number)
    return;
  around_.reporter->LogStep(report);
}

void Trainer::Loop::Finish(const StartedStep& step, bool pauses) {
  const int64_t number = step.number;
  if (pauses) {
    trainer_.ledger_.Enter(Phase::kWaiting);
    optimizer_.Synchronize();
  }
  StepReport own = {.step = number,
                    .train = Read(step),
                    .logged = IsDue(options_.log_frequency, number),
                    .examples = step.examples};
  // No collective may come between an atomic step's update and this.
  StepReport& report =
      options_.atomic_steps ? around_.kept->Commit(own, optimizer_) : own;
  Count(step, report);
  display_.Show(report, trainer_.ledger_.booked(),
                speed().samples_per_second());
  if (ComparesReplicas(number)) replicas_.Run(number);
  Conclude(report);
  if (options_.atomic_steps) around_.kept->RefreshDataPlace(job_, task_);
  if (!pauses) return;
  mark_ = Clock::now();
  if (Saves(number)) Save(number);
}

// The last group may have broken up at any point after its last update.
void Trainer::Loop::CatchUp() {
  StepReport& report = around_.kept->progress.last;
  const int64_t number = report.step;
  // The results want more of the last evaluation than its metrics.
  if (number == steps_) report.eval.clear();
  summary_.squad = report.squad;
  if (ComparesReplicas(number)) replicas_.Run(number);
  Conclude(report);
  // This also stands in for an earlier one that was still being written.
  const int64_t frequency = options_.checkpoint_frequency;
  if (frequency > 0 &&
      around_.kept->saved_step <
          (number == steps_ ? number : number - (number % frequency))) {
    Save(number);
  }
  if (stopping_) Stop(number);
  mark_ = Clock::now();
}

void Trainer::Loop::WaitForRanks() {
  const int64_t number = around_.steps_done;
  const bool saves = around_.kept->saved_step < number;
  job_.Say(absl::StrCat("too few ranks (", job_.size(), "): ",
                        saves ? "saved " + SaveNow(number) + ", and " : "",
                        "waiting for more after step ", number));
  if (AwaitRegrouping(job_, around_.interruption)) throw RegroupingWanted();
  Stop(number);
}

void Trainer::Loop::Stop(int64_t number) {
  std::string message = absl::StrCat("stopped by SIGTERM after step ", number);
  if (around_.checkpoints != nullptr && number > 0) {
    absl::StrAppend(&message, "; --resume goes on from ", SaveNow(number));
  }
  throw Stopped(message);
}

void Trainer::Loop::LeaveGroup(int64_t number) {
  // Split state reaches the next group only through the disk.
  if (!options_.atomic_steps) SaveNow(number);
  around_.checkpoints->Finish();
  throw RegroupingWanted();
}

void Trainer::Loop::Summarize() {
  summary_.samples_per_second = speed().samples_per_second();
  summary_.train = {{"loss", all_.mean_loss()},
                    {"steps", static_cast<double>(steps_)},
                    {"samples", all_.samples},
                    {"seconds", all_.seconds},
                    {"samples_per_second", summary_.samples_per_second}};
  if (epoch_steps_ == 0) return;
  summary_.train.insert(summary_.train.begin() + 1,
                        {"epochs", static_cast<double>(steps_) /
                                       static_cast<double>(epoch_steps_)});
}

RunSummary Trainer::Loop::Run() {
  Announce();
  if (elastic_ && around_.kept->replica) {
    CatchUp();
  } else if (around_.steps_done == steps_) {
    optimizer_.Synchronize();
    StepReport report = {.step = steps_};
    if (Evaluates(steps_)) Evaluate(report);
    if (Scores(steps_) && !stopping_) Score(report);
    if (stopping_) throw Stopped("stopped by SIGTERM during an evaluation");
    return summary_;
  }
  if (elastic_ && job_.session().below_minimum() &&
      around_.steps_done < steps_) {
    WaitForRanks();
  }

  std::optional<StartedStep> unread;
  for (int64_t number = around_.steps_done + 1; number <= steps_; ++number) {
    StartedStep step = Start(number);
    if (unread) Finish(*std::exchange(unread, std::nullopt), /*pauses=*/false);
    // Timed work must not start before the timing does.
    if (job_.device().is_gpu() && !elastic_ && !Pauses(number) &&
        IsTimed(number)) {
      unread = std::move(step);
      continue;
    }
    Finish(step, Pauses(number));
    if (stopping_) Stop(number);
    if (regrouping_ && number < steps_) LeaveGroup(number);
  }
  if (Saves(steps_)) around_.checkpoints->Finish();
  if (around_.steps_done < steps_) Summarize();
  return summary_;
}

Trainer::Trainer(const Job& job, const TrainingOptions& options,
                 models::Model& model, const std::vector<int>& idle_parameters,
                 const Replica* replica)
    : job_(job),
      options_(options),
      model_(model),
      optimizer_(job.session(), LayoutOf(model, options, idle_parameters),
                 OptimizerOf(job.device(), options), replica),
      meter_(job.device(), optimizer_),
      ledger_(model.device()) {
  model.set_recomputes(options.recomputes);
}

RunSummary Trainer::Run(Task& task, const Surroundings& surroundings) {
  RunSummary summary = Loop(*this, task, surroundings).Run();
  seconds_ = ledger_.Close();
  return summary;
}

void Trainer::EnterForward(int unit) {
  ledger_.Enter(Phase::kWaiting);
  optimizer_.EnterForward(unit);
  ledger_.Enter(Phase::kForward);
  BeginSpan(Activity::kForward, unit);
}

void Trainer::LeaveForward(int unit) {
  span_.reset();
  optimizer_.LeaveForward(unit);
}

// Below stage 2 nothing in backward waits, and a GPU is spared the marks.
void Trainer::EnterBackward(int unit) {
  if (options_.zero_stage >= 2) ledger_.Enter(Phase::kWaiting);
  optimizer_.EnterBackward(unit);
  ledger_.Enter(Phase::kBackward);
  BeginSpan(Activity::kBackward, unit);
}

void Trainer::LeaveBackward(int unit) {
  span_.reset();
  if (options_.zero_stage >= 2) ledger_.Enter(Phase::kWaiting);
  optimizer_.LeaveBackward(unit);
  if (unit == 0) ledger_.Enter(Phase::kInput);
}

void Trainer::BeginSpan(Activity activity, int unit) {
  Timeline* timeline = job_.session().timeline();
  if (timeline == nullptr) return;
  std::string name = absl::StrCat("layer ", unit - 1);
  if (unit == 0) name = "embeddings";
  if (unit + 1 == std::ssize(model_.units())) name = "head";
  span_.emplace(timeline, activity, name);
}

}  // namespace halay::worker
