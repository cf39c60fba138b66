#include <map>
#include <set>

#include "base/numeric/philox.h"
#include "data/rows/event_sorter.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using SampleTexts = std::multiset<std::string>;

using Events = DataTest;

DataSpec event_log(Split split, bool in_windows = true) {
  return {.split = split, .event_user = "u", .event_item = "i", .context = 3, .in_windows = in_windows};
}

// Each sample as "history>next items", where the items are single letters.
SampleTexts samples_in(const Samples& samples, bool for_training = false) {
  std::vector<std::uint64_t> numbers(samples.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  const Batch batch = for_training ? samples.read_for_training(numbers, 0) : samples.read(numbers);
  std::map<std::uint64_t, char> letters;
  for (char letter = 'a'; letter <= 'z'; ++letter) letters[category_id("i", std::string(1, letter))] = letter;
  const auto text_of = [&](const Bags& bags, std::size_t row) {
    std::string text;
    for (std::size_t at = bags.offsets[row]; at < bags.offsets[row + 1]; ++at)
      text += letters.at(bags.ids[at]);
    return text;
  };
  SampleTexts texts;
  for (std::size_t row = 0; row < batch.size; ++row)
    texts.insert(text_of(for_training ? batch.bags[0] : batch.seen, row) + ">" +
                 text_of(batch.next_items, row));
  return texts;
}

constexpr const char* kLog = "u,i\n1,a\n2,x\n1,b\n1,c\n3,q\n2,y\n1,d\n1,e\n2,z\n1,f\n1,g\n";

TEST_F(Events, HoldOutEachUsersLastTwo) {
  const Dataset dataset = load(kLog, event_log(Split::kLast));
  EXPECT_EQ(samples_in(*dataset.train, true), (SampleTexts{"a>b", "bcd>cde"}));
  EXPECT_EQ(samples_in(*dataset.valid), (SampleTexts{"abcde>f", "x>y"}));
  EXPECT_EQ(samples_in(*dataset.test), (SampleTexts{"abcdef>g", "xy>z"}));
  EXPECT_EQ(dataset.train->catalogue().ids.size(), 11);
  EXPECT_EQ(dataset.train->catalogue().total, 4);
  EXPECT_EQ(samples_in(*load(kLog, event_log(Split::kLast, false)).train, true),
            (SampleTexts{"a>b", "ab>c", "abc>d", "bcd>e"}));
}

TEST_F(Events, FollowTheirTimesAndThenTheFile) {
  DataSpec spec = event_log(Split::kLast);
  spec.time = "t";
  const char* log = "u,i,t\n1,d,2024-01-03\n1,b,2024-01-02\n1,c,2024-01-02\n1,e,2024-02-01\n1,a,2023-12-31\n";
  EXPECT_EQ(samples_in(*load(log, spec).test), SampleTexts{"abcd>e"});
  spec.split = Split::kTime;
  spec.holdout = 0.4;
  EXPECT_EQ(samples_in(*load(log, spec).test), (SampleTexts{"abc>d", "abcd>e"}));
}

TEST_F(Events, WithAGapAreRefusedAtTheirLine) {
  DataSpec spec = event_log(Split::kLast);
  EXPECT_THAT(refusal("u,i\n1,a\n,b\n", spec), AllOf(HasSubstr("train.csv:3"), HasSubstr("\"u\"")));
  EXPECT_THAT(refusal("u,i\n1,a\n1,\n", spec), AllOf(HasSubstr("train.csv:3"), HasSubstr("\"i\"")));
  EXPECT_THAT(refusal("u,i\n1,a\n2,b\n", spec), HasSubstr("no user has two events"));
  spec.time = "t";
  EXPECT_THAT(refusal("u,i,t\n1,a,5\n1,b,\n", spec),
              AllOf(HasSubstr("train.csv:3"), HasSubstr("is missing")));
}

TEST(EventSorter, GivesTheSameOrderFromAnyNumberOfRuns) {
  using Event = std::array<std::uint64_t, 4>;
  std::vector<Event> events;
  for (std::uint32_t row = 0; row < 5000; ++row) {
    const numeric::RandomWords random = numeric::philox(3, row, 0, 0);
    events.push_back({random.word[0] % 70, random.word[1] % 20, row, random.word[2]});
  }
  std::vector<Event> expected = events;
  std::ranges::sort(expected);
  const Scratch scratch;
  for (const std::size_t run_words : {40, 4000, 20'000, 1'000'000}) {
    data::rows::EventSorter sorter(4, scratch.path(""), run_words);
    for (const Event& event : events) sorter.add(event);
    std::vector<Event> sorted;
    sorter.drain([&](std::span<const std::uint64_t> event) {
      std::ranges::copy(event, sorted.emplace_back().begin());
    });
    EXPECT_EQ(sorted, expected) << run_words;
  }
}

}  // namespace
}  // namespace lockstep::testing
