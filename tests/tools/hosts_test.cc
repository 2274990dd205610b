#include <map>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tools/launcher/hosts/routes.h"
#include "tools/launcher/hosts/seating.h"

namespace halay::launcher {
namespace {

using network::Interface;
using Slots = std::set<int>;

TEST(SeatingTest, ASlotStaysOnItsHost) {
  Seating seating;
  EXPECT_EQ(seating.Choose({{"a", 2}, {"b", 2}, {"c", 2}}, 3),
            (Slots{0, 1, 2}));
  EXPECT_EQ(seating.Choose({{"c", 2}, {"b", 2}}, 3), (Slots{2, 3, 4}));
  EXPECT_EQ(seating.SeatOf(2).host, "b");
  EXPECT_EQ(seating.SeatOf(2).local_size, 1);
  EXPECT_EQ(seating.SeatOf(4).host, "c");
  EXPECT_EQ(seating.SeatOf(4).local_rank, 1);
  // A host that comes back does not push running ranks out.
  EXPECT_EQ(seating.Choose({{"a", 2}, {"b", 2}, {"c", 2}}, 4),
            (Slots{0, 2, 3, 4}));
  EXPECT_EQ(seating.Choose({{"c", 1}}, 4), Slots{3});
}

TEST(RoutesTest, ASharedSubnetBeatsAFasterOneAndSpeedBeatsOrder) {
  const Interface slow = {"eth0", "", "slow", 1000};
  const Interface fast = {"ib0", "", "fast", 100000};
  const Interface renamed = {"ens5", "", "slow", 10000};
  const auto both =
      ChooseInterfaces({{"a", {slow, fast}}, {"b", {renamed, fast}}});
  EXPECT_EQ(both.at("a").name, "ib0");
  EXPECT_EQ(both.at("b").name, "ib0");
  const auto mixed =
      ChooseInterfaces({{"a", {slow, fast}}, {"b", {renamed}}, {"c", {}}});
  EXPECT_EQ(mixed.at("a").name, "eth0");
  EXPECT_EQ(mixed.at("b").name, "ens5");
  EXPECT_FALSE(mixed.contains("c"));
}

}  // namespace
}  // namespace halay::launcher
