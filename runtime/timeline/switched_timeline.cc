#include "runtime/timeline/switched_timeline.h"

#include "absl/status/statusor.h"

namespace halay {

absl::Status SwitchedTimeline::Start(const std::string& file) {
  if (absl::Status status = Stop(); !status.ok()) return status;
  absl::StatusOr<std::unique_ptr<Timeline>> own =
      Create(/*rank=*/0, /*size=*/1, file);
  if (!own.ok()) return own.status();
  const absl::MutexLock lock(mutex_);
  own_ = *std::move(own);
  started_ = true;
  return absl::OkStatus();
}

absl::Status SwitchedTimeline::Stop() {
  const absl::MutexLock lock(mutex_);
  started_ = false;
  const std::unique_ptr<Timeline> own = std::move(own_);
  if (own == nullptr) return absl::OkStatus();
  own->Close();
  return own->Finish();
}

void SwitchedTimeline::Add(Activity activity, std::string_view name,
                           Clock::time_point begin, Clock::time_point end) {
  if (job_ != nullptr) job_->Add(activity, name, begin, end);
  const absl::MutexLock lock(mutex_);
  if (own_ != nullptr) own_->Add(activity, name, begin, end);
}

std::vector<Timeline::Message> SwitchedTimeline::TakeMessages() {
  if (job_ == nullptr) return {};
  return job_->TakeMessages();
}

void SwitchedTimeline::Receive(int rank, std::string_view bytes) {
  if (job_ != nullptr) job_->Receive(rank, bytes);
}

void SwitchedTimeline::Close() {
  if (job_ != nullptr) job_->Close();
}

bool SwitchedTimeline::closed() const {
  return job_ == nullptr || job_->closed();
}

absl::Status SwitchedTimeline::Finish() {
  absl::Status status = Stop();
  if (job_ != nullptr) status.Update(job_->Finish());
  return status;
}

}  // namespace halay
