// libhalay's entry point: one rank's membership of a job.

#ifndef HALAY_RUNTIME_SESSION_H_
#define HALAY_RUNTIME_SESSION_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/credentials.h"
#include "runtime/buffer.h"
#include "runtime/collective.h"
#include "runtime/device_backend.h"
#include "runtime/timeline/timeline.h"

namespace halay {

class Driver;
class Operation;
class Reception;
class SwitchedTimeline;
struct Connections;

struct SessionOptions {
  // Reads the variables of launch_contract.h, or else those of another launcher
  // such as torchrun, mpirun or srun. Without any: a job of one rank.
  static absl::StatusOr<SessionOptions> FromEnvironment();

  int rank = 0;
  int size = 1;
  // "host:port". A job of one rank may leave it empty.
  std::string coordinator;
  // Above 0, every so many consecutive ranks count as a host of their own.
  int ranks_per_host = 0;
  // How long Start waits for the other ranks.
  absl::Duration start_timeout = absl::Minutes(10);
  // Among the ranks of this machine, as the launcher tells it.
  int local_rank = 0;
  int local_size = 1;
  // If not empty, rank 0 writes a trace of all ranks to this file. All ranks
  // set it, or none.
  std::string timeline;
  // Makes the backend for device buffers, at their first use. Empty: NCCL.
  DeviceBackendFactory device_backend;
  coordinator::Credentials credentials;
  // Whether ranks may come and go. `rank` is then this process's slot, `size`
  // is what the job began with, and the session has a rank and size of its own.
  bool elastic = false;
  // Higher for a later process in the same slot.
  uint64_t incarnation = 0;
  // Allows StartTimeline, for a few clock readings an operation.
  bool timeline_on_demand = false;
  // If set, a thread that waits calls this ten times a second, with none of the
  // session's locks held. True aborts the session, or its start.
  std::function<bool()> interrupted;
  // Ranks with the same name share memory. Empty: this machine's own name.
  std::string host;
  // If not empty, rank 0's process hosts the coordinator, at `coordinator`.
  // Where that is empty, all ranks are on one machine, and find it by this
  // text, which no other job of the user's has.
  std::string hosted_job;
};

// How far a rank has got. Errors and `halay status` show it.
struct TrainingProgress {
  int64_t step = 0;          // The one at work, from 1.
  int64_t samples = 0;       // That this rank has trained on, so far.
  int64_t device_bytes = 0;  // In use on its GPU.
};

struct SessionStats {
  // Operations of this rank that the coordinator had to decide. Depends on
  // what was submitted, never on timing, as long as the plan does not overflow.
  int64_t coordinator_negotiations = 0;
};

// An operation in flight. Movable. Destroying it, or assigning to it, waits
// for the operation. It may outlive its session.
class Handle {
 public:
  // Stands for no operation, which has succeeded.
  Handle() = default;
  Handle(Handle&& other) noexcept = default;
  Handle& operator=(Handle&& other) noexcept;
  ~Handle();

  // kInvalidArgument: a bad or mismatched request; the session is still good.
  // kAborted: a peer failed, and the message names it.
  // kUnavailable: the operation is new, and the coordinator is gone.
  absl::Status Wait();
  // Whether Wait would return at once.
  bool Poll() const;
  // Waits for at most `timeout`, and returns whether WaitOnStream would then
  // return at once. It does not call SessionOptions::interrupted.
  bool WaitFor(absl::Duration timeout);

  // On a device: waits only until the work is enqueued, and makes `stream` wait
  // for the rest. The name is then free, the handle stands for no operation,
  // and a later failure reaches the session's next calls. On the host: Wait.
  absl::Status WaitOnStream(void* stream);

 private:
  friend class Session;
  Handle(std::shared_ptr<Driver> driver, std::shared_ptr<Operation> operation);

  std::shared_ptr<Driver> driver_;
  std::shared_ptr<Operation> operation_;
};

// Thread-safe.
class Session {
 public:
  // Blocks until every rank has joined. kAborted if another rank is the cause
  // of a failure, and kUnavailable if the coordinator is. kCancelled if an
  // elastic job has no use for this process, which should then exit with 0.
  static absl::StatusOr<std::unique_ptr<Session>> Start(
      const SessionOptions& options);

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  // Without a Shutdown before it, the peers see this rank as failed.
  ~Session();

