#include <fmt/format.h>

#include <random>
#include <set>

#include "data/cache/category_texts.h"
#include "data/loading/row_stream.h"
#include "data/values/cells.h"
#include "tests/data/fixture.h"
#include "tests/data/ids.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Tables = DataTest;

// The fast paths read words and masks, so the cells vary in length, in their edges and in their place.
TEST_F(Tables, RandomCellsAreReadAsThePlainFunctionsReadThem) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  const auto word = [&](std::string_view letters) {
    std::string text(random() % 12, ' ');
    for (char& letter : text) letter = letters[random() % letters.size()];
    return text;
  };
  const data::values::MissingTexts missing(std::nullopt);
  std::vector<float> numbers;
  Ids ids;
  const std::string text =
      "x,c,d,label\n" + lines(5000, [&](int row) {
        const std::string number = word("0123456789") + (row % 9 == 0 ? "5.25" : row % 31 == 0 ? " " : "");
        numbers.push_back(
            static_cast<float>(data::values::read_number(data::values::trim_cell(number), {}).value));
        const Texts cells{word("0123456789.0-:"), word("nNaAT?f 0") + (row % 5 == 0 ? "é\"" : "")};
        for (std::size_t at = 0; at < 2; ++at)
          ids.push_back(category_id(at == 0 ? "c" : "d",
                                    missing.has(data::values::trim_cell(cells[at])) ? "" : cells[at]));
        return fmt::format("{},{},{},{}", number, cells[0], cells[1], row % 2);
      });
  const Batch batch =
      read_all(*load(text, {.categories = {"c", "d"}, .scale = {{"x", Scaling::kNone}}}).train);
  EXPECT_EQ(to_vector(batch.ids), ids);
  for (std::size_t row = 0; row < numbers.size(); ++row)
    ASSERT_EQ(batch.numbers[2 * row], numbers[row]) << row;
}

TEST_F(Tables, InferenceCountsEveryKindOfCellInALongFile) {
  const std::string text = "unique,third,late,label\n" + lines(200000, [](int row) {
                             return fmt::format("u{:x},t{:x},{},{}", row, row / 3,
                                                row % 4000 == 3999 ? fmt::format("z{}", row) : "", row % 2);
                           });
  const Dataset dataset = load(text);
  EXPECT_THAT(dataset.schema.categories, ElementsAre("third"));
  const std::string few =
      "x,label\n" + lines(100, [](int row) { return fmt::format("{},{}", row, row % 2); });
  for (const char* cell : {"-Inf", "infinity", "1e99"})
    EXPECT_THAT(refusal(few + cell + ",1\n"), AllOf(HasSubstr("train.csv:102:"), HasSubstr("infinite")))
        << cell;
}

TEST_F(Tables, BagsKeepTheirOrderRepeatsAndWeights) {
  const Dataset dataset = load(
      "tags,genres,label\n"
      "a:2| b : 0.5|7.0,\"['x', 'y, z']\",1\n"
      ",[],0\n"
      "a|a||NA,\"x,[y]\",0\n",
      {.bags = {{"tags", "|"}, {"g*", ","}}, .bag_weights = {{"tags", ":"}}});
  const Batch batch = dataset.train->read(Ids{2, 1, 0});
  ASSERT_EQ(batch.bags.size(), 2);
  EXPECT_THAT(to_vector(batch.bags[0].offsets), ElementsAre(0, 2, 2, 4));
  EXPECT_EQ(to_vector(batch.bags[0].ids), ids_of("genres", {"x", "[y]", "x", "y, z"}));
  EXPECT_EQ(to_vector(batch.bags[1].ids), ids_of("tags", {"a", "a", "a", "b", "7"}));
  EXPECT_THAT(to_vector(batch.bags[1].weights), ElementsAre(1, 1, 2, 0.5, 1));
  EXPECT_EQ(data::loading::load_dataset(dataset.spec).train_digest, dataset.train_digest);
  EXPECT_EQ(Schema::from_json(dataset.schema.to_json(), {}).to_json(), dataset.schema.to_json());
  EXPECT_THAT(refusal("t,label\na:1,1\na:b,0\n", {.bags = {{"t", "|"}}, .bag_weights = {{"t", ":"}}}),
              HasSubstr("train.csv:3: error: the weight of \"a:b\""));
}

