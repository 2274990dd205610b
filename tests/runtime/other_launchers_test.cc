#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/session.h"

namespace halay {
namespace {

using ::testing::HasSubstr;
using ::testing::MatchesRegex;

// "RANK/SIZE LOCAL_RANK/LOCAL_SIZE COORDINATOR" under those variables, or the
// error.
std::string Place(const std::string& variables) {
  std::vector<std::string> names;
  for (const std::string_view entry : absl::StrSplit(
           "HALAY_RANK= HALAY_SIZE= HALAY_COORDINATOR= " + variables, ' ')) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(entry, '=');
    setenv(parts.first.c_str(), parts.second.c_str(), 1);
    names.push_back(parts.first);
  }
  const absl::StatusOr<SessionOptions> options =
      SessionOptions::FromEnvironment();
  for (const std::string& name : names) unsetenv(name.c_str());
  if (!options.ok()) return std::string(options.status().message());
  return absl::StrCat(options->rank, "/", options->size, " ",
                      options->local_rank, "/", options->local_size, " ",
                      options->coordinator);
}

const std::string kSlurm =
    "SLURM_PROCID=6 SLURM_NTASKS=7 SLURM_LOCALID=0 "
    "SLURM_TASKS_PER_NODE=2(x3),1 ";

TEST(OtherLaunchersTest, SlurmsListsAreExpanded) {
  EXPECT_THAT(
      Place(kSlurm + "SLURM_NODEID=3 SLURM_STEP_NODELIST=gpu[03-05,9]a,cpu1"),
      MatchesRegex("6/7 0/1 gpu03a:2[0-8][0-9]{3}"));
  EXPECT_THAT(Place(kSlurm + "SLURM_NODEID=2 SLURM_JOB_NODELIST=r[1,2]n[7-8]"),
              MatchesRegex("6/7 0/2 r1n7:.*"));
  EXPECT_THAT(Place(kSlurm + "SLURM_NODEID=4"),
              HasSubstr("SLURM_TASKS_PER_NODE is \"2(x3),1\""));
}

TEST(OtherLaunchersTest, ABatchScriptRunsAlone) {
  EXPECT_EQ(Place(kSlurm + "ENVIRONMENT=BATCH"), "0/1 0/1 ");
  EXPECT_EQ(Place(kSlurm + "ENVIRONMENT=BATCH SLURM_STEP_ID=0"), "6/7 0/2 ");
}

TEST(OtherLaunchersTest, TheInnermostLauncherCounts) {
  const std::string mpi =
      "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 "
      "OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3";
  EXPECT_EQ(Place(kSlurm + mpi), "2/3 2/3 ");
  EXPECT_EQ(Place(kSlurm + mpi + " RANK=1 WORLD_SIZE=2 MASTER_ADDR=localhost"),
            "1/2 1/2 ");
  EXPECT_EQ(Place(kSlurm + mpi + " HALAY_SIZE=1"), "0/1 0/1 ");
  EXPECT_EQ(Place(kSlurm + "PMI_RANK=1 PMI_SIZE=2"), "6/7 0/2 ");
}

TEST(OtherLaunchersTest, KubeflowHasOneRankOnEachNode) {
  const std::string node = "PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=job-0";
  EXPECT_THAT(Place(node), MatchesRegex("1/2 0/1 job-0:[0-9]+"));
  EXPECT_EQ(Place(node + " HALAY_COORDINATOR=other:9"), "1/2 0/1 other:9");
}

TEST(OtherLaunchersTest, AnErrorNamesTheVariable) {
  EXPECT_THAT(Place("RANK=2 WORLD_SIZE=2 MASTER_ADDR=a"),
              HasSubstr("RANK is \"2\""));
  EXPECT_EQ(Place("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 MASTER_ADDR=a"),
            "LOCAL_RANK is set, but LOCAL_WORLD_SIZE is not");
  EXPECT_EQ(Place("RANK=high WORLD_SIZE=large"), "0/1 0/1 ");
}

TEST(OtherLaunchersTest, SeveralHostsWithoutAnAddressAreToldWhatToSet) {
  const SessionOptions options = {.rank = 1, .size = 2, .hosted_job = "job"};
  EXPECT_THAT(Session::Start(options).status().message(),
              HasSubstr("HALAY_COORDINATOR=HOST:PORT"));
}

}  // namespace
}  // namespace halay
