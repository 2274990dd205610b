// Every option of `halay run`, under all of its names, and what it does.

#ifndef HALAY_TOOLS_LAUNCHER_OPTION_TABLE_H_
#define HALAY_TOOLS_LAUNCHER_OPTION_TABLE_H_

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tools/launcher/run_options.h"
#include "tools/launcher/setting.h"

namespace halay::launcher {

// RunOptions, and what can only be judged once every setting is in.
struct Draft : RunOptions {
  std::optional<std::string> host_list;
  std::optional<std::string> host_file;
  std::optional<std::string> config_file;
  std::optional<int> nodes;
  std::optional<int> node_index;
  std::optional<Setting> node_ranks;
  std::optional<std::string> coordinator;
  bool external_coordinator = false;
  std::optional<std::string> master_address;
  int master_port = 29500;
  // The coordinator's flags that a disabled stall check turns to 0.
  std::set<std::string> silenced;
};

struct Option {
  enum class Role {
    kPlain,
    kElastic,       // Means something only in an elastic job.
    kRestartLimit,  // Likewise, and whoever gives it counts on one.
    kSwitch,        // Beats the settings it governs, from the same source.
  };

  // With spaces between: flags (with _ for - after the first two), variables,
  // and SECTION.KEY of a config file.
  std::string_view names;
  int values = 1;  // How many words follow a flag.
  // Null for one of Horovod's that means nothing here.
  absl::Status (*apply)(const Setting& setting, Draft& draft) = nullptr;
  Role role = Role::kPlain;
};

// Null if there is none.
const Option* FindOption(std::string_view name);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_OPTION_TABLE_H_
