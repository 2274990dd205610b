#include "tools/launcher/hosts/surroundings.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "runtime/launch_contract.h"
#include "runtime/variables.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/small_file.h"

namespace halay::launcher {
namespace {

// One that ends in _ stands for all that begin so.
constexpr auto kPassedOn = std::to_array<std::string_view>(
    {"FI_", "HALAY_", "HF_", "HOROVOD_", "NCCL_", "UCX_", "LD_LIBRARY_PATH",
     "OMP_NUM_THREADS", "PATH", "PYTHONPATH", "PYTHONUNBUFFERED"});
// horovodrun passes on all others. These are about this host or this login.
constexpr auto kKeptBack = std::to_array<std::string_view>(
    {"BASH_FUNC_", "SSH_", "XDG_", "CUDA_VISIBLE_DEVICES", "DISPLAY", "HOME",
     "HOSTNAME", "LOGNAME", "OLDPWD", "SHELL", "TMPDIR", "USER", "HALAY_HOST",
     "HALAY_TOKEN_FILE"});

bool IsAmong(std::span<const std::string_view> patterns,
             std::string_view name) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return pattern.ends_with('_') ? name.starts_with(pattern) : name == pattern;
  });
}

}  // namespace

absl::StatusOr<Message> DescribeSurroundings(const RunOptions& options) {
  std::map<std::string, std::string> variables;
  for (char** next = environ; *next != nullptr; ++next) {
    std::pair<std::string, std::string> entry =
        absl::StrSplit(*next, absl::MaxSplits('=', 1));
    if ((options.horovod || IsAmong(kPassedOn, entry.first)) &&
        !IsAmong(kKeptBack, entry.first)) {
      variables.insert(std::move(entry));
    }
  }
  // The other hosts need not have the file.
  if (IsSet(kTokenFileVariable) && !IsSet(kTokenVariable)) {
    const absl::StatusOr<std::string> token =
        ReadSmallFile(std::string(Variable(kTokenFileVariable)));
    if (!token.ok()) return token.status();
    variables[kTokenVariable] = absl::StripAsciiWhitespace(*token);
  }
  // So that a PATH from -x finds the program.
  for (const auto& [name, value] : options.environment) variables[name] = value;

  std::error_code error;
  Message message = {kEnter, std::filesystem::current_path(error).string()};
  for (const auto& [name, value] : variables) {
    message.Add(name);
    message.Add(value);
  }
  return message;
}

}  // namespace halay::launcher
