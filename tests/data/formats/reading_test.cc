// From bytes to samples: encodings, separators, numbers, libsvm, and the faults of each.
#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>

#include <map>
#include <random>

#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::string_literals;

using Reading = DataTest;

constexpr std::string_view kClean = "city,price,label\nZürich,1234.5,1\nLyon,-2,0\n€ town,,0\n";

std::string gzip(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = static_cast<uInt>(text.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string zstd(std::string_view text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes(reinterpret_cast<const char*>(text.data()), 2 * text.size());
  for (std::size_t at = 0; big_endian && at < bytes.size(); at += 2) std::swap(bytes[at], bytes[at + 1]);
  return bytes;
}

// About 3 MB, so several chunks. Each record takes two lines.
std::string long_table() {
  const std::string padding(200, 'p');
  return "x,note,label\n" + lines(15000, [&](int row) {
           return fmt::format("{},\"{}\n\"\"{}\"\",\",{}", row, padding, row % 5, row % 2);
         });
}

TEST_F(Reading, GivesTheValuesOfACleanFile) {
  const Batch batch = read_all(*load(kClean, {.scale = {{"price", Scaling::kNone}}}).train);
  EXPECT_THAT(to_vector(batch.numbers), ElementsAre(1234.5, 0, -2, 0, 0, 1));
  EXPECT_THAT(to_vector(batch.ids), ElementsAre(category_id("city", "Zürich"), category_id("city", "Lyon"),
                                                category_id("city", "€ town")));
  EXPECT_THAT(to_vector(batch.labels), ElementsAre(1, 0, 0));
}

TEST_F(Reading, EveryWayToSaveAFileGivesTheSameSamples) {
  const std::string clean(kClean);
  const std::u16string wide =
      u"\uFEFFcity\tprice\tlabel\r\nZürich\t1234.5\t1\r\nLyon\t-2\t0\r\n€ town\t\t0\r\n";
  const std::map<std::string, std::string> variants{
      {"BOM and CRLF",
       "\xEF\xBB\xBF"
       "city,price,label\r\nZürich,1234.5,1\r\nLyon,-2,0\r\n€ town,,0\r\n"},
      {"CR, no last line end", "city,price,label\rZürich,1234.5,1\rLyon,-2,0\r€ town,NA,0"},
      {"accents apart", "city,price,label\nZu\u0308rich,1234.5,1\nLyon,-2,0\n€ town,?,0\n"},
      {"JSON Lines", R"({"city": "Z\u00fcrich", "price": 1234.5, "label": 1}
                        {"label": 0, "city": " Lyon", "price": -2}

                        {"city": "€ town", "label": 0})"},
      {"UTF-16 LE", utf16(wide, false)},
      {"UTF-16 BE", utf16(wide, true)},
      {"German", "city;price;label\nZürich;1.234,5;1,0\nLyon;-2;0\n€ town;null;0\n"},
      {"accounts", "city,price,label\nZürich,\"$1,234.50\",+1\nLyon,(2),0\n€ town,-,0\n"},
      {"bars and spaces", " CITY | Price |Label\n \"Zürich\" | 1 234.5 | 1\nLyon\u00A0| −2 |0\n€ town| |0\n"},
      {"title and blank rows",
       "Sales, by city\n,,\n\ncity,price,label\nZürich,1234.5,1\n\n,,\nLyon,-2,0\n€ town,,0\n\n"},
      {"row numbers, other order", ",label,price,city\n0,1,1234.5,Zürich\n1,0,-2,Lyon\n2,0,,€ town\n"},
      {"trailing separators", "city,price,label\nZürich,1234.5,1,\nLyon,-2,0,\n€ town,,0,\n"},
      {"joined files", "city,price,label\nZürich,1234.5,1\ncity,price,label\nLyon,-2,0\n€ town,,0\n"},
      {"gzip members", gzip(clean.substr(0, 20)) + gzip(clean.substr(20)) + "\0\0"s},
      {"zstd frames", zstd(clean.substr(0, 20)) + zstd(clean.substr(20))},
  };
  const std::string digest = load(kClean).train_digest.hex();
  for (const auto& [name, content] : variants) {
    SCOPED_TRACE(name);
    EXPECT_EQ(load(content).train_digest.hex(), digest);
  }
  const DataSpec named{.columns = {"city", "price", "label"}};
  EXPECT_EQ(load(kClean.substr(kClean.find('\n') + 1), named).train_digest.hex(), digest);
  EXPECT_EQ(load(kClean, named).train_digest.hex(), digest);
}

TEST_F(Reading, FilesMayOrderTheirColumnsButNotChangeThem) {
  DataSpec spec{
      .train = {scratch_.write("1.csv", "city,price,label\nZürich,1234.5,1\n"),
                scratch_.write("2.tsv", "label\tPrice\textra\tcity\n0\t-2\te\tLyon\n0\t\te\t€ town\n")}};
  EXPECT_THAT(error_of([&] { data::loading::load_dataset(spec); }),
              HasSubstr("1.csv:1: error: there is no column \"extra\""));
  spec.ignore = {"extra"};
  EXPECT_EQ(data::loading::load_dataset(spec).train_digest, load(kClean).train_digest);
}

TEST_F(Reading, QuotesHoldSeparatorsAndLineEndsAcrossChunks) {
  const Batch batch = read_all(*load(zstd(long_table()), {.scale = {{"x", Scaling::kNone}}}).train);
  ASSERT_EQ(batch.size, 15000);
  for (std::size_t row = 0; row < batch.size; ++row) {
    ASSERT_EQ(batch.numbers[row], row);
    ASSERT_EQ(batch.ids[row],
              category_id("note", fmt::format("{}\n\"{}\",", std::string(200, 'p'), row % 5)));
  }
  const Batch literal = read_all(*load("a\tlabel\n5\" disk\t0\n\"Big\" Al\t1\n").train);
  EXPECT_THAT(to_vector(literal.ids),
              ElementsAre(category_id("a", "5\" disk"), category_id("a", "\"Big\" Al")));
}

TEST_F(Reading, TextThatIsNotUtf8NeedsItsEncodingNamed) {
  const std::string western = "city,price,label\nZ\xFCrich,1234.5,1\nLyon,-2,0\n\x80 town,?,0\n";
  const std::string wide = utf16(u"city,price,label\nZürich,1234.5,1\nLyon,-2,0\n€ town,,0\n", false);
  EXPECT_THAT(refusal(western),
              AllOf(HasSubstr("train.csv:2: error: the text is not UTF-8"), HasSubstr("data.encoding")));
  EXPECT_THAT(refusal(long_table() + "1,\xE9,0\n"), HasSubstr(":30002: error: the text is not UTF-8"));
  EXPECT_THAT(refusal(wide), HasSubstr("data.encoding"));
  const Hash128 digest = load(kClean).train_digest;
  for (const auto& [content, encoding] : {std::pair(western, "cp1252"),
                                          {gzip(western), "Windows-1252"},
                                          {wide, "UTF-16LE"},
                                          {std::string(kClean), "Shift_JIS"}})
    EXPECT_EQ(load(content, {.dialect = {encoding}}).train_digest, digest) << encoding;
  EXPECT_THAT(refusal("c,label\n\x93\x8C,1\n\xFF,0\n", {.dialect = {"Shift_JIS"}}),
              HasSubstr(":3: error: the text is not Shift_JIS"));
  for (const char* name : {"Klingon", "ASCII//IGNORE", ""})
    EXPECT_THAT(refusal(kClean, {.dialect = {name}}), HasSubstr("data.encoding names no encoding"));
}

TEST_F(Reading, TakesAnySeparatorQuoteAndEscape) {
  const Hash128 digest = load("note,x,label\n\"7\"\" a:b, c\\\",1,0\nplain,,1\n").train_digest;
  const std::vector<std::pair<Dialect, std::string>> files{
      {{.separator = "::"}, "note::x::label\n7\" a:b, c\\::1::0\nplain::::1\n"},
      {{.separator = " "}, "note x label\n\"7\"\" a:b, c\\\" 1 0\nplain  1\n"},
      {{.separator = "\x01"},
       "note\x01x\x01label\n7\" a:b, c\\\x01"
       "1\x01"
       "0\nplain\x01\\N\x01"
       "1\n"},
      {{.separator = " ¦ "}, "note ¦ x ¦ label\n7\" a:b, c\\ ¦ 1 ¦ 0\nplain ¦  ¦ 1\n"},
      {{.quote = "'"}, "note,x,label\n'7\" a:b, c\\',1,0\n'plain',,1\n"},
      {{.escape = "\\"}, "note,x,label\n\"7\\\" a:b, c\\\\\",1,0\nplain,,1\n"},
      {{.quote = "", .escape = "\\"}, "note,x,label\n7\" a:b\\, c\\\\,1,0\nplain,\\N,1\n"}};
  for (const auto& [dialect, content] : files)
    EXPECT_EQ(load(content, {.dialect = dialect}).train_digest, digest) << content;
  EXPECT_EQ(
      load("   x  c label\n 1.5  a     0 \n\n12.5 bb     1\n", {.dialect = {.separator = " "}}).train_digest,
      load("x,c,label\n1.5,a,0\n12.5,bb,1\n").train_digest);
  EXPECT_THAT(refusal(kClean, {.dialect = {.separator = ""}}), HasSubstr("data.separator must be"));
  EXPECT_THAT(refusal(kClean, {.dialect = {.quote = "<<"}}), HasSubstr("data.quote must be"));
}

TEST_F(Reading, QuotesNeverJoinOrChangeRowsInSilence) {
  for (const char* row : {"\"7\\\" disk\",0\n", "\"7\\\", a disk\",0\n", "\"7\\\"\",0\n"})
    EXPECT_THAT(refusal("a,label\nb,1\n"s + row), AllOf(HasSubstr("train.csv:3"), HasSubstr("data.escape")))
        << row;
  for (const char* content :
       {"a\tlabel\nb\tno\n\"c\tyes\nd\tno\ne\"\tyes\n", "a,x,label\nb,1,0\n\"c,2,1\nd,3,0\ne\",4,1\n"}) {
    EXPECT_THAT(refusal(content, {.skip_bad_rows = true}),
                AllOf(HasSubstr("train.csv:3"), HasSubstr("data.quote")));
    EXPECT_EQ(load(content, {.dialect = {.quote = ""}}).train->size(), 4);
    EXPECT_EQ(load(content, {.dialect = {.quote = "\""}}).train->size(), 2);
  }
  EXPECT_EQ(load("review,label\n\"good, I think\nreally\",1\nbad,0\n").train->size(), 2);
}

TEST_F(Reading, EveryRowToPredictIsKept) {
  const auto rows_of = [&](const Schema& schema, std::string_view content) {
    return data::loading::load_for_model(schema, {scratch_.write("new.csv", content)}, Labels::kIgnored)
        ->size();
  };
  EXPECT_EQ(rows_of(load("x,label\n1,0\n2,1\n").schema, "x\n1\n\n\"\"\n3\n"), 4);
  EXPECT_EQ(rows_of(load("a,1,0\nb,2,1\n", {.columns = {"c", "x", "label"}}).schema, "a,\nb,2\n"), 2);
}

TEST_F(Reading, NamesTheFaultsOfJsonLines) {
  const std::string good = "{\"x\": 1, \"label\": 0}\n{\"x\": NaN, \"label\": 1}\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {good + R"({"x": 1, "label": 0)", ":3: error: the line is not one whole JSON object"},
      {good + R"({"x": 1, "label": 0} {"x": 2, "label": 1})", ":3: error: the line is not one whole"},
      {"# rows\n" + good, ":1: error: the line is not one whole"},
      {good + "[1, 0]", ":3: error: the line is not one whole"},
      {good + R"({"x": 1, "x": 2, "label": 0})", ":3: error: the line has the key \"x\" twice"},
      {good + R"({"x": tru, "label": 0})", ":3: error: \"tru\" is no JSON value"},
      {good + R"({"x": 1})", ":3: error: the label is empty"},
      {good + R"({"x": {"y": 1}, "label": 0})", ": error: column \"x\" has the type \"object\""},
      {"{\n  \"x\": 1\n}\n", ":1: error: the line is not a whole JSON object"},
      {R"([{"x": 1, "label": 0}])", ":1: error: it is one JSON array"}};
  for (const auto& [content, message] : cases)
    EXPECT_THAT(refusal(content), HasSubstr("train.csv" + message));
  const std::string late =
      lines(60000, [](int row) { return fmt::format(R"({{"x": {}, "label": {}}})", row, row % 2); });
  EXPECT_THAT(load(late + R"({"late": "a", "label": 1})").schema.categories, ElementsAre("late"));
}

TEST_F(Reading, ASpoiltFileIsReadOrRefusedAsBadInput) {
  const std::vector<std::string> files{
      "a,t,label\n\"x\"\"y\",\"['\\u00e9', 'b']\",0\n2024-02-29 10:00+01,[1 2],1\n1.50e+03,\"(1,)\",1\n",
      "a t label\n\"x y\" [1] 0\n-1\\ days  [] 1\n",
      R"({"a": "x\ud83d", "t": ["é", 1.5e3], "label": 0})"
      "\n"
      R"({"t": [], "a": null, "label": true})"};
  const std::vector<Dialect> dialects{
      {}, {.escape = "\\"}, {.separator = " "}, {.encoding = "Shift_JIS", .quote = "", .escape = "\\"}};
  constexpr std::string_view kMarks = "\"'\\,[]{}(): \n\r-+.0eu\xC3\xFF";
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  int read = 0;
  for (int round = 0; round < 600; ++round) {
    std::string content = files[random() % files.size()];
    for (auto edits = 1 + random() % 3; edits > 0; --edits)
      content.replace(random() % content.size(), random() % 3, random() % 2,
                      kMarks[random() % kMarks.size()]);
    try {
      read +=
          load(content, {.dialect = dialects[random() % dialects.size()], .keep_text = true}).train ? 1 : 0;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), Error::Kind::kBadInput) << content << error.what();
    }
  }
  EXPECT_GT(read, 10);
}

