// Finds out which addresses of a host really lead to it. The same address may
// lead elsewhere from each peer, as that of Docker's bridge does.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_BEACON_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_BEACON_H_

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {

// Listens on every address, and tells each caller a name that no other has.
class Beacon {
 public:
  static absl::StatusOr<std::unique_ptr<Beacon>> Start();

  Beacon(UniqueFd listener, int port, std::string name);
  ~Beacon();

  int port() const { return port_; }
  const std::string& name() const { return name_; }
  // From now on a caller that asks for more gets bytes for a while.
  void AllowMeasuring() { measurable_ = true; }

 private:
  void Serve() const;

  const UniqueFd listener_;
  const int port_;
  const std::string name_;
  std::atomic<bool> measurable_ = false;
  std::thread thread_;
};

struct Bearing {
  std::string beacon;  // Its name.
  std::string address;
  int port = 0;
};

// Whether each leads to its beacon. Blocks for up to three seconds.
std::vector<bool> Probe(std::span<const Bearing> bearings);

// The megabits a second that one TCP connection brings from there, or 0 if it
// brings nothing. Blocks.
int Measure(const Bearing& bearing);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_BEACON_H_
