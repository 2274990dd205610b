#ifndef HALAY_COORDINATOR_METRICS_TEXT_H_
#define HALAY_COORDINATOR_METRICS_TEXT_H_

#include <string>

#include "proto/coordinator.pb.h"

namespace halay::coordinator {

// In Prometheus's text format, version 0.0.4. docs/status.md lists the series.
std::string MetricsText(const proto::JobStatus& job);

// "running".
std::string StateName(proto::RankStatus::State state);

}  // namespace halay::coordinator

#endif  // HALAY_COORDINATOR_METRICS_TEXT_H_
