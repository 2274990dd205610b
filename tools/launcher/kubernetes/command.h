// `halay k8s`: prints the manifests of a job.

#ifndef HALAY_TOOLS_LAUNCHER_KUBERNETES_COMMAND_H_
#define HALAY_TOOLS_LAUNCHER_KUBERNETES_COMMAND_H_

#include <span>
#include <string>

namespace halay::launcher::kubernetes {

// Takes the words after `halay k8s`, and returns the exit code.
int PrintManifests(std::span<const std::string> words);

}  // namespace halay::launcher::kubernetes

#endif  // HALAY_TOOLS_LAUNCHER_KUBERNETES_COMMAND_H_