TEST_F(Tables, SharedColumnsHashAlikeAndKeepTheirText) {
  const Dataset dataset = load("Item,seen,label\n7.0,7|b,1\n?,b,0\n",
                               {.bags = {{"seen", "|"}}, .keep_text = true, .shared = {{"item", "seen"}}});
  const Batch batch = read_all(*dataset.train);
  EXPECT_EQ(to_vector(batch.ids), ids_of("item", {"7", ""}));
  EXPECT_EQ(to_vector(batch.bags[0].ids), ids_of("item", {"7", "b", "b"}));
  const Dataset other = load("item,label\nb,1\nc,0\n", {.keep_text = true});
  data::cache::save_category_texts({dataset.category_texts, other.category_texts}, scratch_.path("texts"));
  const data::cache::CategoryTexts texts(scratch_.path("texts"));
  EXPECT_EQ(texts.size(), 4);
  for (const char* text : {"7", "", "b", "c"})
    EXPECT_EQ(texts.find(category_id("item", text)).value_or(data::values::CategoryText{"", "none"}).text,
              text);
  EXPECT_FALSE(texts.find(1).has_value());
  scratch_.write("texts", scratch_.read("texts").replace(9, 1, "!"));
  EXPECT_THAT(error_of([&] { return data::cache::CategoryTexts(scratch_.path("texts")); }),
              HasSubstr("damaged"));
  EXPECT_THAT(refusal("a,label\nb,1\nc,0\n", {.shared = {{"a", "label"}}}), HasSubstr("no category or bag"));
}

TEST_F(Tables, WeightsAndGroupsAreNoFeaturesAndStayWithTheirRows) {
  const std::string text = "x,w,user,label\n1,0.5,u,1\n2,-1,v,0\n3,2,7.0,0\n4,,u,0\n5,0,7,1\n";
  DataSpec spec{.weight = "W", .group = "user"};
  EXPECT_THAT(refusal(text, spec), HasSubstr("train.csv:3: error: the weight \"-1\""));
  spec.skip_bad_rows = true;
  spec.test = {scratch_.write("test.csv", "x,label\n1,1\n")};
  const Dataset dataset = load(text, spec);
  const Batch batch = read_all(*dataset.train);
  EXPECT_EQ(batch.numbers.size() + batch.ids.size(), 3);
  EXPECT_THAT(to_vector(batch.weights), ElementsAre(0.5, 2, 0));
  EXPECT_TRUE(batch.groups[0] != batch.groups[1] && batch.groups[1] == batch.groups[2]);
  EXPECT_TRUE(read_all(*dataset.test).weights.empty());
  EXPECT_THAT(dataset.warnings, ::testing::Contains(HasSubstr("every row has the weight 1")));
  spec = {.categories = {"user"}, .group = "user"};
  EXPECT_THAT(load(text, spec).schema.categories, ElementsAre("user"));
  EXPECT_THAT(refusal("x,w,label\n1,0,1\n2,0,0\n", {.weight = "w"}), HasSubstr("every weight"));
}

