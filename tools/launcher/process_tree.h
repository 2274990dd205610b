// Finds and signals whatever a job has started, however deep.
//
// The caller must be a child subreaper, so that orphans stay its descendants.
// Its own process group is never touched: a shell may have put children there
// that are no part of the job, as in `halay run ... > >(tee log)`.

#ifndef HALAY_TOOLS_LAUNCHER_PROCESS_TREE_H_
#define HALAY_TOOLS_LAUNCHER_PROCESS_TREE_H_

#include <sys/types.h>

#include <set>

namespace halay::launcher {

// The process groups that hold a descendant of this process, but for `spared`
// and all below them.
std::set<pid_t> DescendantGroups(const std::set<pid_t>& spared = {});

void SignalDescendants(int signal, const std::set<pid_t>& spared = {});

// Kills and reaps them all, discarding their exit statuses. Gives up after a
// while on any that the kernel will not let die.
void KillDescendants();

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_PROCESS_TREE_H_
