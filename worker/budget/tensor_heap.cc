#include "worker/budget/tensor_heap.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "runtime/rounding.h"

namespace halay::worker {
namespace {

// Before each block, with its size. It also keeps tensors whose size is a power
// of two from competing for the same lines of the cache.
constexpr int64_t kHeader = TensorHeap::kAlignment;
constexpr int64_t kGrowth = int64_t{2} << 20;

}  // namespace

TensorHeap::TensorHeap(int64_t capacity) {
  void* base =
      mmap(nullptr, capacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return;
  base_ = static_cast<std::byte*>(base);
  capacity_ = capacity;
  // Matrix products run about 2% faster on huge pages. A kernel without them
  // refuses, which does no harm.
  madvise(base_, capacity_, MADV_HUGEPAGE);
}

TensorHeap::~TensorHeap() {
  if (base_ != nullptr) munmap(base_, capacity_);
}

// Only now does the kernel count the pages against its limits.
bool TensorHeap::MakeWritable(int64_t end) {
  if (end <= writable_) return true;
  if (end > capacity_) return false;
  end = std::min(RoundUp(end, kGrowth), capacity_);
  if (mprotect(base_ + writable_, end - writable_, PROT_READ | PROT_WRITE) !=
      0) {
    return false;
  }
  writable_ = end;
  return true;
}

void* TensorHeap::Allocate(int64_t bytes) {
  if (bytes > capacity_) return nullptr;
  const int64_t size = kHeader + RoundUp(bytes, kAlignment);
  const absl::MutexLock lock(mutex_);
  const int64_t offset = blocks_.Take(size);
  if (!MakeWritable(offset + size)) {
    blocks_.Return(offset);
    return nullptr;
  }
  std::memcpy(base_ + offset, &bytes, sizeof(bytes));
  return base_ + offset + kHeader;
}

std::optional<int64_t> TensorHeap::Free(void* data) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(data) -
                           reinterpret_cast<uintptr_t>(base_) - kHeader;
  if (offset >= static_cast<uintptr_t>(capacity_)) return std::nullopt;
  int64_t bytes = 0;
  std::memcpy(&bytes, base_ + offset, sizeof(bytes));
  const absl::MutexLock lock(mutex_);
  blocks_.Return(static_cast<int64_t>(offset));
  return bytes;
}

}  // namespace halay::worker