TEST_F(Reading, ReadsZstdWithALongWindow) {
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  std::string packed = zstd(kClean);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_contentSizeFlag, 0);
  packed.resize(2 * packed.size());
  packed.resize(ZSTD_compress2(context.get(), packed.data(), packed.size(), kClean.data(), kClean.size()));
  packed[5] = static_cast<char>((30 - 10) << 3);  // The frame's window is now 2^30 bytes.
  EXPECT_EQ(load(packed).train_digest, load(kClean).train_digest);
}

TEST_F(Reading, AMarkThatCouldMeanTwoThingsNeedsTheJobToSay) {
  const std::string late =
      "x,label\n" + lines(3000, [](int row) { return fmt::format("{},{}", row, row % 2); });
  for (const std::string& content :
       {"x;label\n1,234;0\n2,500;1\n"s, "x;label\n1.234;0\n2.500;1\n"s, "x\tlabel\n1.234\t0\n25\t1\n"s,
        late + "\"1,234\",1\n", late + "\"1,5\",1\n"}) {
    EXPECT_THAT(refusal(content), HasSubstr("data.decimal"));
  }
  for (const auto& [decimal, value] : {std::pair(',', 1.234F), std::pair('.', 1234.0F)}) {
    const Dataset data =
        load("x;label\n1,234;0\n2,500;1\n", {.decimal = decimal, .scale = {{"x", Scaling::kNone}}});
    EXPECT_EQ(read_all(*data.train).numbers[0], value);
  }
  EXPECT_EQ(refusal("x,label\n1.234,0\n2.500,1\n"), "no error");
}

