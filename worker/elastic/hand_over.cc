#include "worker/elastic/hand_over.h"

#include <ATen/ops/empty.h>
#include <malloc.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "runtime/torch/collectives.h"
#include "runtime/torch/error.h"
#include "worker/elastic/packing.h"

namespace halay::worker {

// Not in the unnamed namespace, where the packers would not find them.
static void ListFields(auto& visit, Setting& setting) {
  visit(setting.name, setting.value);
}

static void ListFields(auto& visit, Metric& metric) {
  visit(metric.name, metric.value);
}

static void ListFields(auto& visit, Progress& progress) {
  auto& [task, name, name_is_made_up, began, settings, hub_tokenizer, job] =
      progress.run;
  auto& [step, train, logged, eval, squad, examples] = progress.last;
  auto& [positions, steps_since] = progress.data;
  visit(task, name, name_is_made_up, began, settings, hub_tokenizer, job);
  visit(step, train, logged, eval, squad, examples);
  visit(positions, steps_since);
}

namespace {

struct Standing {
  int64_t step = 0;  // Of the replica; 0 without one.
  int64_t began = 0;
  int64_t saved_step = 0;
  int64_t regroupings = 0;
  int64_t is_replacement = 0;
};

std::vector<Standing> GatherStandings(const Job& job, const Carryover& kept) {
  Standing own = {.step = kept.replica ? kept.progress.last.step : 0,
                  .began = kept.progress.run.began,
                  .saved_step = kept.saved_step,
                  .regroupings = kept.regroupings,
                  .is_replacement = job.is_replacement() ? 1 : 0};
  Packer packer;
  packer(own);
  std::vector<Standing> standings;
  for (const std::string& bytes :
       job.AllGatherBytes("meeting", packer.bytes())) {
    Unpacker unpack(bytes);
    unpack(standings.emplace_back());
  }
  return standings;
}

// Everything but the tensors.
void ShareProgress(const Job& job, Carryover& kept, Meeting& meeting) {
  Packer packer;
  if (job.rank() == meeting.holder) {
    for (const at::Tensor& values : kept.replica->values) {
      meeting.bucket_sizes.push_back(values.numel());
    }
    packer(kept.progress, meeting.bucket_sizes, kept.replica->counters);
  }
  const std::vector<std::string> all =
      job.AllGatherBytes("meeting", packer.bytes());
  Unpacker unpack(all[meeting.holder]);
  unpack(meeting.progress.emplace(), meeting.bucket_sizes, meeting.counters);
}

Replica EmptyReplica(const Meeting& meeting, c10::Device device) {
  const auto options = at::device(device).dtype(at::kFloat);
  Replica replica = {.counters = meeting.counters};
  for (const int64_t size : meeting.bucket_sizes) {
    replica.values.push_back(at::empty({size}, options));
    replica.moments.push_back(at::empty({2, size}, options));
  }
  return replica;
}

// Through one small block, so that it is negotiated once, and so that ranks
// which hold the replica already need no room for a second.
void Broadcast(const Job& job, const Meeting& meeting, const Replica& replica,
               bool receives) {
  constexpr int64_t kLargestBlock = 1 << 19;
  const int64_t size =
      std::min(kLargestBlock, std::ranges::max(meeting.bucket_sizes));
  const at::Tensor block = at::empty({size}, at::kFloat).zero_();
  Collective broadcast =
      CollectiveOn(CollectiveKind::kBroadcast, "state for a new group", block);
  broadcast.root = meeting.holder;
  for (size_t i = 0; i < replica.values.size(); ++i) {
    for (const at::Tensor& whole :
         {replica.values[i], replica.moments[i][0], replica.moments[i][1]}) {
      for (const at::Tensor& piece : whole.split(size)) {
        const at::Tensor used = block.narrow(0, 0, piece.numel());
        if (job.rank() == meeting.holder) used.copy_(piece);
        ThrowIfError(job.session().Run(broadcast));
        if (receives) piece.copy_(used);
      }
    }
  }
}

}  // namespace

Meeting Meet(const Job& job, Carryover& kept) {
  const std::vector<Standing> standings = GatherStandings(job, kept);
  const auto most = [&](int64_t Standing::* field) {
    return std::ranges::max(standings, {}, field).*field;
  };
  kept.saved_step = most(&Standing::saved_step);
  kept.regroupings = most(&Standing::regroupings);
  Meeting meeting = {.interrupted = kept.regroupings > 0 ||
                                    most(&Standing::is_replacement) > 0};
  if (const int64_t began = most(&Standing::began); began != 0)
    meeting.began = began;
  const int64_t step = most(&Standing::step);
  if (step == 0) return meeting;
  meeting.holder = static_cast<int>(
      std::ranges::find(standings, step, &Standing::step) - standings.begin());
  meeting.all_hold_it =
      std::ranges::count(standings, step, &Standing::step) == job.size();
  ShareProgress(job, kept, meeting);
  return meeting;
}

void HandOver(const Job& job, const Meeting& meeting, Carryover& kept) {
  const bool behind =
      !kept.replica || kept.progress.last.step < meeting.progress->last.step;
  // Not in place: should the holder die now, the step before is the best left.
  Replica replica =
      behind ? EmptyReplica(meeting, job.device().get()) : *kept.replica;
  if (!meeting.all_hold_it) Broadcast(job, meeting, replica, behind);
  kept.replica = std::move(replica);
  if (behind) malloc_trim(0);  // The heap would keep the old state's pages.
  kept.progress = *meeting.progress;
}

}  // namespace halay::worker
