// A command as words of a message.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_COMMAND_WORDS_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_COMMAND_WORDS_H_

#include "tools/launcher/hosts/message_pipe.h"
#include "tools/launcher/process.h"

namespace halay::launcher {

// Descriptors stay behind.
void AddCommand(const Command& command, Message& message);

// From the word at `first` on.
Command CommandIn(const Message& message, size_t first);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_COMMAND_WORDS_H_