TEST_F(Reading, NamesTheLineAndCauseOfAFault) {
  const std::string good = "x,c,label\n1,\"a\nb\",0\n\n2,b,1\n";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", ":1: error: the file is empty"},
      {"x,label\n", ":1: error: the file has no rows"},
      {good + "3,1\n", ":6: error: the row has 2 cells, but there are 3 columns"},
      {good + "3,a,1,\n", ":6: error: the row has 4 cells"},
      {good + "3,a,\n", ":6: error: the label is empty"},
      {good + "-inf,a,1\n", ":6: error: \"-inf\" in column \"x\" is infinite"},
      {good + "1e39,a,1\n", ":6: error: \"1e39\" in column \"x\" is infinite or too large"},
      {good + "3,\"a,1\n4,b,0\n", ":6: error: a quote opens here"},
      {good + "3,\"a,1\n4,\"b\",0\n", ":6: error: a quote opens here"},
      {good + "3,a\0,1\n"s, ":6: error: it holds binary data"},
      {good + std::string(17 << 20, 'x'), ":6: error: the line is longer than 16 MiB"},
      {good + "3,\"a,1\n" + std::string(17 << 20, 'x'), ":6: error: a quote opens here"},
      {"PAR1\x15\x04", ": error: the Parquet file cannot be read"},
      {"x,X,label\n1,2,0\n", ":1: error: two columns are named \"x\""},
      {"1 1:2\n0 1:x\n", ":2: error: \"1:x\" is not INDEX:VALUE"},
      {"1 1:2\n0 1:inf\n", ":2: error: the value of \"1:inf\" is infinite"},
      {"1 1:2\n0 18446744073709551616:1\n", ":2: error: the index of"},
  };
  for (const auto& [content, message] : cases)
    EXPECT_THAT(refusal(content), HasSubstr("train.csv" + message));
  EXPECT_THAT(error_of([] { data::loading::load_dataset({.train = {"absent.csv"}}); }),
              HasSubstr("absent.csv: error: cannot open it"));
}

