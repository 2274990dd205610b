#ifndef HALAY_WORKER_JOB_H_
#define HALAY_WORKER_JOB_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/session.h"
#include "worker/device.h"
#include "worker/options.h"

namespace halay::worker {

class LogFile;

// This process's place in the job. Rank 0 speaks and writes for all.
class Job {
 public:
  // Takes a device, and blocks until every rank has joined. Throws
  // models::InputError and CollectiveError.
  Job(const Options& options, const SessionOptions& place);
  ~Job();

  const Device& device() const { return device_; }
  Session& session() const { return *session_; }
  int rank() const { return session_->rank(); }
  int size() const { return session_->size(); }
  bool leads() const { return rank() == 0; }
  // What the job began with, which decides its global batch for ever.
  int full_size() const { return full_size_; }
  // Whether this process came to an elastic job in place of another.
  bool is_replacement() const { return is_replacement_; }
  // Tells an elastic job from every other. Empty if the launcher gave none.
  const std::string& id() const { return id_; }

  // Replaces the session, which nothing may be using. Throws CollectiveError.
  void Regroup();

  // Prints a line on standard error and logs it, once for the job. Any thread
  // may call this and Log.
  void Say(std::string_view line) const;

  // For the log file only. A failure to write is a warning.
  void Log(std::string_view line) const;

  // Appends the lines so far, and all later ones, to `file`. Does nothing on
  // other ranks than 0. Throws models::InputError.
  void LogTo(const std::filesystem::path& file) const;

  // Every rank's bytes, of any lengths, in rank order. Throws CollectiveError.
  std::vector<std::string> AllGatherBytes(std::string name,
                                          std::string_view own) const;

  // Throws CollectiveError if the job has failed.
  void Barrier(std::string name) const;

  // Waits for all ranks, so that none reports success before rank 0 has
  // written the results, and leaves.
  void Finish();

 private:
  Device device_;
  std::unique_ptr<Session> session_;
  std::unique_ptr<LogFile> log_;
  int full_size_;
  bool is_replacement_;
  std::string id_;
};

// Gives the cause of this rank's failure to the launcher, which prints one for
// the whole job; without a launcher, prints it.
void ReportFailure(std::string_view cause);

}  // namespace halay::worker

#endif  // HALAY_WORKER_JOB_H_
