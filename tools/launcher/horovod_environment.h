// The HOROVOD_ variables: those that the user sets, and those that ranks get.

#ifndef HALAY_TOOLS_LAUNCHER_HOROVOD_ENVIRONMENT_H_
#define HALAY_TOOLS_LAUNCHER_HOROVOD_ENVIRONMENT_H_

#include <vector>

#include "tools/launcher/hosts/seating.h"
#include "tools/launcher/process.h"
#include "tools/launcher/setting.h"

namespace halay::launcher {

// The user's, by name, whether they mean anything here or not.
std::vector<Setting> ReadHorovodEnvironment();

void AddHorovodVariables(int slot, int size, const Seating::Seat& seat,
                         bool elastic, Command& command);

}  // namespace halay::launcher

#endif  // HALAY_TOOLS_LAUNCHER_HOROVOD_ENVIRONMENT_H_
