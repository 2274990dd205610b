// The job's token, and other text that nobody can guess.

#ifndef HALAY_TOOLS_LAUNCHER_SECRETS_H_
#define HALAY_TOOLS_LAUNCHER_SECRETS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace halay::launcher {

// That many random bytes from the kernel, in hexadecimal.
absl::StatusOr<std::string> RandomHex(size_t bytes);

// A new token, or none where the user's environment provides one.
absl::StatusOr<std::optional<std::string>> DrawToken();

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_SECRETS_H_
