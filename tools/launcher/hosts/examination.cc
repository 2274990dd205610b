#include "tools/launcher/hosts/examination.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/network/interfaces.h"
#include "tools/launcher/brief_run.h"
#include "tools/launcher/gpus.h"
#include "tools/launcher/hosts/agent_protocol.h"
#include "tools/launcher/placement.h"
#include "tools/launcher/process.h"
#include "tools/launcher/unique_fd.h"

namespace halay::launcher {
namespace {

using enum Finding::Level;

constexpr int kOldestDriver = 525;  // For CUDA 12.
constexpr uint64_t kMebibyte = uint64_t{1} << 20;
constexpr uint64_t kRoomyShm = 1024 * kMebibyte;
constexpr rlim_t kEnoughFiles = 1024;

// Running each shows that its libraries load.
Finding CheckPrograms() {
  for (const char* name : {"halay-coordinator", "halay-worker"}) {
    const absl::StatusOr<std::string> answer =
        AnswerOf({PreferSibling(name), "--version"});
    if (!answer.ok()) {
      return {kFailure, "programs", std::string(answer.status().message()),
              "install all of Halay here, in an environment that has its "
              "libraries"};
    }
    const std::string_view version = absl::StripAsciiWhitespace(*answer);
    if (!version.ends_with(HALAY_VERSION)) {
      return {
          kFailure, "programs",
          absl::StrCat(name, " says ", version,
                       ", and halay is " HALAY_VERSION),
          "remove the other installation from PATH, or install this one whole"};
    }
  }
  return {
      kGood, "programs",
      absl::StrCat("Halay " HALAY_VERSION " for ",
                   HALAY_WITH_NCCL != 0 ? "GPUs" : "CPUs", ", ", OwnProgram())};
}

Finding CheckProcessors() {
  const absl::StatusOr<std::vector<Core>> cores = AllowedCores();
  if (!cores.ok()) {
    return {kFailure, "processors", std::string(cores.status().message()),
            "mount /sys and /proc"};
  }
  struct sysinfo system = {};
  sysinfo(&system);
  std::string text = absl::StrCat(cores->size(), " cores, ",
                                  system.totalram * system.mem_unit / kMebibyte,
                                  " MiB of memory");
  if (const std::optional<double> quota = CpuQuota())
    absl::StrAppend(&text, ", a quota of ", *quota, " processors");
  return {kGood, "processors", text};
}

std::vector<Finding> CheckGpus() {
  const absl::StatusOr<std::vector<Gpu>> gpus = ListGpus();
  if (!gpus.ok()) {
    return {{kFailure, kGpuTopic, std::string(gpus.status().message()),
             "load or reinstall NVIDIA's driver, or restart the host"}};
  }
  if (gpus->empty()) {
    if (HALAY_WITH_NCCL == 0) return {{kGood, kGpuTopic, "none"}};
    return {{kWarning, kGpuTopic, "none",
             "to train on GPUs install NVIDIA's driver, and give a container "
             "its GPUs"}};
  }
  const Gpu& first = gpus->front();
  std::vector<Finding> findings = {
      {kGood, kGpuTopic,
       absl::StrCat(gpus->size(), " of ", first.name, ", driver ",
                    first.driver)}};
  int driver = 0;
  if (HALAY_WITH_NCCL == 0) {
    findings.push_back({kWarning, "CUDA", "this build of Halay cannot use GPUs",
                        "install the CUDA build"});
  } else if (absl::SimpleAtoi(first.driver.substr(0, first.driver.find('.')),
                              &driver) &&
             driver < kOldestDriver) {
    findings.push_back(
        {kFailure, "CUDA", "the driver is too old for CUDA 12",
         absl::StrCat("install driver ", kOldestDriver, " or later")});
  }
  for (size_t i = 0; i < gpus->size(); ++i) {
    const Gpu& gpu = (*gpus)[i];
    if (gpu.used_mebibytes * 10 <= gpu.mebibytes) continue;
    findings.push_back({kWarning, "GPU memory",
                        absl::StrCat("GPU ", i, " has ", gpu.used_mebibytes,
                                     " of ", gpu.mebibytes, " MiB in use"),
                        "end the processes that nvidia-smi lists"});
  }
  return findings;
}

Finding CheckSharedMemory(bool has_gpus) {
  constexpr const char* kTopic = "shared memory";
  const UniqueFd file(memfd_create("halay-doctor", MFD_CLOEXEC));
  if (!file.valid()) {
    return {kWarning, kTopic,
            absl::StrCat("memfd_create fails: ", std::strerror(errno)),
            "allow it in the container's seccomp profile; ranks use the slower "
            "network meanwhile"};
  }
  if (rlimit limit = {};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    return {kWarning, kTopic,
            absl::StrCat("the limit on files, ", limit.rlim_cur / kMebibyte,
                         " MiB, bounds it too"),
            "ulimit -f unlimited"};
  }
  struct statvfs shm = {};
  statvfs("/dev/shm", &shm);
  const uint64_t room = shm.f_bavail * shm.f_frsize;
  const std::string text =
      absl::StrCat("/dev/shm has ", room / kMebibyte, " MiB free");
  if (room >= kRoomyShm || !has_gpus) return {kGood, kTopic, text};
  return {kWarning, kTopic, text,
          "NCCL wants more: use docker run --shm-size 8g, or an emptyDir with "
          "medium Memory"};
}

std::vector<Finding> CheckNetwork() {
  std::vector<std::string> devices;
  for (const network::Interface& one : network::ListInterfaces()) {
    devices.push_back(absl::StrCat(one.name, " ", one.address));
  }
  const std::vector<std::string> rdma = network::RdmaPorts();
  devices.insert(devices.end(), rdma.begin(), rdma.end());
  std::vector<Finding> findings = {
      {kGood, "network",
       devices.empty() ? "loopback only" : absl::StrJoin(devices, ", ")}};
  if (rlimit limit = {}; !rdma.empty() &&
                         getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
                         limit.rlim_cur != RLIM_INFINITY) {
    findings.push_back(
        {kWarning, "locked memory", "it is limited, and RDMA needs it",
         "ulimit -l unlimited, or docker run --ulimit memlock=-1"});
  }
  if (rlimit limit = {};
      getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_max < kEnoughFiles) {
    findings.push_back(
        {kWarning, "open files", absl::StrCat("at most ", limit.rlim_max),
         "raise ulimit -n; a rank has a connection to each peer"});
  }
  // Never closed, since it patches this process as it loads.
  if (dlopen("libucp.so.0", RTLD_LAZY | RTLD_LOCAL) == nullptr) {
    findings.push_back({kWarning, "UCX", dlerror(),
                        "install ucx in Halay's environment; a job on several "
                        "hosts needs it"});
  }
  return findings;
}

}  // namespace

std::vector<Finding> ExamineThisHost() {
  std::vector<Finding> findings = {CheckPrograms(), CheckProcessors()};
  const std::vector<Finding> gpus = CheckGpus();
  findings.insert(findings.end(), gpus.begin(), gpus.end());
  findings.push_back(
      CheckSharedMemory(/*has_gpus=*/gpus.front().text != "none"));
  for (const Finding& finding : CheckNetwork()) findings.push_back(finding);
  return findings;
}

Message Spell(const std::vector<Finding>& findings) {
  Message message = {kExamined};
  for (const Finding& finding : findings) {
    message.Add(static_cast<int>(finding.level));
    for (const std::string& text :
         {finding.topic, finding.text, finding.advice})
      message.Add(text);
  }
  return message;
}

std::vector<Finding> FindingsIn(const Message& message) {
  std::vector<Finding> findings;
  for (size_t i = 1; i < message.words().size(); i += 4) {
    const int level =
        std::clamp(message.Number(i), 0, static_cast<int>(kFailure));
    findings.push_back({static_cast<Finding::Level>(level), message.Text(i + 1),
                        message.Text(i + 2), message.Text(i + 3)});
  }
  return findings;
}

}  // namespace halay::launcher
