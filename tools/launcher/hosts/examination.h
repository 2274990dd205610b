// What `halay doctor` checks on each host.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_EXAMINATION_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_EXAMINATION_H_

#include <string>
#include <vector>

#include "tools/launcher/hosts/message_pipe.h"

namespace halay::launcher {

struct Finding {
  enum class Level { kGood, kWarning, kFailure };

  Level level = Level::kGood;
  std::string topic;
  std::string text;
  std::string advice;  // How to mend it.
};

// Hosts should agree on the text of this topic.
inline constexpr const char* kGpuTopic = "GPUs";

// Blocks for a few seconds.
std::vector<Finding> ExamineThisHost();

// As a kExamined message, and back.
Message Spell(const std::vector<Finding>& findings);
std::vector<Finding> FindingsIn(const Message& message);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_EXAMINATION_H_
