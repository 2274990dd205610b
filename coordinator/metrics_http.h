// As much HTTP as a scrape takes. No I/O.

#ifndef HALAY_COORDINATOR_METRICS_HTTP_H_
#define HALAY_COORDINATOR_METRICS_HTTP_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "coordinator/credentials.h"

namespace halay::coordinator {

inline constexpr size_t kMaxScrapeRequestBytes = 8192;

// The whole response to what a client has sent so far, or nothing if the
// request is incomplete and under the limit. Only an admitted client causes a
// call of `metrics`.
std::optional<std::string> AnswerScrape(
    std::string_view received, const Credentials& credentials,
    absl::FunctionRef<std::string()> metrics);

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_METRICS_HTTP_H_
