// Environment variables that tune a session, set by the user or for a flag of
// the launcher's. Constants only.

#ifndef HALAY_RUNTIME_SETTING_VARIABLES_H_
#define HALAY_RUNTIME_SETTING_VARIABLES_H_

namespace halay {

// How many seconds a rank that joins waits for the others.
inline constexpr const char* kStartTimeoutVariable = "HALAY_START_TIMEOUT";
inline constexpr int kLongestStartSeconds = 1'000'000;

// What a rank calls its host, where the machines' own names may be alike.
inline constexpr const char* kHostVariable = "HALAY_HOST";

// Horovod's names, which count where Halay's own are not set. The session reads
// them too, because programs set them just before they join.
inline constexpr const char* kHorovodStartTimeoutVariable =
    "HOROVOD_START_TIMEOUT";
inline constexpr const char* kHorovodTimelineVariable = "HOROVOD_TIMELINE";
// In place of a file: the program will call start_timeline.
inline constexpr const char* kTimelineOnDemand = "DYNAMIC";

}  // namespace halay

#endif  // HALAY_RUNTIME_SETTING_VARIABLES_H_
