#include "data/files/part_files.h"
#include "data/formats/parquet_writer.h"
#include "data/loading/row_stream.h"
#include "tests/data/fixture.h"
#include "tests/data/ids.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Parquet = DataTest;

std::string parquet_file(const std::string& name) { return PARQUET_FILES "/" + name; }

TEST_F(Parquet, GivesTheSamplesOfTheSameRowsInCsv) {
  const Dataset text = data::loading::load_dataset(
      {.train = {parquet_file("rows.csv")}, .bags = {{"genres", "|"}, {"seen", "|"}}});
  EXPECT_THAT(text.schema.categories, ElementsAre("city", "day", "hour", "shop_id", "user_id"));
  for (const char* name : {"snappy.parquet", "parts"}) {
    const Dataset dataset =
        data::loading::load_dataset({.train = data::files::with_part_files({parquet_file(name)})});
    EXPECT_EQ(dataset.train_digest, text.train_digest) << name;
    EXPECT_EQ(dataset.schema.canonical().to_json(), text.schema.canonical().to_json()) << name;
    EXPECT_EQ(data::loading::load_dataset(dataset.spec).train_digest, text.train_digest) << name;
  }
}

TEST_F(Parquet, RefusesWhatItCannotReadRightly) {
  const auto refused = [](const Texts& ignore) {
    return error_of(
        [&] { data::loading::load_dataset({.train = {parquet_file("odd.parquet")}, .ignore = ignore}); });
  };
  EXPECT_THAT(refused({}), AllOf(HasSubstr("column \"place\" has the type"), HasSubstr("data.ignore")));
  EXPECT_THAT(refused({"place"}), HasSubstr("column \"vector\" has the type"));
  EXPECT_THAT(refused({"place", "vector"}), HasSubstr("odd.parquet:3: error: the label is empty"));
  std::filesystem::copy(parquet_file("snappy.parquet"), scratch_.path("whole"));
  std::string bytes = scratch_.read("whole");
  EXPECT_THAT(refusal(bytes.substr(0, 3000)), HasSubstr("the Parquet file cannot be read"));
  bytes[300] ^= 1;
  EXPECT_THAT(refusal(bytes), AllOf(HasSubstr("the Parquet file cannot be read"), HasSubstr("CRC")));
}

TEST_F(Parquet, WritesIdsTextsAndRows) {
  const std::unique_ptr<data::formats::ParquetWriter> writer = data::formats::ParquetWriter::create(
      scratch_.path("rows.parquet"), {true, {"column", "text"}, "row", 2});
  using Texts = std::vector<data::formats::ParquetWriter::Text>;
  writer->add(Ids{0}, Texts{"c", "a, b"}, std::vector{0.5F, -1.0F});
  writer->add(Ids{~0ULL}, Texts(2), std::vector{3.0F, 0.1F});
  writer->finish();
  std::string written;
  const Schema schema{.bags = {{"row"}}};
  data::loading::stream_rows(
      schema, {scratch_.path("rows.parquet")}, {"id", "column", "text"},
      [](const Samples& samples, std::span<const std::string_view> cells) {
        EXPECT_EQ(to_vector(read_all(samples).bags[0].ids), ids_of("row", {"0.5", "-1", "3", "0.1"}));
        return lines(static_cast<int>(cells.size()), [&](int at) { return std::string(cells[at]); });
      },
      [&](std::string_view text) { written += text; });
  EXPECT_EQ(written, "0\nc\na, b\n18446744073709551615\n\n\n");
  EXPECT_THAT(error_of([&] {
                data::formats::ParquetWriter::create(scratch_.path("no/rows.parquet"), {true, {}, "row", 2});
              }),
              HasSubstr("rows.parquet: error: cannot write it"));
}

}  // namespace
}  // namespace lockstep::testing
