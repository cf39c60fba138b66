// What a job leaves unsaid: the roles of columns, the task, and scaling.
#include <fmt/format.h>

#include <cmath>

#include "base/numeric/philox.h"
#include "tests/data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;

using Inference = DataTest;

std::vector<std::string> roles(const Dataset& data) {
  std::vector<std::string> found;
  found.reserve(data.columns.size());
  for (const ColumnReport& column : data.columns) found.push_back(column.role);
  return found;
}

std::vector<std::string> classes(const Dataset& data) {
  std::vector<std::string> found;
  found.reserve(data.schema.task().classes.size());
  for (const LabelClass& one : data.schema.task().classes)
    found.push_back(fmt::format("{}:{}", one.name, one.count));
  return found;
}

// A table with these labels.
std::string labelled(const std::vector<std::string>& labels) {
  return "x,label\n" + lines(static_cast<int>(labels.size()),
                             [&](int row) { return fmt::format("{},{}", row, labels[row]); });
}

TEST_F(Inference, TellsColumnsByTheirNamesAndCells) {
  const Dataset data =
      load("userId,item_id,paid,when,size,hash,blank,Click\n" + lines(40, [](int row) {
             return fmt::format("{},{}.0,{},2024-01-01 10:{:02},{},{},,{}", row % 7, row % 3, row, row,
                                row % 4 == 0 ? "more" : "2", row % 2 == 0 ? "417e6103" : "00c5ffb7", row % 2);
           }));
  EXPECT_THAT(roles(data), ElementsAre("category", "category", "number", "ignored", "category", "category",
                                       "ignored", "label"));
  EXPECT_THAT(data.warnings,
              ElementsAre(HasSubstr("\"blank\" is left out"), HasSubstr("\"when\" is left out")));
  EXPECT_EQ(data.columns[0].distinct, 7);
  EXPECT_EQ(data.distinct_ids, 7 + 3 + 2 + 2);
}

TEST_F(Inference, LooksAtTheWholeFile) {
  const std::string padding(300, ' ');
  const auto table = [&](const char* last_row) {
    return "code,late,key,x,label\n" +
           lines(12000,
                 [&](int row) {
                   return fmt::format("{},{},k{},{},{}{}", row % 3, row < 6000 ? "" : "1.5", row % 4000, row,
                                      row % 2, padding);
                 }) +
           last_row;
  };
  const Dataset data = load(table("other,2,k1,5,0\n"));
  EXPECT_THAT(roles(data), ElementsAre("category", "number", "category", "number", "label"));
  EXPECT_EQ(read_all(*data.train).ids[0], category_id("code", "0"));
  EXPECT_EQ(data.columns[1].missing, 6000);

  const std::string ambiguous = table("1,2,k1,V57,0\n");
  EXPECT_THAT(refusal(ambiguous), AllOf(HasSubstr("train.csv:12002: error: column \"x\" is ambiguous"),
                                        HasSubstr("categories = [\"x\"]"), HasSubstr("missing = [\"V57\"]")));
  EXPECT_EQ(load(ambiguous, {.categories = {"x"}}).columns[3].role, "category");
  EXPECT_EQ(load(ambiguous, {.missing = {{"v57"}}}).columns[3].missing, 1);
  EXPECT_THAT(refusal(ambiguous, {.numbers = {"x"}}),
              HasSubstr(":12002: error: \"V57\" in column \"x\" is not a number"));
}

TEST_F(Inference, ExactNamesBeatGlobsAndTheFilledSpecRepeatsTheDataset) {
  const std::string table = "c1,c2,c[1],*,,class\n1,2,3,4,5,a\n6,7,8,9,0,b\n1,2,3,4,5,c\n";
  const Dataset data = load(table, {.numbers = {"C2"}, .categories = {"c*"}, .ignore = {"*"}});
  EXPECT_THAT(roles(data), ElementsAre("category", "number", "category", "ignored", "ignored", "label"));
  EXPECT_EQ(data.spec.label, std::vector<std::string>{"class"});
  EXPECT_EQ(data.spec.task, TaskKind::kMulticlass);
  const Dataset again = data::loading::load_dataset(data.spec);
  EXPECT_EQ(again.train_digest, data.train_digest);
  EXPECT_EQ(again.schema.to_json(), data.schema.to_json());

  EXPECT_THAT(refusal(table, {.numbers = {"c?"}, .categories = {"c*"}}),
              HasSubstr("is in both data.numbers and data.categories"));
  EXPECT_THAT(refusal(table, {.ignore = {"c3"}, .origins = {{"data.ignore", {"job.toml", 7}}}}),
              AllOf(HasSubstr("job.toml:7: error: data.ignore names \"c3\""), HasSubstr("train.csv"),
                    HasSubstr("did you mean")));
}

