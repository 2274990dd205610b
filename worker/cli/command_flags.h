// The flags of each command, and the groups that commands share.

#ifndef HALAY_WORKER_CLI_COMMAND_FLAGS_H_
#define HALAY_WORKER_CLI_COMMAND_FLAGS_H_

#include <string_view>

#include "worker/cli/flags.h"
#include "worker/options.h"

namespace halay::worker {

// Declare sets the command's defaults and adds its flags. Check runs on what
// was parsed, fills in what follows from it, and throws models::InputError.
void DeclareClassify(Flags& flags, Options& options);
void CheckClassify(Options& options);
void DeclarePredict(Flags& flags, Options& options);
void CheckPredict(Options& options);
void DeclarePretrain(Flags& flags, Options& options);
void CheckPretrain(Options& options);
void DeclareSquad(Flags& flags, Options& options);
void CheckSquad(Options& options);
void DeclarePrepare(Flags& flags, Options& options);
void CheckPrepare(Options& options);
void DeclareExport(Flags& flags, Options& options);
void CheckExport(Options& options);
void DeclareFetch(Flags& flags, Options& options);
void CheckFetch(Options& options);

void AddSeedFlag(Flags& flags, Options& options);
void AddTokenizerFlag(Flags& flags, Options& options);
Flag& AddModelTypeFlag(Flags& flags, Options& options);
void AddSquadVersionFlags(Flags& flags, Options& options);
void AddPrefixFlag(Flags& flags, Options& options);
void SettlePrefix(Options& options);

// For every command that runs a model. This group and the next choose their own
// sections, and so come after a command's own flags.
void AddDeviceFlags(Flags& flags, Options& options);

// For every command that trains: all but the rate, the batch and the epochs.
void AddTrainingFlags(Flags& flags, Options& options);
void CheckTraining(Options& options);

// Whether the command line gave it. `flag` is a first name, without dashes.
bool IsGiven(const Options& options, std::string_view flag);

// Throws models::InputError with `what` unless `holds`.
void Require(bool holds, std::string_view what);

}  // namespace halay::worker

#endif  // HALAY_WORKER_CLI_COMMAND_FLAGS_H_
