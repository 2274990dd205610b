#include "coordinator/describe.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "coordinator/operation_key.h"
#include "coordinator/printable.h"
#include "proto/coordinator.pb.h"

namespace halay::coordinator {
namespace {

using proto::Signature;

// REDUCE_SCATTER reads reduce-scatter.
std::string Word(std::string_view enumerator) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(enumerator), {{"_", "-"}});
}

std::string DescribeReduction(const Signature& signature) {
  std::string text = Word(Signature::Reduction_Name(signature.reduction()));
  // %v would round two close scales to the same text.
  if (signature.prescale() != 1) {
    absl::StrAppendFormat(&text, ", prescale %.17g", signature.prescale());
  }
  if (signature.postscale() != 1) {
    absl::StrAppendFormat(&text, ", postscale %.17g", signature.postscale());
  }
  if (signature.compression() != Signature::NONE) {
    absl::StrAppend(&text, ", compressed as ",
                    signature.compression() == Signature::TO_FLOAT16
                        ? "float16"
                        : "bfloat16");
  }
  return text;
}

std::string Quote(std::string_view name) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(name), "\"");
}

std::string DescribeTensor(const Signature& signature,
                           std::span<const int64_t> shape) {
  std::string text =
      absl::StrCat(Word(Signature::Type_Name(signature.type())), "[");
  if (signature.kind() == Signature::UNEVEN_ALL_GATHER ||
      signature.kind() == Signature::ALL_TO_ALL) {
    text += shape.empty() ? "*" : "*, ";
  }
  return absl::StrCat(text, absl::StrJoin(shape, ", "), "]");
}

std::string ContrastGroup(const Signature& signature, const Signature& other) {
  const auto& group = signature.group();
  auto shown = std::ranges::mismatch(
                   group, other.group(),
                   [](const Signature::Tensor& a, const Signature::Tensor& b) {
                     return a.name() == b.name() &&
                            std::ranges::equal(a.shape(), b.shape());
                   })
                   .in1;
  if (shown == group.end()) shown = group.begin();
  return absl::StrCat("a group of ", group.size(), " whose tensor ",
                      shown - group.begin(), " is ",
                      shown->name().empty() ? "" : Quote(shown->name()) + " ",
                      DescribeTensor(signature, shown->shape()));
}

}  // namespace

std::string Describe(const proto::OperationId& operation) {
  const int set = operation.process_set();
  if (set == kJoins) return "a join";
  if (set == kSetChanges) {
    return absl::StrCat("change ", operation.position(),
                        " to the process sets");
  }
  std::string text =
      operation.name().empty()
          ? absl::StrCat("unnamed operation ", operation.position())
          : Quote(operation.name());
  if (set != 0) absl::StrAppend(&text, " of process set ", set);
  return text;
}

std::string Contrast(const Signature& signature, const Signature& other) {
  std::string text = Word(Signature::Kind_Name(signature.kind()));
  switch (signature.kind()) {
    case Signature::ADD_PROCESS_SET:
      return absl::StrCat("adding {", absl::StrJoin(signature.ranks(), ", "),
                          "}");
    case Signature::REMOVE_PROCESS_SET:
      return absl::StrCat("removing set ", signature.process_set());
    case Signature::BARRIER:
      if (signature.group().empty()) return text;
      break;
    case Signature::ALLREDUCE:
    case Signature::REDUCE_SCATTER:
      absl::StrAppend(&text, " (", DescribeReduction(signature), ")");
      break;
    case Signature::BROADCAST:
      absl::StrAppend(&text, " (root ", signature.root(), ")");
      break;
    default:
      break;
  }
  absl::StrAppend(&text, " of ",
                  signature.group().empty()
                      ? DescribeTensor(signature, signature.shape())
                      : ContrastGroup(signature, other));
  if (signature.on_device()) {
    text += " on a device";
  } else if (other.on_device()) {
    text += " on the host";
  }
  return text;
}

std::string DescribeAbsence(const proto::OperationId& operation, int rank) {
  return absl::StrCat(Describe(operation), " cannot run: rank ", rank,
                      " has joined, and only allreduces and barriers go on "
                      "without a rank");
}

std::string Describe(const proto::Fault& fault, std::string_view host,
                     std::string_view witness_host) {
  const auto name = [](int rank, std::string_view where) {
    return absl::StrCat("rank ", rank, where.empty() ? "" : " on host ",
                        Printable(where));
  };
  std::string text = name(fault.rank(), host);
  const std::string operation = Describe(fault.operation());
  if (fault.kind() == proto::Fault::FAILED) {
    absl::StrAppend(&text, " could not go on");
    if (fault.has_operation()) absl::StrAppend(&text, " with ", operation);
  } else if (fault.kind() == proto::Fault::CUT_OFF) {
    absl::StrAppend(&text, " and ", name(fault.witness(), witness_host),
                    " are both alive, but could not reach each other");
    if (fault.has_operation()) absl::StrAppend(&text, " for ", operation);
  } else {
    absl::StrAppend(&text, fault.kind() == proto::Fault::LEFT ? " left the job"
                                                              : " was lost");
    if (fault.has_operation()) {
      absl::StrAppend(&text, " while ", operation, " waited for it");
    }
  }
  if (fault.step() > 0) absl::StrAppend(&text, " at step ", fault.step());
  if (!fault.cause().empty()) {
    absl::StrAppend(&text, ": ", Printable(fault.cause()));
  }
  return text;
}

std::string DescribeSilence(int64_t seconds) {
  return absl::StrCat("it sent no heartbeat for ", seconds, " s");
}

std::string ListRanks(std::vector<int> ranks) {
  constexpr size_t kMaxRanksListed = 32;
  const size_t count = ranks.size();
  ranks.resize(std::min(count, kMaxRanksListed));
  std::string text =
      absl::StrCat(count == 1 ? "rank " : "ranks ", absl::StrJoin(ranks, ", "));
  if (count > ranks.size()) {
    absl::StrAppend(&text, " and ", count - ranks.size(), " more");
  }
  return text;
}

}  // namespace halay::coordinator