TEST_F(Inference, AsksForTheLabelUnlessItIsPlain) {
  EXPECT_THAT(refusal("age,sold\n1,0\n"), AllOf(HasSubstr("data.label is not set"), HasSubstr("\"sold\"")));
  EXPECT_THAT(refusal("y,target\n1,0\n"), HasSubstr("data.label is not set"));
  EXPECT_THAT(refusal("age,sold\n1,0\n", {.label = {"sodl"}}), HasSubstr("did you mean \"sold\""));
  EXPECT_THAT(refusal("1,a\n0,b\n", {.label = {"click"}}), HasSubstr("data.columns"));
  EXPECT_THAT(refusal("label\n1\n0\n"), HasSubstr("no column to learn from"));
}

TEST_F(Inference, TakesTheTaskFromTheLabels) {
  EXPECT_THAT(classes(load(labelled({"+1", "-1", "1.0"}))), ElementsAre("-1:1", "1:2"));
  EXPECT_THAT(classes(load(labelled({"Yes", " no", "YES"}))), ElementsAre("no:1", "Yes:2"));
  EXPECT_THAT(classes(load(labelled({"dog", "None", "cat"}))), ElementsAre("cat:1", "dog:1", "None:1"));
  EXPECT_THAT(classes(load(labelled({"10", "9", "8", "9"}))), ElementsAre("8:1", "9:2", "10:1"));
  EXPECT_THAT(classes(load(labelled({"a", "b", "c"}), {.positive = {"B"}})), ElementsAre("a, c:2", "b:1"));
  EXPECT_EQ(load(labelled({"100", "250", "300"})).schema.task().kind, TaskKind::kRegression);
  EXPECT_EQ(load(labelled({"0", "1"}), {.task = TaskKind::kRegression}).schema.task().kind,
            TaskKind::kRegression);

  const Dataset ratings = load(labelled({"0.5", "2.5", "3", "90"}), {.holdout = 0.25});
  EXPECT_DOUBLE_EQ(ratings.schema.task().mean, 2);
  EXPECT_DOUBLE_EQ(ratings.schema.task().deviation, std::sqrt(3.5 / 3));
  EXPECT_THAT(to_vector(read_all(*ratings.test).labels), ElementsAre(90));
}

TEST_F(Inference, RefusesLabelsThatAreNotPlain) {
  EXPECT_THAT(refusal(labelled({"1", "2"})), HasSubstr("data.positive"));
  EXPECT_THAT(refusal(labelled({"spam", "ham"}), {.positive = {"spma"}}), HasSubstr("did you mean \"spam\""));
  EXPECT_THAT(refusal(labelled({"0", "0"})), HasSubstr("every label is \"0\""));
  EXPECT_THAT(refusal(labelled({"0", "1", "2", "1", "0"})),
              HasSubstr(":4: error: the label \"2\" is not \"0\" or \"1\""));
  EXPECT_THAT(refusal(labelled({"yes", "no", "no", "maybe"})), HasSubstr(":5: error: the label \"maybe\""));
  EXPECT_THAT(refusal(labelled({"2.5", "tall", "3.5"})),
              HasSubstr(":3: error: the label \"tall\" is not a number"));
  EXPECT_THAT(refusal(labelled({"a", "b", "c"}), {.holdout = 0.3}),
              HasSubstr(":4: error: the label \"c\" is only in the holdout"));
  EXPECT_EQ(refusal(labelled({"0", "1", "2", "1", "0"}), {.task = TaskKind::kMulticlass}), "no error");
}