TEST_F(Tables, EachSplitGivesEachRowToOnePartAndValidationLeavesTheTestRows) {
  const std::string text = "x,user,label\n" + lines(1000, [](int row) {
                             return fmt::format("{},u{},{}", row, row / 10, row % 2);
                           });
  const auto rows_of = [](const Samples& samples) { return to_vector(read_all(samples).numbers); };
  for (const Split split : {Split::kTail, Split::kRandom, Split::kGroup}) {
    DataSpec spec{.holdout = 0.2, .split = split, .split_column = "user", .scale = {{"x", Scaling::kNone}}};
    const std::vector<float> tested = rows_of(*load(text, spec).test);
    spec.valid.fraction = 0.1;
    const Dataset dataset = load(text, spec);
    EXPECT_EQ(rows_of(*dataset.test), tested);
    EXPECT_THAT((Ids{dataset.train->size(), dataset.valid->size(), dataset.test->size()}),
                ElementsAre(700, 100, 200));
    std::set<float> rows;
    std::set<std::pair<int, const Samples*>> users;
    for (const Samples* part : {dataset.train.get(), dataset.valid.get(), dataset.test.get()}) {
      for (const float row : rows_of(*part)) {
        rows.insert(row);
        users.emplace(static_cast<int>(row) / 10, part);
      }
    }
    EXPECT_EQ(rows.size(), 1000);
    EXPECT_EQ(users.size() == 100, split != Split::kRandom);
    EXPECT_EQ(tested.front() == 800, split == Split::kTail);
  }
  EXPECT_THAT(
      refusal("x,g,label\n1,a,1\n2,a,0\n", {.holdout = 0.5, .split = Split::kGroup, .split_column = "g"}),
      HasSubstr("has 1 group, and the split needs 2"));
  const Dataset prose = load(std::string(1000, 'a'),
                             {.holdout = 0.2, .valid = {.fraction = 0.1}, .format = "text", .context = 10});
  EXPECT_THAT((Ids{prose.train->size(), prose.valid->size(), prose.test->size()}), ElementsAre(70, 10, 20));
}

TEST_F(Tables, LibffmKeepsFieldsApartAndQidGivesGroups) {
  const Dataset ffm = load("1 2:7:0.5 0:7:1\n0 1:3:2\n");
  EXPECT_THAT(to_vector(read_all(*ffm.train).ids), ElementsAre(7, (2ULL << 48U) + 7, (1ULL << 48U) + 3));
  EXPECT_THAT(to_vector(read_all(*ffm.train).values), ElementsAre(1, 0.5, 2));
  EXPECT_THAT(refusal("1 2:7:1\n0 3:1\n"), HasSubstr("train.csv:2: error: \"3:1\" is not FIELD:INDEX:VALUE"));
  EXPECT_THAT(refusal("1 2:7:1\n0 65536:1:1\n"), HasSubstr("over 16 bits"));
  const Batch batch = read_all(*load("1 qid:4 1:1\n0 qid:4 2:1\n0 qid:5 2:1\n", {.group = "qid"}).train);
  EXPECT_TRUE(batch.groups[0] == batch.groups[1] && batch.groups[1] != batch.groups[2]);
  EXPECT_THAT(refusal("1 qid:4 1:1\n0 2:1\n", {.group = "qid"}),
              HasSubstr("train.csv:2: error: the line has no qid"));
  EXPECT_THAT(load("label\ttime\n1\t12:30\n0\t12:30:05\n").schema.categories, ElementsAre("time"));
}

TEST_F(Tables, AModelsSchemaHoldsNothingOfHowItsFileWasSpelled) {
  EXPECT_EQ(load("PRICE;City;Label\n1,5;a;YES\n2,25;b;No\n").schema.canonical().to_json(),
            load("price,city,label\n1.5,a,yes\n2.25,b,no\n").schema.to_json());
}

TEST_F(Tables, CategoriesThatLookAlikeGetAWarning) {
  for (const char* other : {"são paulo", "São\u00A0Paulo", "São  Paulo", "São Paulo.", "Ｓãｏ Paulo"}) {
    EXPECT_THAT(load(fmt::format("city,label\nSão Paulo,1\nLyon,0\n{},0\n", other)).warnings,
                ElementsAre(AllOf(HasSubstr("train.csv:4: column \"city\""), HasSubstr("two categories"))));
  }
  EXPECT_THAT(load("c,label\npère,1\npére,0\nNA,1\nna,0\na,1\nA,0\n").warnings, ElementsAre());
}

