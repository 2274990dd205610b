#include "tools/launcher/horovod_environment.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/launch_contract.h"
#include "runtime/setting_variables.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

std::set<std::string> NamesToPassOver() {
  // Process sets can always be added.
  std::set<std::string> names = {"HOROVOD_DYNAMIC_PROCESS_SETS"};
  // What an outer job gave this process is no setting.
  Command rank;
  AddHorovodVariables(0, 1, {}, /*elastic=*/false, rank);
  for (const auto& [name, value] : rank.environment) names.insert(name);
  for (const auto& [own, theirs] :
       {std::pair(kTimelineVariable, kHorovodTimelineVariable),
        std::pair(kStartTimeoutVariable, kHorovodStartTimeoutVariable)}) {
    const char* value = std::getenv(own);
    if (value != nullptr && *value != '\0') names.insert(theirs);
  }
  return names;
}

}  // namespace

std::vector<Setting> ReadHorovodEnvironment() {
  const std::set<std::string> passed_over = NamesToPassOver();
  std::vector<Setting> settings;
  for (char** next = environ; *next != nullptr; ++next) {
    const std::pair<std::string, std::string> entry =
        absl::StrSplit(*next, absl::MaxSplits('=', 1));
    const auto& [name, value] = entry;
    if (name.starts_with("HOROVOD_") && !value.empty() &&
        !passed_over.contains(name)) {
      settings.push_back({.name = name, .typed = name, .value = value});
    }
  }
  std::ranges::sort(settings, {}, &Setting::name);
  return settings;
}

void AddHorovodVariables(int slot, int size, const Seating::Seat& seat,
                         bool elastic, Command& command) {
  // An elastic job may have grown past its first size.
  const std::string ranks = absl::StrCat(std::max(size, slot + 1));
  command.environment.insert(
      {{"HOROVOD_RANK", absl::StrCat(slot)},
       {"HOROVOD_SIZE", ranks},
       {"HOROVOD_LOCAL_RANK", absl::StrCat(seat.local_rank)},
       {"HOROVOD_LOCAL_SIZE", absl::StrCat(seat.local_size)},
       {"HOROVOD_CROSS_RANK", absl::StrCat(seat.cross_rank)},
       {"HOROVOD_CROSS_SIZE", absl::StrCat(seat.cross_size)},
       {"HOROVOD_HOSTNAME", NameOf(seat.host)},
       {"HOROVOD_ELASTIC", std::nullopt}});
  if (elastic) command.environment["HOROVOD_ELASTIC"] = "1";
}

}  // namespace halay::launcher
