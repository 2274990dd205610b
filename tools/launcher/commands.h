// The command lines and environments of a job's processes.

#ifndef HALAY_TOOLS_LAUNCHER_COMMANDS_H_
#define HALAY_TOOLS_LAUNCHER_COMMANDS_H_

#include <optional>
#include <string>
#include <vector>

#include "coordinator/address.h"
#include "tools/launcher/hosts/seating.h"
#include "tools/launcher/placement.h"
#include "tools/launcher/process.h"
#include "tools/launcher/run_options.h"

namespace halay::launcher {

// Without the flags that differ between a coordinator and its successor.
Command CoordinatorCommand(const RunOptions& options,
                           const std::optional<std::string>& token,
                           const std::string& failure_report);

// What all of a job's ranks are told.
struct JobFacts {
  std::string id;
  int size = 0;
  coordinator::Address coordinator;
  std::optional<std::string> token;
  int failure_fd = -1;
  // Of PyTorch's store, if ranks get torchrun's variables.
  std::optional<coordinator::Address> master;
};

// What one rank is told of where it runs.
struct Place {
  Seating::Seat seat;
  Share share;
  // The rest is empty in a job of one host.
  std::string name;
  std::string launcher_address;  // In place of the coordinator's host.
  std::string interface;
  std::vector<std::string> rdma_ports;
};

// What goes before each line of a rank's output.
std::string RankTag(int slot);

Command RankCommand(const RunOptions& options, const JobFacts& job, int slot,
                    int incarnation, const Place& place);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_COMMANDS_H_
