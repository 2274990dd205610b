#include "tools/launcher/kubernetes/manifests.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "yaml-cpp/emitter.h"

namespace halay::launcher::kubernetes {
namespace {

// Generated from job.yaml.in and secret.yaml.in.
#include "tools/launcher/kubernetes/templates.inc"

using Values = std::map<std::string, std::string>;

// In ASCII, since YAML takes some other characters for line breaks.
std::string Quoted(const std::string& text) {
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeNonAscii);
  out << YAML::DoubleQuoted << text;
  return out.c_str();
}

std::string QuotedIfAny(const std::string& text) {
  return text.empty() ? "" : Quoted(text);
}

// The kubelet expands $(NAME) in arguments and variables, and makes $ of $$.
std::string Literal(const std::string& text) {
  std::string kept;
  for (const char letter : text) {
    if (kept.ends_with('$') && (letter == '$' || letter == '(')) kept += '$';
    kept += letter;
  }
  return Quoted(kept);
}

std::string NumberIfAny(int number) {
  return number > 0 ? absl::StrCat(number) : "";
}

// Replaces each %NAME%. A line with an empty one is left out, and a line that
// is nothing else is repeated for each line of its value.
std::string Fill(std::string_view text, const Values& values) {
  std::string filled;
  for (const std::string_view line :
       absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const size_t indent = line.find_first_not_of(' ');
    bool wanted = true;
    for (const auto& [name, value] : values)
      wanted &= !value.empty() || line.find(name) == std::string_view::npos;
    if (!wanted) continue;
    absl::StrAppend(&filled,
                    absl::StrReplaceAll(
                        absl::StrReplaceAll(line, values),
                        {{"\n", absl::StrCat("\n", line.substr(0, indent))}}),
                    "\n");
  }
  return filled;
}

void AddLine(std::string& lines, std::string_view line) {
  absl::StrAppend(&lines, lines.empty() ? "" : "\n", line);
}

std::string Resources(const JobSpec& job) {
  std::string requests;
  std::string limits;
  const auto add = [](std::string& to, const char* name,
                      const std::string& amount) {
    if (amount.empty()) return;
    absl::StrAppend(&to, to.empty() ? "" : ", ", name, ": ", Quoted(amount));
  };
  // A limit on processors would throttle the ranks in the middle of a step.
  add(requests, "cpu",
      job.cpus.empty() ? absl::StrCat(job.ranks_per_node) : job.cpus);
  add(limits, "memory", job.memory);
  add(limits, "nvidia.com/gpu", NumberIfAny(job.gpus_per_node));
  add(limits, "vpc.amazonaws.com/efa", NumberIfAny(job.efa_per_node));
  // What AWS's own example gives the EFA driver.
  add(limits, "hugepages-2Mi", job.efa_per_node > 0 ? "5120Mi" : "");
  return absl::StrCat("requests: {", requests, "}\nlimits: {", limits, "}");
}

}  // namespace

std::string WriteManifests(const JobSpec& job) {
  Values values = {
      {"%NAME%", job.name},
      {"%QUOTED_NAME%", Quoted(job.name)},
      {"%NAMESPACE%", QuotedIfAny(job.name_space)},
      {"%IMAGE%", Quoted(job.image)},
      {"%NODES%", absl::StrCat(job.nodes)},
      {"%RANKS%", absl::StrCat(job.nodes * job.ranks_per_node)},
      {"%RESTARTS%", absl::StrCat(job.max_restarts)},
      {"%HEARTBEAT%", absl::StrCat(job.heartbeat_seconds)},
      {"%STALL_WARNING%", absl::StrCat(job.stall_warning_seconds)},
      {"%STALL_TIMEOUT%", absl::StrCat(job.stall_timeout_seconds)},
      {"%SECRET%", Quoted(job.secret.empty() ? job.name : job.secret)},
      {"%TOKEN%", Quoted(job.token)},
      {"%ACCOUNT%", QuotedIfAny(job.service_account)},
      {"%CLAIM%", QuotedIfAny(job.claim)},
      {"%MOUNT%", job.claim.empty() ? "" : Quoted(job.mount)},
      {"%FOLDER%", Quoted(job.claim.empty() ? "/tmp" : job.mount)},
      {"%GPU_TAINT%", job.gpus_per_node > 0 ? "nvidia.com/gpu" : ""},
      {"%RESOURCES%", Resources(job)}};
  for (const std::string& word : job.command)
    AddLine(values["%ARGUMENTS%"], "- " + Literal(word));
  Values environment = job.environment;
  environment.try_emplace("HOME", "/tmp");  // Nothing else can be written.
  // A replacement then needs no hub, whose outage would count as bad input.
  if (!job.claim.empty())
    environment.try_emplace("HF_HOME", job.mount + "/.cache/huggingface");
  // PyTorch asks for the user's name, which /etc/passwd may lack.
  environment.try_emplace("USER", "halay");
  for (const auto& [name, value] : environment) {
    AddLine(values["%VARIABLES%"],
            absl::StrCat("- {name: ", Quoted(name), ", value: ", Literal(value),
                         "}"));
  }
  return (job.secret.empty() ? Fill(kSecretTemplate, values) : "") +
         Fill(kJobTemplate, values);
}

}  // namespace halay::launcher::kubernetes