TEST_F(Reading, ReportsTheFirstFaultInFileOrder) {
  const std::string table = long_table();
  const std::string body = table.substr(table.find('\n') + 1);
  EXPECT_THAT(refusal(table + "1,2\n" + body + "1\n"), HasSubstr(":30002: error: the row has 2 cells"));
  EXPECT_THAT(refusal(table + "1,a,7\n" + body + "1\n"), HasSubstr(":30002: error: the label \"7\""));
  EXPECT_THAT(refusal("x,label\n1,0\ninf,1\n2\n"), HasSubstr(":3: error: \"inf\""));
}

TEST_F(Reading, NoticesCompressedFilesThatAreCutOrDamaged) {
  std::string packed = gzip(long_table());
  EXPECT_THAT(refusal(packed.substr(0, packed.size() - 4)),
              HasSubstr(":30002: error: the compressed file is cut short"));
  EXPECT_THAT(refusal(packed.substr(0, 12)), HasSubstr(":1: error: the compressed file is cut short"));
  packed[packed.size() - 6] ^= 1;
  EXPECT_THAT(refusal(packed), HasSubstr("the compressed file is damaged"));
  packed = zstd(long_table());
  EXPECT_THAT(refusal(packed.substr(0, packed.size() / 2)), HasSubstr("cut short"));
}

