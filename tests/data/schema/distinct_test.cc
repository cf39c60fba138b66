#include <algorithm>
#include <future>

#include "data/schema/distinct.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

TEST(DistinctCounter, IsExactForFewAndCloseForManyInAnyGrouping) {
  for (const std::uint64_t count : {8000, 300000}) {
    data::schema::DistinctCounter whole;
    std::vector<data::schema::DistinctCounter> parts(2);
    for (std::uint64_t index = 0; index < 2 * count; ++index) {
      whole.add(scatter(index % count));
      parts[index < count / 7 ? 0 : 1].add(scatter(index / 2));
    }
    parts[0].merge(parts[1]);
    EXPECT_EQ(parts[0].count(), whole.count());
    EXPECT_NEAR(whole.count(), count, count == 8000 ? 0 : 15000);
  }
}

}  // namespace
}  // namespace lockstep::testing
