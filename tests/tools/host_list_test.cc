#include "tools/launcher/host_list.h"

#include <string>
#include <string_view>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace halay::launcher {
namespace {

using ::testing::HasSubstr;
using Hosts = std::vector<HostSlots>;

Hosts Parse(std::string_view text) {
  const auto hosts = ParseHostList(text, /*default_slots=*/7);
  EXPECT_TRUE(hosts.ok()) << hosts.status();
  return hosts.value_or(Hosts{});
}

std::string Refusal(std::string_view text) {
  return std::string(ParseHostList(text).status().message());
}

TEST(HostListTest, TakesEverySpelling) {
  for (const char* text :
       {"node-1:2", "Node-1 : 2\n", "node-1 slots=2", "node-1\tslots = 2 # GPU",
        "\xEF\xBB\xBF# Hosts\r\n\r\n  node-1:2 \r\n", "node-1:2\nnode-1:2\n"}) {
    EXPECT_EQ(Parse(text), (Hosts{{"node-1", 2}})) << text;
  }
}

TEST(HostListTest, PassesOverOpenMpisLimit) {
  EXPECT_EQ(Parse("a slots=2 max_slots=4\nb slots=3\tmax-slots=8"),
            (Hosts{{"a", 2}, {"b", 3}}));
  EXPECT_THAT(Refusal("a slots=2 max_slots="), HasSubstr("is not HOST"));
}

TEST(HostListTest, NamesUtf16) {
  EXPECT_THAT(Refusal(std::string_view("\xFF\xFEh\0\r\0\n\0", 8)),
              HasSubstr("is in UTF-16"));
}

TEST(HostListTest, KeepsTheOrderAndFillsInSlots) {
  EXPECT_EQ(
      Parse("b\n10.0.0.1:0\n[fe80::1%eth0]:3\n[::1]"),
      (Hosts{{"b", 7}, {"10.0.0.1", 0}, {"fe80::1%eth0", 3}, {"::1", 7}}));
  EXPECT_EQ(Parse(""), Hosts{});
}

TEST(HostListTest, NamesTheLineThatItRefuses) {
  for (const std::string line :
       {"a:", ":2", "a:-1", "a:1.5", "a:4097", "a:99999999999", "a b", "::1",
        "[::1", "[]:1", "a:1,b:1", "a slots", "ok:2", "# x\rb:1"}) {
    EXPECT_THAT(Refusal("ok\n" + line), HasSubstr("line 2, '")) << line;
  }
}

TEST(HostListTest, QuotesOnlyShortPrintableText) {
  EXPECT_THAT(Refusal("\x1b[2J"), HasSubstr("'\\x1b[2J'"));
  EXPECT_LT(Refusal(std::string(10000, 'a')).size(), 200U);
}

}  // namespace
}  // namespace halay::launcher
