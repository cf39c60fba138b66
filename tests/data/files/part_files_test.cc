// Which files a job reads, and what their folders add.
#include <fmt/format.h>

#include "data/files/part_files.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class DataFolders : public DataTest {
 protected:
  std::string write(const std::string& name, std::string_view content = "x,label\n1,0\n2,1\n") const {
    std::filesystem::create_directories(std::filesystem::path(scratch_.path(name)).parent_path());
    return scratch_.write(name, content);
  }
  std::vector<std::string> under(const std::string& folder) const {
    return data::files::with_part_files({scratch_.path(folder)});
  }
};

TEST_F(DataFolders, KeysThatTellFilesApartAreColumns) {
  for (const char* city : {"S%C3%A3o Paulo", "__HIVE_DEFAULT_PARTITION__"})
    write(fmt::format("seed=1/city={}/part", city));
  const Dataset parts = data::loading::load_dataset({.train = under("seed=1")});
  EXPECT_EQ(parts.train_digest,
            load("x,city,label\n1,São Paulo,0\n2,São Paulo,1\n1,,0\n2,,1\n").train_digest);
  EXPECT_EQ(data::loading::load_dataset(parts.spec).train_digest, parts.train_digest);
  for (const char* city : {"Lyon", "Oslo"}) {
    const std::string path = write(fmt::format("new/city={}/part", city));
    EXPECT_EQ(read_all(*data::loading::load_for_model(parts.schema, {path}, Labels::kRequired)).ids[0],
              category_id("city", city));
  }
}

TEST_F(DataFolders, ATableWithALogIsRefused) {
  for (const auto& [log, format] : {std::pair("_delta_log", "Delta"), {".hoodie", "Hudi"}}) {
    const std::string table = fmt::format("lake-{}/table", format);
    write(fmt::format("{}/{}/0", table, log));
    const std::vector<std::string> parts{write(table + "/day=1/a"), write(table + "/day=1/b")};
    for (const std::string& folder : {table, table + "/day=1", table + "/.."})
      EXPECT_THAT(error_of([&] { data::files::files_to_read({scratch_.path(folder)}); }), HasSubstr(format))
          << folder;
    EXPECT_THAT(error_of([&] { data::loading::load_dataset({.train = parts}); }), HasSubstr(format));
    EXPECT_THAT(error_of([&] { data::loading::load_dataset({.train = {parts[0]}, .names_a_folder = true}); }),
                HasSubstr(format));
    EXPECT_THAT(data::files::files_to_read({parts[0]}), ElementsAre(parts[0]));
    EXPECT_EQ(data::loading::load_dataset({.train = parts, .edition = kFirstEdition}).train->size(), 4);
  }
}

TEST_F(DataFolders, NoTestFileIsTrainedOnAndNoFileCountsTwice) {
  const std::string first = write("days/1.csv");
  const std::string test = write("days/test.csv");
  const std::string valid = write("days/valid.csv");
  std::filesystem::create_symlink(first, scratch_.path("days/latest.csv"));
  const Dataset data =
      data::loading::load_dataset({.train = under("days"), .test = {test, test}, .valid = {{valid}}});
  EXPECT_THAT(data.spec.train, ElementsAre(first));
  EXPECT_EQ(data.train->size(), 2);
  EXPECT_EQ(data.test->size(), 2);
  EXPECT_THAT(data.warnings, ElementsAre(HasSubstr("test.csv"), HasSubstr("valid.csv")));
  EXPECT_THAT(error_of([&] { data::loading::load_dataset({.train = {test}, .test = {test}}); }),
              AllOf(HasSubstr("test.csv"), HasSubstr("no file to train on")));
  EXPECT_THAT(error_of([&] { data::loading::load_dataset({.train = {first, write("days/1.csv.gz")}}); }),
              HasSubstr("1.csv again"));
}

}  // namespace
}  // namespace lockstep::testing