TEST_F(Tables, AnEarlierSchemaKeepsItsColumnsScalingAndClasses) {
  const Schema earlier =
      load("x,c,t,label\n1,a,p|q,no\n3,b,p,yes\n", {.bags = {{"t", "|"}}}).schema.canonical();
  const std::string today = "Label,new,C,X,t\nyes,1,5,4,q|r\nyes,2,6,2,\n";
  const Dataset dataset = data::loading::load_dataset_like(earlier, with_file(today, {.ignore = {"new"}}));
  const Batch batch = read_all(*dataset.train);
  EXPECT_EQ(dataset.schema.canonical().to_json(), earlier.to_json());
  EXPECT_THAT(to_vector(batch.numbers), ElementsAre(2, 0));
  EXPECT_EQ(to_vector(batch.ids), ids_of("c", {"5", "6"}));
  EXPECT_EQ(to_vector(batch.bags.at(0).ids), ids_of("t", {"q", "r"}));
  EXPECT_EQ(data::loading::load_dataset_like(earlier, dataset.spec).train_digest, dataset.train_digest);
  const auto refused = [&](const std::string& text, const DataSpec& spec) {
    return error_of([&] { data::loading::load_dataset_like(earlier, with_file(text, spec)); });
  };
  EXPECT_THAT(refused(today, {.numbers = {"c"}}), HasSubstr("column \"C\" in data.categories"));
  EXPECT_THAT(refused(today + "maybe,1,5,4,\n", {}), HasSubstr("train.csv:4: error: the label \"maybe\""));

  const Schema changed =
      data::loading::load_dataset_like(earlier, with_file("label,x,a,new\nyes,9,p,1.5\nno,8,q,2.5\n")).schema;
  EXPECT_THAT(changed.categories, ElementsAre("a"));
  EXPECT_TRUE(changed.bags.empty());
  ASSERT_EQ(changed.numbers.size(), 2);
  EXPECT_EQ(changed.numbers[0].shift, 2);
  EXPECT_EQ(changed.numbers[1].shift, earlier.numbers[0].shift);
}

TEST_F(Tables, RowsStreamInOrderUpToABadOne) {
  const Schema schema = load("x,label\n1,0\n2,1\n", {.scale = {{"x", Scaling::kNone}}}).schema;
  const std::string padding(300, 'p');
  const std::string good =
      lines(12000, [&](int row) { return fmt::format("{},\"r,{}\",{}", padding, row, row); });
  std::string written;
  const auto stream = [&](const std::string& rows, const std::string& copied) {
    written.clear();
    return data::loading::stream_rows(
        schema, {scratch_.write("new.csv", "note,Key,x\n" + rows)}, {copied},
        [](const Samples& samples, std::span<const std::string_view> cells) {
          const Batch batch = read_all(samples);
          return lines(static_cast<int>(batch.size),
                       [&](int row) { return fmt::format("{} {}", cells[row], batch.numbers[row]); });
        },
        [&](std::string_view text) { written += text; });
  };
  const std::string expected = lines(12000, [](int row) { return fmt::format("r,{} {}", row, row); });
  EXPECT_EQ(stream(good, "key"), 12000);
  EXPECT_TRUE(written == expected);
  EXPECT_THAT(error_of([&] { stream(good + "a,b,c\n" + good, "key"); }),
              HasSubstr("new.csv:12002: error: \"c\""));
  EXPECT_TRUE(written == expected);
  EXPECT_THAT(error_of([&] { stream(good, "kye"); }), HasSubstr("did you mean \"Key\""));

  const Texts names{"other", "X"};
  const auto read = [&](const std::vector<std::string_view>& cells) {
    return to_vector(read_all(*data::loading::samples_of_cells(schema, names, cells)).numbers);
  };
  EXPECT_THAT(read({"a", " 1.5", "b", "NA", "", "12"}), ElementsAre(1.5, 0, 12));
  EXPECT_THAT(error_of([&] { read({"a", "1", "b", "c"}); }),
              HasSubstr("rows:2: error: \"c\" in column \"x\""));
}

}  // namespace
}  // namespace lockstep::testing
