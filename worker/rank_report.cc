#include "worker/rank_report.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>
#include <climits>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "models/model.h"
#include "runtime/torch/error.h"
#include "runtime/torch/unit_optimizer.h"
#include "worker/health/host_name.h"
#include "worker/job.h"

namespace halay::worker {
namespace {

using Digest = std::array<unsigned char, SHA256_DIGEST_LENGTH>;

struct Record {
  RankUsage usage;
  Digest weights;
  std::array<char, HOST_NAME_MAX + 1> host = {};
};

Digest HashWeights(const models::Model& model, UnitOptimizer& optimizer) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(
      EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool good = context != nullptr &&
              EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1;
  for (const models::Parameter& parameter : model.parameters()) {
    optimizer.Gather(parameter.index);
    good = good &&
           EVP_DigestUpdate(context.get(), parameter.value.cpu().data_ptr(),
                            parameter.value.nbytes()) == 1;
  }
  Digest digest;
  if (!good || EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) != 1) {
    throw std::runtime_error("OpenSSL could not compute a SHA-256");
  }
  return digest;
}

}  // namespace

std::vector<RankReport> GatherRankReports(const Job& job,
                                          const models::Model& model,
                                          UnitOptimizer& optimizer,
                                          const RankUsage& usage) {
  Record own = {usage, HashWeights(model, optimizer)};
  HostName().copy(own.host.data(), HOST_NAME_MAX);
  std::vector<Record> records(job.size());
  ThrowIfError(job.session()
                   .Submit({.kind = CollectiveKind::kAllGather,
                            .name = "rank reports",
                            .type = DataType::kUInt8,
                            .shape = {job.size(), sizeof(Record)},
                            .input = &own,
                            .output = records.data()})
                   .Wait());
  std::vector<RankReport> reports;
  reports.reserve(records.size());
  for (const auto& [used, weights, host] : records) {
    if (weights != records.front().weights) {
      throw std::runtime_error(absl::StrCat(
          "ranks 0 and ", reports.size(),
          " ended with different weights; were they given the same flags?"));
    }
    reports.push_back(
        {used,
         absl::BytesToHexString(std::string(weights.begin(), weights.end())),
         host.data()});
  }
  return reports;
}

}  // namespace halay::worker
