#include "tools/launcher/hosts/command_words.h"

#include <optional>
#include <string>

#include "absl/strings/str_cat.h"

namespace halay::launcher {

// Each item is a tag, a name and a value.

void AddCommand(const Command& command, Message& message) {
  const auto add = [&](const char* tag, const absl::AlphaNum& name,
                       const std::string& value = "") {
    message.Add(tag);
    message.Add(name);
    message.Add(value);
  };
  for (const std::string& argument : command.arguments) add("word", argument);
  for (const auto& [name, value] : command.environment) {
    add(value ? "set" : "unset", name, value.value_or(""));
  }
  for (const auto& [name, value] : command.defaults)
    add("default", name, value);
  for (const int cpu : command.cpus) add("cpu", cpu);
}

Command CommandIn(const Message& message, size_t first) {
  Command command;
  for (size_t i = first; i < message.words().size(); i += 3) {
    const std::string tag = message.Text(i);
    const std::string name = message.Text(i + 1);
    if (tag == "word") command.arguments.push_back(name);
    if (tag == "set") command.environment[name] = message.Text(i + 2);
    if (tag == "unset") command.environment[name] = std::nullopt;
    if (tag == "default") command.defaults[name] = message.Text(i + 2);
    if (tag == "cpu") command.cpus.push_back(message.Number(i + 1));
  }
  return command;
}

}  // namespace halay::launcher
