// The words for operations and faults, so that they read alike everywhere.

#ifndef HALAY_COORDINATOR_DESCRIBE_H_
#define HALAY_COORDINATOR_DESCRIBE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// `"loss"`, or `unnamed operation 3 of process set 1`.
std::string Describe(const proto::OperationId& operation);

// `allreduce (sum) of float32[2, 3]`. Valid signatures that differ read
// differently: of a group it shows the first tensor that `other` does not have.
std::string Contrast(const proto::Signature& signature,
                     const proto::Signature& other);

// `"x" cannot run: rank 1 has joined, ...`.
std::string DescribeAbsence(const proto::OperationId& operation, int rank);

// `rank 1 on host a was lost while "loss" waited for it at step 7: CAUSE`.
std::string Describe(const proto::Fault& fault, std::string_view host,
                     std::string_view witness_host = "");

// A cause.
std::string DescribeSilence(int64_t seconds);

// `ranks 1, 2 and 40 more`.
std::string ListRanks(std::vector<int> ranks);

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_DESCRIBE_H_
