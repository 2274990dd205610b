// Exchanges a bucket without the rows of its table that a step does not use.

#ifndef HALAY_RUNTIME_TORCH_ROW_EXCHANGE_H_
#define HALAY_RUNTIME_TORCH_ROW_EXCHANGE_H_

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/collective.h"

namespace halay {

struct UnitContext;

// The rest of the bucket is packed into parcels, which have a part for each
// owner. Their size is fixed, so that the plan can replay them, and they are
// summed as the whole bucket would be, so that no bit changes.
class RowExchange {
 public:
  // Whether the parameter is a table for which this can pay.
  static bool Suits(const UnitContext& context, int parameter);

  // Null if the rows are so many that the whole bucket had better travel. All
  // ranks give the same set of rows. `context` must outlive it.
  static std::unique_ptr<RowExchange> Make(const UnitContext& context,
                                           int parameter,
                                           std::span<const int64_t> rows);

  // Has the collectives negotiated, and changes nothing.
  static void Rehearse(const UnitContext& context, int parameter);

  int bucket() const { return bucket_; }

  // Both wait. The rows that stay behind must be zero in every rank's
  // `gradients`, and remain as they were in `values`.
  void ReduceScatter(const at::Tensor& gradients) const;
  void AllGather(const at::Tensor& values) const;

 private:
  struct Stretch {
    Slice home;          // In the bucket.
    int64_t offset = 0;  // In the parcel.
    bool own = false;
  };

  RowExchange(const UnitContext& context, int parameter);

  void Pack(std::span<const Slice> used, int owner);
  void Exchange(CollectiveKind kind, const at::Tensor& whole) const;

  const UnitContext& context_;
  int bucket_;
  int64_t part_size_;
  std::vector<std::vector<Stretch>> parcels_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_TORCH_ROW_EXCHANGE_H_
