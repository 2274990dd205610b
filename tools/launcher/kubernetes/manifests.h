// The Kubernetes objects of one job, as YAML.

#ifndef HALAY_TOOLS_LAUNCHER_KUBERNETES_MANIFESTS_H_
#define HALAY_TOOLS_LAUNCHER_KUBERNETES_MANIFESTS_H_

#include <map>
#include <string>
#include <vector>

namespace halay::launcher::kubernetes {

// Empty text leaves its part out.
struct JobSpec {
  std::string name = "halay";
  std::string name_space;
  std::string image;
  int nodes = 1;
  int ranks_per_node = 1;
  int gpus_per_node = 0;
  int efa_per_node = 0;
  std::string cpus;
  std::string memory;
  std::string claim;  // Of the volume that all pods share.
  std::string mount = "/fsx";
  std::string secret;  // The user's own. Without it one is made, for `token`.
  std::string token;
  std::string service_account;
  int max_restarts = 10;
  int heartbeat_seconds = 30;
  int stall_warning_seconds = 30;
  int stall_timeout_seconds = 0;
  std::map<std::string, std::string> environment;
  std::vector<std::string> command;
};

// REQUIRES: all text is UTF-8, and `name` is a DNS label.
std::string WriteManifests(const JobSpec& job);

}  // namespace halay::launcher::kubernetes

#endif  // HALAY_TOOLS_LAUNCHER_KUBERNETES_MANIFESTS_H_
