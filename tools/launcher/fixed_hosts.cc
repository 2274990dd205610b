#include "tools/launcher/fixed_hosts.h"

#include <string_view>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tools/launcher/host_list.h"
#include "tools/launcher/setting.h"
#include "tools/launcher/small_file.h"
#include "tools/launcher/this_host.h"

namespace halay::launcher {
namespace {

absl::StatusOr<std::vector<HostSlots>> Read(std::string_view source,
                                            std::string_view lines,
                                            int default_slots,
                                            std::string_view unit) {
  const absl::StatusOr<std::vector<HostSlots>> hosts =
      ParseHostList(lines, default_slots, Repeats::kAdd, unit);
  if (!hosts.ok()) return Refuse(source, ": ", hosts.status().message());
  if (hosts->empty()) return Refuse(source, " lists no host");
  return MergeThisHost(*hosts);
}

}  // namespace

absl::StatusOr<std::vector<HostSlots>> ReadListedHosts(const std::string& list,
                                                       int default_slots) {
  return Read("-H", absl::StrReplaceAll(list, {{",", "\n"}}), default_slots,
              "entry");
}

absl::StatusOr<std::vector<HostSlots>> ReadHostFile(const std::string& path,
                                                    int default_slots) {
  const absl::StatusOr<std::string> text = ReadSmallFile(path);
  if (!text.ok()) return text.status();
  return Read(path, *text, default_slots, "line");
}

}  // namespace halay::launcher
