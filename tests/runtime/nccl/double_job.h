#ifndef HALAY_TESTS_RUNTIME_NCCL_DOUBLE_JOB_H_
#define HALAY_TESTS_RUNTIME_NCCL_DOUBLE_JOB_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "runtime/nccl/nccl_backend.h"
#include "tests/runtime/nccl/fabric_double.h"
#include "tests/runtime/nccl/gpu_double.h"
#include "tests/runtime/nccl/rank.h"

namespace halay::nccl {

inline void InThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
}

// The GPUs of a job. Fails the test if a rule was broken by its end.
class DoubleCluster {
 public:
  DoubleCluster(int size, uint32_t seed) {
    for (int device = 0; device < size; ++device) {
      gpus_.push_back(std::make_shared<GpuDouble>(fabric_, device, seed));
    }
  }
  ~DoubleCluster() {
    // An abort that was left behind holds its GPU until it ends.
    for (const auto& gpu : gpus_) {
      while (gpu.use_count() > 1) std::this_thread::yield();
    }
    gpus_.clear();
    EXPECT_THAT(fabric_->violations(), testing::IsEmpty());
  }

  const std::shared_ptr<GpuDouble>& gpu(int device) { return gpus_[device]; }

 private:
  std::shared_ptr<FabricDouble> fabric_ = std::make_shared<FabricDouble>();
  std::vector<std::shared_ptr<GpuDouble>> gpus_;
};

// A backend on each GPU of a DoubleCluster.
class DoubleJob {
 public:
  explicit DoubleJob(int size,
                     const BackendOptions& options = {.scratch_bytes = 65536},
                     uint32_t seed = 0)
      : cluster_(size, seed), post_(size, SOCK_DGRAM) {
    for (int rank = 0; rank < size; ++rank) {
      const std::shared_ptr<GpuDouble>& gpu = cluster_.gpu(rank);
      const Device device = {
          .gpu = gpu,
          .index = rank,
          .upload = std::bind_front(&GpuDouble::Upload, gpu),
          .download = std::bind_front(&GpuDouble::Download, gpu)};
      ranks_.push_back(std::make_unique<Rank>(device, post_, rank, options));
    }
  }

  Rank& rank(int rank) { return *ranks_[rank]; }
  GpuDouble& gpu(int rank) { return *cluster_.gpu(rank); }

  // Each on a fresh thread, which has no device yet.
  void OnEachRank(const std::function<void(Rank&)>& body) {
    InThreads(post_.size(), [&](int number) { body(rank(number)); });
  }

 private:
  DoubleCluster cluster_;
  SocketPairs post_;
  std::vector<std::unique_ptr<Rank>> ranks_;
};

}  // namespace halay::nccl

#endif  // HALAY_TESTS_RUNTIME_NCCL_DOUBLE_JOB_H_
