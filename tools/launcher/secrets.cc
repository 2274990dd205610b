#include "tools/launcher/secrets.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "runtime/launch_contract.h"

namespace halay::launcher {

absl::StatusOr<std::string> RandomHex(size_t bytes) {
  std::string random(bytes, '\0');
  // The wrapper would need a newer C library than many clusters have.
  if (TEMP_FAILURE_RETRY(syscall(SYS_getrandom, random.data(), bytes, 0)) !=
      std::ssize(random)) {
    return absl::ErrnoToStatus(errno, "cannot draw random bytes");
  }
  return absl::BytesToHexString(random);
}

absl::StatusOr<std::optional<std::string>> DrawToken() {
  for (const char* name : {kTokenVariable, kTokenFileVariable}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return std::nullopt;
  }
  return RandomHex(32);
}

}  // namespace halay::launcher