TEST_F(Reading, SkipsAndCountsBadRowsWhenAsked) {
  const std::string content =
      "city,price,label\nZürich,1234.5,1\nBern,1\nBern,inf,1\nLyon,-2,0\nBern,1,oops\nBern,1,\n€ town,,0\n";
  const Dataset data = load(content, {.skip_bad_rows = true});
  EXPECT_THAT(data.warnings,
              ElementsAre(AllOf(HasSubstr("train.csv:3: skipped 4 bad rows"), HasSubstr("2 cells"))));
  EXPECT_EQ(data::loading::load_dataset(data.spec).train_digest, data.train_digest);
  EXPECT_EQ(load(kClean).train_digest, data.train_digest);
}

TEST_F(Reading, LibsvmKeepsItsValuesAndIndices) {
  const Dataset data =
      load("# made by hand\n+1 qid:4 18446744073709551615:2.5 0:-1e3 # first\n\n-1\n-1\t7:0\n",
           {.scale = {{"*", Scaling::kNone}}});
  const Batch batch = data.train->read(std::vector<std::uint64_t>{2, 1, 0});
  EXPECT_EQ(data.schema.format, InputKind::kLibsvm);
  EXPECT_EQ(data.distinct_ids, 3);
  EXPECT_THAT(to_vector(batch.offsets), ElementsAre(0, 1, 1, 3));
  EXPECT_THAT(to_vector(batch.ids), ElementsAre(7, 0, 18446744073709551615U));
  EXPECT_THAT(to_vector(batch.values), ElementsAre(0, -1000, 2.5));
  EXPECT_THAT(to_vector(batch.labels), ElementsAre(0, 0, 1));

  const auto predict = [&](std::string_view content) {
    return read_all(
        *data::loading::load_for_model(data.schema, {scratch_.write("new", content)}, Labels::kIgnored));
  };
  EXPECT_THAT(to_vector(predict("3:1\n0 4:1\n").ids), ElementsAre(3, 4));
  EXPECT_THAT(error_of([&] { predict("a,b\n1,2\n"); }),
              HasSubstr("new:1: error: \"a,b\" is not a libsvm row"));
}

TEST_F(Reading, LibsvmEntriesStayWithTheirRowsAcrossChunksAndHoldouts) {
  const std::string comment(200, 'c');
  const std::string content = lines(12000, [&](int row) {
    return fmt::format("{} {}:1{} #{}", row, row, row % 3 == 0 ? " 99999:2" : "", comment);
  });
  const Dataset data = load(content, {.holdout = 0.25, .split = Split::kRandom});
  for (const Batch& batch : {read_all(*data.train), read_all(*data.test)}) {
    for (std::size_t row = 0; row < batch.size; ++row) {
      const auto number = static_cast<std::uint64_t>(batch.labels[row]);
      ASSERT_EQ(batch.ids[batch.offsets[row]], number);
      ASSERT_EQ(batch.offsets[row + 1] - batch.offsets[row], number % 3 == 0 ? 2 : 1);
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
