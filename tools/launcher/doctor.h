// `halay doctor`: checks hosts, and the network between them.

#ifndef HALAY_TOOLS_LAUNCHER_DOCTOR_H_
#define HALAY_TOOLS_LAUNCHER_DOCTOR_H_

#include <span>
#include <string>

namespace halay::launcher {

// Takes the words after `halay doctor`, and returns the exit code.
int RunDoctor(std::span<const std::string> words);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_DOCTOR_H_