TEST_F(Inference, ATestLabelMustBeOneThatTrainingSawOrThatTheJobExplains) {
  const std::string train = labelled({"<=50K", ">50K"});
  DataSpec spec{.test = {scratch_.write("test.csv", labelled({"<=50K.", ">50K."}))}, .positive = {">50K"}};
  EXPECT_THAT(refusal(train, spec),
              HasSubstr("test.csv:2: error: the label \"<=50K.\" is not a class that training saw"));
  spec.positive.emplace_back(">50K.");
  EXPECT_THAT(to_vector(read_all(*load(train, spec).test).labels), ElementsAre(0, 1));
  scratch_.write("test.csv", labelled({"<=50K.", "rich"}));
  EXPECT_THAT(refusal(train, spec), HasSubstr("test.csv:3: error"));
}

TEST_F(Inference, ScalesLongTailsByTheirLogarithm) {
  const Dataset data =
      load("even,same,tail,label\n" + lines(2000, [](int row) {
             const double unit = numeric::signed_unit(numeric::philox(1, row, 0, 0).word[0]);
             return fmt::format("{},0.1,{},{}", 1e6 + unit, std::floor(100 / (1.001 + unit)), row % 2);
           }));
  EXPECT_EQ(data.schema.numbers[0].scaling, Scaling::kStandard);
  EXPECT_EQ(data.schema.numbers[2].scaling, Scaling::kLog);
  const Batch batch = read_all(*data.train);
  for (const std::size_t column : {0, 1, 2}) {
    double sum = 0;
    double squares = 0;
    for (std::size_t row = 0; row < batch.size; ++row) {
      sum += batch.numbers[3 * row + column];
      squares += std::pow(batch.numbers[3 * row + column], 2);
    }
    EXPECT_NEAR(sum / 2000, 0, 0.06);
    EXPECT_NEAR(squares / 2000, column == 1 ? 0 : 1, 1e-3);
  }
}

TEST_F(Inference, StatisticsComeFromTheTrainingPartAlone) {
  const Dataset data = load("x,c,label\n1,a,0\n3,a,1\n1e30,b,1\n,c,1\n", {.holdout = 0.5});
  EXPECT_THAT(classes(data), ElementsAre("0:1", "1:1"));
  EXPECT_EQ(data.distinct_ids, 1);
  EXPECT_THAT(to_vector(read_all(*data.train).numbers), ElementsAre(-1, 1));
  EXPECT_THAT(to_vector(read_all(*data.test).numbers), ElementsAre(10, 0));
}

TEST_F(Inference, AStoredSchemaReadsNewFilesAsTrainingDid) {
  const Dataset data = load("no:1,5:a\nyes:3,5:b\nno:-9:-9\n",
                            {.dialect = {.separator = ":"}, .missing = {{"-9"}}, .columns = {"y", "x", "c"}});
  const Schema schema = Schema::from_json(data.schema.to_json(), {});
  EXPECT_EQ(schema.to_json(), data.schema.to_json());
  const auto read = [&](std::string_view content, Labels labels) {
    return read_all(*data::loading::load_for_model(schema, {scratch_.write("new.csv", content)}, labels));
  };
  for (const char* content : {"2,750:a\n-9:\n", "?:2,750:a\n?:-9:-9\n", "C,other,X\na,1,2.75\n,,\n"}) {
    const Batch batch = read(content, Labels::kIgnored);
    EXPECT_THAT(to_vector(batch.numbers), ElementsAre(FloatNear(0.25, 1e-6), 0, 0, 1)) << content;
    EXPECT_THAT(to_vector(batch.ids), ElementsAre(category_id("c", "a"), category_id("c", "")));
    EXPECT_TRUE(batch.labels.empty());
  }
  EXPECT_THAT(to_vector(read("YES:1:a\n", Labels::kRequired).labels), ElementsAre(1));
  EXPECT_THAT(error_of([&] { read("x,c\n1,a\n", Labels::kRequired); }),
              HasSubstr("new.csv:1: error: there is no column \"y\""));
  EXPECT_THAT(error_of([] { Schema::from_json("{\"version\":1}", {"model"}); }), HasSubstr("model: error:"));
}

}  // namespace
}  // namespace lockstep::testing