  int rank() const { return rank_; }
  int size() const { return size_; }
  int local_rank() const { return local_rank_; }
  int local_size() const { return local_size_; }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes);

  // Never waits for a peer. Every error arrives through the handle. A bad
  // request still counts as submitted, and fails on every rank of its set.
  Handle Submit(Collective collective);

  // Submit and Wait in one, and faster, since no other thread takes part.
  absl::Status Run(Collective collective);

  // Submits collectives that are alike in all but name, shape and buffers as
  // one: they succeed or fail together, and how they fuse depends on the group
  // alone. Either all have names or none has, and the group goes by the first.
  Handle SubmitGroup(std::vector<Collective> group);

  // Every rank of the job calls these, member or not, in the same order. They
  // block. Adding returns the set's number, which is never used again; a set
  // that exists already is kAlreadyExists. Removing waits for the set's work.
  absl::StatusOr<int> AddProcessSet(std::vector<int> ranks);
  absl::Status RemoveProcessSet(int process_set);
  // Ascending; nothing for an unknown set.
  std::optional<std::vector<int>> RanksOf(int process_set) const;

  // For a rank that has run out of data. Blocks until all ranks have joined,
  // and returns the last to do so. Meanwhile the others' allreduces and
  // barriers go on without this rank, and their other operations fail. What it
  // had submitted before still runs; what it submits meanwhile is refused.
  absl::StatusOr<int> Join();

  // Null unless a trace is or may be written. Lives as long as the session.
  Timeline* timeline() const { return timeline_.get(); }
  // A trace of this rank alone, which the others need not know of.
  // kFailedPrecondition without SessionOptions::timeline_on_demand.
  absl::Status StartTimeline(const std::string& file);
  absl::Status StopTimeline();

  // Leaves the job in good order, once this rank's operations have finished.
  // It waits for other ranks only while they need this one: to carry messages
  // for a process set that excludes it, or to write the timeline.
  absl::Status Shutdown();
  // Leaves at once, as destroying the session does. Operations in flight, and
  // all later ones, fail with kCancelled.
  void Abort();

  SessionStats stats() const;

  // Cheap enough for every step.
  void Report(const TrainingProgress& progress);

  // These are for elastic jobs.
  bool elastic() const { return options_.elastic; }
  // The group has fewer ranks than the job's minimum. It should save its work,
  // and wait until a regrouping is wanted.
  bool below_minimum() const { return below_minimum_; }
  // A process waits to be let in, or one is to go. Ranks do not learn this at
  // the same moment, so they agree by a collective on when to regroup.
  bool regroup_wanted() const;
  // For all ranks after an operation has failed with kAborted, or when they
  // have agreed to. Leaves this session, as Shutdown does, and starts one with
  // whichever processes are there now. Ranks keep their order, and newcomers
  // come last. Nothing else carries over: buffers stay valid as plain memory,
  // but a lost peer may still write to those that it was lent for writing.
  // Errors as for Start, and all are final; kFailedPrecondition unless elastic.
  absl::StatusOr<std::unique_ptr<Session>> Regroup();

 private:
  // `last` is a serialized proto::Welcome, or empty.
  static absl::StatusOr<std::unique_ptr<Session>> Enter(
      const SessionOptions& options, const std::string& last);
  Session(const SessionOptions& options, std::shared_ptr<Driver> driver,
          Connections& connections);

  SessionOptions options_;
  std::string group_;  // Likewise serialized.
  bool below_minimum_;
  int rank_;
  int size_;
  int local_rank_;
  int local_size_;
  std::shared_ptr<Driver> driver_;
  std::unique_ptr<Timeline> timeline_;
  SwitchedTimeline* switched_timeline_ = nullptr;  // The same, or null.
  std::unique_ptr<Reception> reception_;
};

}  // namespace halay

#endif  // HALAY_RUNTIME_SESSION_H_
