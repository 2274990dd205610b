#include "runtime/host/arena.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace halay::host {
namespace {

absl::StatusOr<Descriptor> CreateFile() {
  Descriptor file(memfd_create("halay", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  // A memfd starts with mode 0777. Were it cut short, its readers would get
  // SIGBUS.
  if (!file.valid() || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    return absl::ErrnoToStatus(errno, "cannot create shared memory");
  }
  return file;
}

// The kernel then charges a memfd page by page, and refuses one with SIGBUS.
bool OvercommitIsStrict() {
  return std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2';
}

}  // namespace

class Arena::Allocation final : public Buffer {
 public:
  Allocation(std::shared_ptr<Arena> arena, Mapping mapping, size_t size)
      : arena_(std::move(arena)), mapping_(std::move(mapping)), size_(size) {}
  ~Allocation() override {
    if (arena_) arena_->Free(mapping_.get());
  }

  void* data() const override { return mapping_.get(); }
  size_t size() const override { return size_; }

 private:
  const std::shared_ptr<Arena> arena_;  // Null for private memory.
  const Mapping mapping_;
  const size_t size_;
};

Arena::Arena(Descriptor file)
    : file_(std::move(file)),
      creator_(getpid()),
      reserves_(OvercommitIsStrict()) {}

absl::StatusOr<std::shared_ptr<Arena>> Arena::Create(size_t header_bytes,
                                                     bool shared) {
  absl::StatusOr<Descriptor> file = shared ? CreateFile() : Descriptor();
  if (!file.ok()) return file.status();
  std::shared_ptr<Arena> arena(new Arena(*std::move(file)));
  absl::StatusOr<Mapping> header = arena->Extend(header_bytes);
  if (!header.ok()) return header.status();
  arena->header_ = *std::move(header);
  return arena;
}

absl::StatusOr<std::unique_ptr<Buffer>> Arena::Allocate(size_t bytes) {
  absl::StatusOr<Mapping> mapping = Extend(bytes);
  if (!mapping.ok()) return mapping.status();
  return std::make_unique<Allocation>(shared_from_this(), *std::move(mapping),
                                      bytes);
}

absl::StatusOr<std::unique_ptr<Buffer>> Arena::AllocatePrivate(size_t bytes) {
  absl::StatusOr<Mapping> mapping =
      Map(Descriptor(), 0, std::max<size_t>(bytes, 1), PROT_READ | PROT_WRITE);
  if (!mapping.ok()) return mapping.status();
  return std::make_unique<Allocation>(nullptr, *std::move(mapping), bytes);
}

absl::StatusOr<Mapping> Arena::Extend(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  const absl::MutexLock lock(mutex_);
  absl::StatusOr<Mapping> mapping =
      Map(file_, file_bytes_, bytes, PROT_READ | PROT_WRITE);
  if (!mapping.ok() || !file_.valid()) return mapping;

  const auto page = static_cast<uint64_t>(getpagesize());
  const uint64_t rounded = (bytes + page - 1) / page * page;
  // The limit on files covers a memfd, and passing it would raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
      file_bytes_ + rounded > limit.rlim_cur) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes,
                     " bytes of shared memory: the file size limit (ulimit -f) "
                     "is too low"));
  }
  const auto begin = static_cast<off_t>(file_bytes_);
  const auto length = static_cast<off_t>(rounded);
  if ((reserves_ ? fallocate(file_.get(), 0, begin, length)
                 : ftruncate(file_.get(), begin + length)) != 0) {
    return absl::ErrnoToStatus(errno, "cannot extend shared memory");
  }
  buffers_[reinterpret_cast<uintptr_t>(mapping->get())] = {
      .buffer_offset = file_bytes_, .buffer_bytes = rounded};
  file_bytes_ += rounded;
  return mapping;
}

void Arena::Free(const std::byte* data) {
  // A forked child must not take the pages from under its parent.
  if (!file_.valid() || getpid() != creator_) return;
  Location buffer;
  {
    const absl::MutexLock lock(mutex_);
    buffer = buffers_.extract(reinterpret_cast<uintptr_t>(data)).mapped();
    freed_.push_back(buffer.buffer_offset);
    any_freed_ = true;
  }
  // Should this fail, the pages return when the job ends.
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(buffer.buffer_offset),
            static_cast<off_t>(buffer.buffer_bytes));
}

std::optional<Location> Arena::Locate(std::span<const std::byte> range) const {
  const auto address = reinterpret_cast<uintptr_t>(range.data());
  const uintptr_t in_header = address - reinterpret_cast<uintptr_t>(header());
  const size_t header_bytes = header_.get_deleter().bytes;
  // Every staged piece is asked for, so these are spared the lock.
  if (in_header < header_bytes && range.size() <= header_bytes - in_header) {
    return Location{.buffer_bytes = header_bytes,
                    .offset_in_buffer = in_header};
  }
  const absl::MutexLock lock(mutex_);
  auto entry = buffers_.upper_bound(address);
  if (entry == buffers_.begin()) return std::nullopt;
  --entry;
  Location location = entry->second;
  location.offset_in_buffer = address - entry->first;
  if (location.offset_in_buffer + range.size() > location.buffer_bytes) {
    return std::nullopt;
  }
  return location;
}

std::vector<uint64_t> Arena::TakeFreed() {
  if (!any_freed_) return {};
  const absl::MutexLock lock(mutex_);
  any_freed_ = false;
  return std::exchange(freed_, {});
}

}  // namespace halay::host
