#include "worker/health/replica_check.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "runtime/torch/error.h"
#include "worker/health/findings.h"
#include "worker/health/host_name.h"

namespace halay::worker {
namespace {

constexpr size_t kSumBytes = sizeof(int32_t);

// The bits of each tensor, added as integers that wrap. That runs at the speed
// of memory on any device, and no change to a single element escapes it.
std::string Checksums(const models::Model& model) {
  std::vector<at::Tensor> sums;
  for (const models::Parameter& parameter : model.parameters()) {
    sums.push_back(parameter.value.view(at::kInt).sum(at::kInt));
  }
  const at::Tensor all = at::stack(sums).cpu();
  return {static_cast<const char*>(all.const_data_ptr()), all.nbytes()};
}

// No rank passes this before all know of the drift. So none takes another's
// exit for a loss to be survived, and goes on with its own weights.
std::vector<std::string> NameRanks(const Job& job) {
  std::vector<std::string> names(job.size());
  try {
    names = GatherFindings(job, " on " + HostName());
  } catch (const CollectiveError& error) {
    job.Log(error.what());  // The drift matters more.
  }
  for (size_t rank = 0; rank < names.size(); ++rank) {
    names[rank] = absl::StrCat("rank ", rank, names[rank]);
  }
  return names;
}

std::string DescribeDrift(const models::Model& model,
                          const std::vector<std::string>& sums,
                          const std::vector<std::string>& names) {
  const std::string& usual = *std::ranges::max_element(
      sums, {},
      [&](const std::string& own) { return std::ranges::count(sums, own); });
  const bool has_majority =
      2 * std::ranges::count(sums, usual) > std::ssize(sums);
  std::vector<std::string> odd;
  for (size_t rank = 0; rank < sums.size(); ++rank) {
    if (sums[rank] != usual) odd.push_back(names[rank]);
  }
  std::vector<std::string> tensors;
  for (const models::Parameter& parameter : model.parameters()) {
    const size_t at = parameter.index * kSumBytes;
    if (std::ranges::any_of(sums, [&](const std::string& own) {
          return own.compare(at, kSumBytes, usual, at, kSumBytes) != 0;
        })) {
      tensors.push_back(parameter.names.front());
    }
  }
  return absl::StrCat(ListBriefly(odd, ", "),
                      odd.size() == 1 ? " differs" : " differ", " from ",
                      has_majority ? "the others" : names[&usual - sums.data()],
                      " in ", ListBriefly(tensors, ", "));
}

}  // namespace

void ReplicaCheck::Run(int64_t step) {
  const std::vector<std::string> sums = GatherFindings(job_, Checksums(model_));
  if (std::ranges::count(sums, sums.front()) == std::ssize(sums)) {
    agreed_step_ = step;
    return;
  }
  throw std::runtime_error(absl::StrCat(
      "the ranks' weights have drifted apart by step ", step, ": ",
      DescribeDrift(model_, sums, NameRanks(job_)),
      agreed_step_ > 0 ? absl::StrCat("; they agreed at step ", agreed_step_)
                       : "",
      ". Check that the ranks have the same flags, and sound hardware"));
}

}  // namespace halay::worker
