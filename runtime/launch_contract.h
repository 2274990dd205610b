// What a launcher and the processes it starts agree on. Constants only, so
// that both sides can include it without linking anything.

#ifndef HALAY_RUNTIME_LAUNCH_CONTRACT_H_
#define HALAY_RUNTIME_LAUNCH_CONTRACT_H_

#include <cstddef>

namespace halay {

// Environment variables that the launcher sets for each rank.
inline constexpr const char* kRankVariable = "HALAY_RANK";
inline constexpr const char* kSizeVariable = "HALAY_SIZE";
inline constexpr const char* kLocalRankVariable = "HALAY_LOCAL_RANK";
inline constexpr const char* kLocalSizeVariable = "HALAY_LOCAL_SIZE";
inline constexpr const char* kCoordinatorVariable = "HALAY_COORDINATOR";
inline constexpr const char* kThreadsVariable = "HALAY_THREADS";

// The width left for a rank's output. Set only if that goes to a terminal.
inline constexpr const char* kTerminalColumnsVariable =
    "HALAY_TERMINAL_COLUMNS";

// The number of an inherited descriptor. A rank about to fail writes its cause
// there instead of printing it, in one write of at most kMaxCauseBytes, and
// before it leaves the job. The launcher prints one cause for the whole job.
inline constexpr const char* kFailureFdVariable = "HALAY_FAILURE_FD";
inline constexpr size_t kMaxCauseBytes = 4096;

// Written there beforehand, this is no cause. It tells the launcher that the
// rank needs time to save its work after a SIGTERM.
inline constexpr const char* kSavesOnStop = "saves on SIGTERM\n";

// Set by the user. Every so many consecutive ranks count as a host of their
// own, so that one machine exercises the path between hosts.
inline constexpr const char* kRanksPerHostVariable = "HALAY_RANKS_PER_HOST";

// The file that rank 0 writes a trace to.
inline constexpr const char* kTimelineVariable = "HALAY_TIMELINE";

// "1" in an elastic job. The rank is then the process's slot, and the size is
// the one that the job began with.
inline constexpr const char* kElasticVariable = "HALAY_ELASTIC";
// 0 for the first process in a slot, and higher for each later one.
inline constexpr const char* kIncarnationVariable = "HALAY_INCARNATION";
// No secret, and another for each elastic job. By it, processes that all start
// anew know the job's checkpoints from older ones.
inline constexpr const char* kJobIdVariable = "HALAY_JOB_ID";

// The job's secret, or a file that holds it. For the coordinator too.
inline constexpr const char* kTokenVariable = "HALAY_TOKEN";
inline constexpr const char* kTokenFileVariable = "HALAY_TOKEN_FILE";
// PEM files for mutual TLS with the coordinator: all three, or none.
inline constexpr const char* kTlsCertificateVariable = "HALAY_TLS_CERT";
inline constexpr const char* kTlsKeyVariable = "HALAY_TLS_KEY";
inline constexpr const char* kTlsAuthorityVariable = "HALAY_TLS_CA";

// For the coordinator: the number of an inherited SOCK_SEQPACKET socket. Each
// message on it is one of the words below and its arguments, with single spaces
// between, in at most kMaxNoticeBytes. Both sides ignore unknown words.
inline constexpr const char* kLauncherFdVariable = "HALAY_LAUNCHER_FD";
inline constexpr size_t kMaxNoticeBytes = 2 * kMaxCauseBytes;
// From the launcher. SLOT INCARNATION CODE HOW: a process has ended, with a
// shell's exit code. HOW is a clause: "it was killed by signal 9 (SIGKILL)".
inline constexpr const char* kEndedNotice = "ended";
// SLOT INCARNATION: an elastic job is to go on without this process.
inline constexpr const char* kRetireNotice = "retire";
// From the coordinator. It serves, and can take the place of another.
inline constexpr const char* kServingNotice = "serving";
// SIZE: so many ranks have been welcomed together.
inline constexpr const char* kGroupNotice = "group";
// SLOT INCARNATION WHY: an elastic job will not take this process back.
inline constexpr const char* kEvictNotice = "evict";

// Exit codes.
inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;     // A rerun would fail the same way.
inline constexpr int kExitPeerFailed = 75;  // Another process is the cause.
// With a cause: the rank has saved its work after a SIGTERM, and says where.
inline constexpr int kExitStopped = 143;

}  // namespace halay

#endif  // HALAY_RUNTIME_LAUNCH_CONTRACT_H_
