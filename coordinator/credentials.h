#ifndef HALAY_COORDINATOR_CREDENTIALS_H_
#define HALAY_COORDINATOR_CREDENTIALS_H_

#include <string>

#include "absl/status/statusor.h"

namespace halay::coordinator {

// What a job's processes know each other by. No message may show any of it.
struct Credentials {
  // Reads the variables of launch_contract.h, and the files that they name.
  static absl::StatusOr<Credentials> FromEnvironment();

  bool uses_tls() const { return !certificate.empty(); }

  std::string token;
  // PEM text: all three, or none.
  std::string certificate;
  std::string key;
  std::string authority;
};

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_CREDENTIALS_H_
