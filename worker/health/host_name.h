#ifndef HALAY_WORKER_HEALTH_HOST_NAME_H_
#define HALAY_WORKER_HEALTH_HOST_NAME_H_

#include <unistd.h>

#include <array>
#include <climits>
#include <string>

namespace halay::worker {

inline std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name = {};
  return gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data()
                                                      : "an unknown host";
}

}  // namespace halay::worker

#endif  // HALAY_WORKER_HEALTH_HOST_NAME_H_
