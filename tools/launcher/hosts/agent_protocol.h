// The kinds of message between the launcher and `halay agent`, each with the
// words that follow it. Both ends are of one version, which the greeting
// checks.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_PROTOCOL_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_PROTOCOL_H_

namespace halay::launcher {

// From the launcher.
// SECONDS: an agent that hears nothing for so long kills its ranks.
inline constexpr const char* kPing = "ping";
// (BEACON ADDRESS PORT)...: answered by kProbed.
inline constexpr const char* kProbe = "probe";
// BEACON ADDRESS PORT: answered by kMeasured.
inline constexpr const char* kMeasure = "measure";
// Answered by kExamined.
inline constexpr const char* kExamine = "examine";
// FOLDER (NAME VALUE)...: for all ranks. May be answered by kCaution.
inline constexpr const char* kEnter = "enter";
// ID, and then a command as AddCommand spells it.
inline constexpr const char* kStart = "start";
// NUMBER: for every process of the job.
inline constexpr const char* kSignal = "signal";
// ID: its process group.
inline constexpr const char* kKill = "kill";
// ID STREAM: nobody reads it any more.
inline constexpr const char* kUnread = "unread";
// 1 or 0: whether ranks' output is to wait in their pipes.
inline constexpr const char* kHold = "hold";

// From the agent, after the messages of host_facts.h.
inline constexpr const char* kPong = "pong";
// A 1 or 0 for each address.
inline constexpr const char* kProbed = "probed";
// MEGABITS a second.
inline constexpr const char* kMeasured = "measured";
// (LEVEL TOPIC TEXT ADVICE)...
inline constexpr const char* kExamined = "examined";
// TEXT
inline constexpr const char* kCaution = "caution";
// ID STREAM BYTES. No bytes mean the stream's end.
inline constexpr const char* kOutput = "output";
// ID STATUS, from waitpid. It follows all that the process itself wrote.
inline constexpr const char* kStatus = "status";
// STARTS: nothing is left of the first so many processes, nor of their
// children.
inline constexpr const char* kIdle = "idle";

// Streams are numbered from 0: stdout, stderr, and the failure descriptor.
inline constexpr int kStreams = 3;
inline constexpr int kFailureStream = 2;

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_PROTOCOL_H_
