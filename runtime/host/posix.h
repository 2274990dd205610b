// Owners for descriptors and mappings.

#ifndef HALAY_RUNTIME_HOST_POSIX_H_
#define HALAY_RUNTIME_HOST_POSIX_H_

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace halay::host {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Unmapper {
  void operator()(std::byte* data) const;
  size_t bytes = 0;
};
using Mapping = std::unique_ptr<std::byte, Unmapper>;

// Maps part of `file`, or private zeroes if it is not valid.
absl::StatusOr<Mapping> Map(const Descriptor& file, uint64_t offset,
                            size_t bytes, int protection);

}  // namespace halay::host

#endif  // HALAY_RUNTIME_HOST_POSIX_H_
