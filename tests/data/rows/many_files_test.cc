#include <fmt/format.h>

#include "base/storage/cache_folder.h"
#include "data/cache/cache.h"
#include "data/rows/helpers.h"
#include "tests/data/fixture.h"
#include "tests/data/ids.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

class ManyFiles : public DataTest {
 protected:
  ManyFiles() {
    for (int file = 0; file < 12; ++file) {
      spec_.train.push_back(scratch_.write(fmt::format("{}.csv", file),
                                           "x,c,t,label\n" + lines(50, [&](int row) {
                                             return fmt::format("{},c{},a|{},{}", row * file, row % 7, file,
                                                                row == 9 && file == 10 ? ""
                                                                : row % 2 == 0         ? "0"
                                                                                       : "1");
                                           })));
    }
  }
  ~ManyFiles() override { data::rows::call_helpers_with({}); }

  Dataset load_afresh() const {
    storage::clear_cache(storage::cache_folder());
    return data::loading::load_dataset(spec_);
  }

  DataSpec spec_{.bags = {{"t", "|"}}, .skip_bad_rows = true};
};

TEST_F(ManyFiles, HelpersChangeNoBitEvenIfTheyDieOrTheirWorkIsDamaged) {
  const auto outcome = [&] {
    const Dataset dataset = load_afresh();
    return std::tuple(dataset.train_digest, dataset.schema.to_json(), dataset.warnings);
  };
  const auto alone = outcome();
  std::uint64_t parsed = 0;
  data::rows::call_helpers_with([&](const std::string& shared_scan) {
    std::ofstream(shared_scan + "/3.claim").close();
    parsed = data::rows::help_to_scan(shared_scan, [](const std::string& /*path*/) {});
    std::filesystem::resize_file(shared_scan + "/4.rows", 500);
    std::fstream(shared_scan + "/5.rows", std::ios::in | std::ios::out).seekp(300) << "damage";
    // Only a helper's work can now give this file's rows.
    const auto time = std::filesystem::last_write_time(spec_.train[6]);
    std::filesystem::resize_file(spec_.train[6], 20);
    std::filesystem::last_write_time(spec_.train[6], time);
  });
  EXPECT_EQ(outcome(), alone);
  EXPECT_EQ(parsed, 11);
  EXPECT_EQ(storage::cache_size(storage::cache_folder()).files, 2);
}

TEST_F(ManyFiles, TheFirstFaultIsReported) {
  spec_.skip_bad_rows = false;
  scratch_.write("11.csv", "x,c,t,label\n1\n");
  EXPECT_THAT(error_of([&] { load_afresh(); }), HasSubstr("10.csv:11: error: the label is empty"));
}

TEST_F(ManyFiles, ClearingTheCacheSparesWhatIsInUseOrNotItsOwn) {
  const std::string folder = storage::cache_folder();
  const std::string hash(32, 'a');
  const Texts foreign{"notes.samples", hash + ".samples",        hash + ".manifest",
                      hash + ".texts", "report.2024-01.partial", "2024-01.exchange/rates"};
  std::filesystem::create_directory(folder + "/2024-01.exchange");
  for (const std::string& name : foreign) scratch_.write("cache/" + name, "mine");
  {
    const Dataset dataset = data::loading::load_dataset(spec_);
    EXPECT_EQ(storage::clear_cache(folder).files, 1);
    EXPECT_EQ(open_samples(dataset.train->locator())->size(), 599);
  }
  const std::uint64_t bytes = storage::cache_size(folder).bytes;
  EXPECT_GT(bytes, 599 * 32);
  EXPECT_EQ(storage::clear_cache(folder).bytes, bytes);
  for (const std::string& name : foreign) EXPECT_EQ(scratch_.read("cache/" + name), "mine") << name;
}

TEST_F(ManyFiles, CachedSamplesAreNoMoreReadableThanTheirSources) {
  using std::filesystem::perms;
  const auto readers = [&] {
    const Dataset dataset = data::loading::load_dataset(spec_);
    return std::filesystem::status(dataset.train->locator()).permissions() &
           (perms::group_all | perms::others_all);
  };
  const auto allow = [](const std::string& path, int mode) {
    std::filesystem::permissions(path, static_cast<perms>(mode));
  };
  for (const std::string& path : spec_.train) allow(path, 0644);
  allow(scratch_.path(""), 0700);
  EXPECT_EQ(readers(), perms::none);
  allow(scratch_.path(""), 0755);
  allow(spec_.train[3], 0640);
  EXPECT_EQ(readers() & perms::others_all, perms::none);
  allow(spec_.train[3], 0600);
  EXPECT_EQ(readers(), perms::none);
}

}  // namespace
}  // namespace lockstep::testing
