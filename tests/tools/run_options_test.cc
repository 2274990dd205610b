#include "tools/launcher/run_options.h"

#include <optional>

#include "gtest/gtest.h"
#include "tools/launcher/host_list.h"

namespace halay::launcher {
namespace {

// Sizes are {nominal, min, max, first}.

TEST(ChooseSizesTest, WithoutAScript) {
  const std::optional<int> none;
  EXPECT_EQ(ChooseSizes({.ranks = 3}, none), (Sizes{3, 3, 3, 3}));
  EXPECT_EQ(ChooseSizes({.ranks = 3, .min_ranks = 1}, none),
            (Sizes{3, 1, 3, 3}));
  EXPECT_EQ(ChooseSizes({.min_ranks = 2}, none), (Sizes{2, 2, 2, 2}));
  EXPECT_EQ(ChooseSizes({.min_ranks = 2, .max_ranks = 4}, none),
            (Sizes{4, 2, 4, 4}));
}

TEST(ChooseSizesTest, WithAScript) {
  EXPECT_EQ(ChooseSizes({}, 3), (Sizes{3, 3, kMaxSlots, 3}));
  EXPECT_EQ(ChooseSizes({}, 0), (Sizes{1, 1, kMaxSlots, 1}));
  EXPECT_EQ(ChooseSizes({.ranks = 2, .max_ranks = 4}, 9), (Sizes{2, 2, 4, 4}));
  EXPECT_EQ(ChooseSizes({.ranks = 4, .min_ranks = 2}, 3),
            (Sizes{4, 2, kMaxSlots, 3}));
}

}  // namespace
}  // namespace halay::launcher
