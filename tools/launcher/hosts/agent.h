// `halay agent`: starts and watches ranks for a launcher on another host, which
// it hears on stdin and answers on stdout. Nothing that it starts outlives that
// conversation.

#ifndef HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_H_
#define HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_H_

namespace halay::launcher {

// Call it in the supervisor, with the descriptor that RunGuarded provides.
int RunAgent(int signals);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOSTS_AGENT_H_
