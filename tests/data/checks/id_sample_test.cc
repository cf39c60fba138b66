#include <fmt/format.h>

#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Values = DataTest;

TEST_F(Values, IdsInAnotherSpellingAreRefusedBeforeTraining) {
  using Spell = std::function<std::string(int)>;
  const auto as = [](const char* form) -> Spell {
    return [=](int n) { return fmt::format(fmt::runtime(form), n); };
  };
  const auto outcome = [&](const Spell& trained, const Spell& tested, bool allows = false) {
    const auto table = [](const Spell& spell) {
      return "c,label\n" +
             lines(40, [&](int row) { return fmt::format("{},{}", spell(row % 8 + 1), row % 2); });
    };
    return refusal(
        table(trained),
        {.test = {scratch_.write("test.csv", table(tested))}, .categories = {"c"}, .allows_unseen = allows});
  };
  EXPECT_THAT(outcome(as("{:05}"), as("{}")),
              AllOf(HasSubstr("test.csv:2: error: most ids in column \"c\""), HasSubstr("\"1\""),
                    HasSubstr("\"00001\""), HasSubstr("data.unseen")));
  for (const auto& [trained, tested] : {std::pair("{}", "{:03}"),
                                        {"SKU{}", "sku{}"},
                                        {"aBc{}", "abc{}"},
                                        {"{}.50", "{}.5"},
                                        {"2024-03-0{}", "3/{}/2024"},
                                        {"2024-03-0{}", "2024030{}"},
                                        {"2024-03-0{}", "4535{}"}})
    EXPECT_THAT(outcome(as(trained), as(tested)), HasSubstr("another spelling")) << tested;
  EXPECT_THAT(outcome([](int n) { return n % 2 == 0 ? "t" : "f"; },
                      [](int n) { return n % 2 == 0 ? "true" : "false"; }),
              HasSubstr("another spelling"));
  EXPECT_EQ(outcome(as("{:05}"), as("{}"), true), "no error");
  EXPECT_EQ(outcome(as("{:05}"), as("1{:04}")), "no error");
}

}  // namespace
}  // namespace lockstep::testing
