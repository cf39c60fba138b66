// Histories, several tasks and retrieval, through the program and the library.

#include <fmt/format.h>
#include <lockstep/model.h>

#include <cmath>
#include <numeric>
#include <sstream>

#include "base/numeric/philox.h"
#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Not;

constexpr int kUsers = 150;
constexpr int kItems = 600;  // More than one block of the softmax.

// A user mostly walks on to the next item. The ranker's labels need the item, the history and the vector.
std::string visits_text() {
  std::string text = "click,stay,mood,user,item,history,look,time\n";
  std::vector<std::vector<int>> had(kUsers);
  for (std::uint32_t row = 0; row < 2400; ++row) {
    const numeric::RandomWords drawn = numeric::philox(5, row, 0, 0);
    const auto& random = drawn.word;
    const std::uint32_t user = row < kUsers ? row : random[0] % kUsers;
    std::vector<int>& history = had[user];
    const int item = history.empty() || random[1] % 8 == 0 ? static_cast<int>(random[2] % kItems)
                                                           : (history.back() + 1) % kItems;
    const double look = static_cast<double>(random[3] % 100) / 100;
    text += fmt::format("{},{},{},u{},i{},", look > 0.5 ? 1 : 0,
                        row % 5 == 0 ? "" : fmt::format("{}", 40 * look + item % 2),
                        std::array{"low", "mid", "high"}[random[3] % 100 / 34], user, item);
    for (std::size_t at = 0; at < history.size(); ++at)
      text += fmt::format("{}i{}", at > 0 ? "|" : "", history[at]);
    text += fmt::format(",{}|{},{}\n", look, 1 - look, 1'700'000'000 + 600 * row);
    history.push_back(item);
  }
  return text;
}

constexpr const char* kRanker = R"(
data = { train = "visits.csv", label = "click", ignore = ["stay", "mood"], sequences = { history = "|" }, vectors = ["look"], time = "time", split = "time", valid = 0.1 }
model = { kind = "din", dim = 4, hidden = [16], dropout = 0.1, context = 6 }
tables = { shared = [["item", "history"]] }
train = { batch = 50, lanes = 8, steps = 120, eval_every = 40 }
optimizer = { rate = 0.02 }
cluster = { device = "cpu" }
)";

constexpr const char* kRetriever = R"(
data = { train = "visits.csv", events = { user = "user", item = "item" }, split = "last" }
model = { kind = "sasrec", context = 6, dropout = 0.1 }
train = { batch = 30, lanes = 8, steps = 120, eval_every = 40 }
optimizer = { rate = 0.005, tables = { rate = 0.02 } }
cluster = { device = "cpu" }
)";

Words three_tasks() {
  return with({"model.kind=mmoe", R"(data.label=["click", "stay", "mood"])", "data.ignore=[]"});
}

std::vector<Words> cells_of(const std::string& csv) {
  std::vector<Words> rows;
  for (const std::string& line : lines_of(csv)) {
    std::istringstream cells(line);
    rows.emplace_back();
    for (std::string cell; std::getline(cells, cell, ',');) rows.back().push_back(cell);
  }
  return rows;
}

class Recommenders : public Project {
 protected:
  explicit Recommenders(const char* job = kRanker) {
    scratch.write("visits.csv", visits_text());
    scratch.write("job.toml", job);
  }
};

class Retrievers : public Recommenders {
 protected:
  Retrievers() : Recommenders(kRetriever) {}
};

struct Kind {
  std::string name;
  const char* job;
  Words flags;
};

class EachKind : public Recommenders, public ::testing::WithParamInterface<Kind> {
 protected:
  EachKind() : Recommenders(GetParam().job) {}
};

TEST_P(EachKind, GivesOneModelOnAnyWorkersAndThroughAKill) {
  const Words& job = GetParam().flags;
  const Json one = train("one", job);
  EXPECT_EQ(train("five", job + on_workers(5)).at("test"), one.at("test"));
  expect_same_run("one", "five");
  const Json& test = one.at("test");
  EXPECT_GT(test.contains("mrr")     ? test["hit_rate_at_10"]
            : test.contains("tasks") ? test["tasks"]["click"]["auc"]
                                     : test["auc"],
            test.contains("mrr") ? 0.3 : 0.8);
  {
    Process run(scratch,
                run_into("killed") + job + endless() + on_workers(2) + with({"output.checkpoint_every=30"}));
    wait_for_step(run, "killed", 40);
    kill(run.workers().at("worker-1"), SIGKILL);
    wait_until("the job to go on",
               [&] { return run.has_ended() || run.err().find("going on from") != std::string::npos; });
    run.signal(SIGINT);
    EXPECT_GE(run.finish().json().at("recoveries"), 1);
  }
  expect_undisturbed_end("killed", on_workers(2), job);
}

INSTANTIATE_TEST_SUITE_P(
    , EachKind,
    ::testing::Values(Kind{"dcn", kRanker, with({"model.kind=dcn", "model.batch_norm=true"})},
                      Kind{"din", kRanker, {}}, Kind{"mmoe", kRanker, three_tasks()},
                      Kind{"two_tower", kRetriever,
                           with({"model.kind=two_tower", "model.negatives=batch", "train.batch=128"})},
                      Kind{"sasrec", kRetriever, with({"model.width=16"})},
                      Kind{"hstu", kRetriever,
                           with({"model.kind=hstu", "model.width=16", "model.negatives=100",
                                 "data.time=time"})}),
    [](const auto& each) { return each.param.name; });

TEST_F(Recommenders, HaveMetricsAndAColumnForEachTask) {
  scratch.write("again.csv", visits_text());
  const Json summary =
      train("out", three_tasks() + with({"data.holdout=0", "data.split=tail", "data.valid=again.csv",
                                         "train.early_stop.metric=tasks.stay.rmse"}));
  const Json measured = succeed(scratch, {"eval", "out", "visits.csv", "--json"}).json();
  EXPECT_EQ(measured["tasks"]["stay"]["rmse"], summary["valid"]["tasks"]["stay"]["rmse"]);
  EXPECT_EQ(measured["tasks"]["stay"]["samples"], 1920);
  EXPECT_LT(measured["tasks"]["stay"]["rmse"], 4);
  EXPECT_GT(measured["tasks"]["mood"]["accuracy"], 0.7);

  const std::vector<Words> rows = cells_of(succeed(scratch, {"predict", "out", "visits.csv"}).out);
  EXPECT_THAT(rows[0], ElementsAre("click", "stay", "mood", "mood.probability"));
  succeed(scratch, {"export", "out", "--samples", "3"});
  const Model model(scratch.path("out/export"));
  EXPECT_EQ(model.task(), "several");
  EXPECT_EQ(model.tasks().at(2).classes.size(), 3);
  const std::vector<double> answers = model.predict_file(scratch.path("visits.csv"));
  ASSERT_EQ(answers.size(), 5 * (rows.size() - 1));
  EXPECT_NEAR(answers[5], std::stod(rows[2][0]), 1e-8);
  EXPECT_NEAR(answers[6], std::stod(rows[2][1]), 1e-6);
  expect_refusal({"recommend", "out", "visits.csv"}, {"not trained on an event log"});
}

TEST_F(Recommenders, EmbedAnyLayerOfEachRow) {
  train("out", steps(5));
  const Model model(scratch.path("out"));
  const std::filesystem::path rows = scratch.path("visits.csv");
  const Model::Vectors logits = model.embed(rows, "output");
  const std::vector<double> answers = model.predict_file(rows);
  ASSERT_EQ(logits.values.size(), answers.size());
  EXPECT_NEAR(1 / (1 + std::exp(-logits.values.back())), answers.back(), 1e-6);
  const Json written = succeed(scratch, {"embed", "out", "visits.csv", "--layer", "interest.0", "--copy",
                                         "user", "-o", "v.parquet", "--json"})
                           .json();
  EXPECT_EQ(written, (Json{{"rows", 2400}, {"width", 4}, {"file", "v.parquet"}}));
  scratch.write(
      "read.toml",
      "data = { train = 'v.parquet', label = 'user', vectors = ['vector'] }\nmodel.kind = 'linear'\n");
  EXPECT_THAT(succeed(scratch, {"check", "read.toml"}).out, HasSubstr("vector, 4 elements"));
  expect_refusal({"embed", "out", "visits.csv", "--layer", "outpt", "-o", "w.parquet"},
                 {"no layer \"outpt\"", "\"output\""});
  EXPECT_FALSE(exists("w.parquet"));
}

TEST_F(Recommenders, LowerTheirRateOnAPlateauAsTheReplayDoes) {
  const Words job =
      with({"optimizer.schedule=plateau", "optimizer.plateau_factor=0.1", "data.vectors=[]",
            R"(data.ignore=["stay", "mood", "look"])", "train.eval_every=2", "optimizer.rate=0.2"});
  EXPECT_THAT(succeed(scratch, run_into("out") + job + steps(60)).err,
              HasSubstr("the rate has fallen 2 times"));
  succeed(scratch, run_into("out") + job + on_workers(3) + Words{"--resume"});
  train("whole", job);
  expect_same_run("whole", "out");
  succeed(scratch, {"verify", "out", "--from", "0"});
  // After so many falls, the weights no longer move.
  const Words log = lines_of(scratch.read("out/metrics.jsonl"));
  EXPECT_EQ(Json::parse(log[119])["valid"]["loss"], Json::parse(log[117])["valid"]["loss"]);
  expect_refusal(run_into("none") + job + with({"data.valid=0"}), {"plateau", "validate"});
}

TEST_F(Recommenders, TreatEachOptimizerGroupItsOwnWay) {
  const auto rows_after = [&](const std::string& out, const Words& flags) {
    train(out, flags);
    return succeed(scratch, {"inspect", out, "--category", "user=u1", "--json"}).json().at("rows");
  };
  const Words frozen = with({R"(optimizer.group=[{ match = "embedding", frozen = true }])"});
  const Json first = rows_after("start", steps(3) + with({"optimizer.rate=0", "optimizer.tables.rate=0"}));
  EXPECT_EQ(rows_after("frozen", frozen + on_workers(2)), first);
  EXPECT_NE(rows_after("plain", {}), first);
  EXPECT_GT(Json::parse(scratch.read("frozen/summary.json"))["test"]["auc"], 0.8);

  const Json by_keys = train("keys", with({"optimizer.kind=sgd", "optimizer.rate=0.1",
                                           "optimizer.tables.kind=adagrad", "optimizer.tables.rate=0.03"}));
  const Json by_groups = train(
      "groups",
      with(
          {R"(optimizer.group=[{ match = "*.rows", kind = "adagrad", rate = 0.03 }, { match = "*", kind = "sgd", rate = 0.1 }])"}));
  EXPECT_EQ(by_groups["test"], by_keys["test"]);
  expect_refusal(run_into("typo") + with({R"(optimizer.group=[{ match = "embeding*", frozen = true }])"}),
                 {"no weight's name matches \"embeding*\""});
}

TEST_F(Recommenders, ValidateWithoutWritingCheckpoints) {
  const Finished run = succeed(scratch, run_into("out") + with({"output.keep=10", "train.eval_every=10"}));
  EXPECT_THAT(run.err, HasSubstr("validation at step 50"));
  EXPECT_EQ(succeed(scratch, {"inspect", "out", "--json"}).json().at("checkpoints").size(), 1);
}

TEST_F(Retrievers, RecommendWhatTheTestCountsAndNothingThatWasSeen) {
  // Patience keeps an earlier step's weights within reach, and the test is of those.
  const Json test =
      train("out",
            on_workers(2) + with({"train.early_stop.patience=9", "train.eval_every=20", "train.steps=200"}))
          .at("test");
  EXPECT_EQ(succeed(scratch, {"eval", "out", "visits.csv", "--json"}).json(), test);

  std::map<std::string, Words> had;
  for (const Words& row : cells_of(visits_text())) had[row[3]].push_back(row[4]);
  had.erase("user");
  std::string earlier = "item,user\n";
  for (const auto& [user, items] : had) {
    for (std::size_t at = 0; at + 1 < items.size(); ++at) earlier += fmt::format("{},{}\n", items[at], user);
  }
  scratch.write("earlier.csv", earlier);
  succeed(scratch, {"export", "out", "-o", "served"});
  const std::vector<Words> rows = cells_of(succeed(scratch, {"recommend", "served", "earlier.csv"}).out);
  ASSERT_EQ(rows.size(), 1 + 10 * kUsers);
  EXPECT_THAT(rows[0], ElementsAre("user", "rank", "item", "score"));
  double gain = 0;
  for (const Words& row : std::span(rows).subspan(1)) {
    const Words& items = had.at(row[0]);
    EXPECT_THAT(std::span(items).first(items.size() - 1), Not(::testing::Contains(row[2])));
    if (row[2] == items.back()) gain += 1 / std::log2(1 + std::stod(row[1]));
  }
  EXPECT_NEAR(gain / kUsers, test.at("ndcg_at_10").get<double>(), 1e-9);
  EXPECT_THAT(scratch.read("served/categories.texts"), Not(HasSubstr("u149")));
}

TEST_F(Retrievers, ScoreAnItemByTheProductOfTheTwoVectors) {
  train("out", steps(10));
  const Model model(scratch.path("out"));
  const Words users = {"=new", "=new"};
  const Words items = {"i3", "i4"};
  const std::vector<Model::Column> events = {{"user", users}, {"item", items}};
  const std::vector<Model::Recommendation> best =
      model.recommend(events, 5, Words{"i4", "i5", "i6", "no such"});
  ASSERT_EQ(best.size(), 2);
  const Model::Vectors user = model.embed(events, "user");
  EXPECT_THAT(user.users, ElementsAre("=new"));
  const Model::Vectors item =
      model.embed(std::vector<Model::Column>{{"item", std::span(&best[0].item, 1)}}, "item");
  EXPECT_NEAR(std::inner_product(user.values.begin(), user.values.end(), item.values.begin(), 0.0),
              best[0].score, 1e-5);
  EXPECT_GT(best[0].score, best[1].score);

  scratch.write("new.csv", "user,item\n=new,i3\n=new,i4\n");
  for (const char* list : {"i4\ni5\ni6\nno such\n", "title,item\nx,i6\ny,i5\nz,no such\n"}) {
    scratch.write("items.txt", list);
    const Finished written =
        succeed(scratch, {"recommend", "out", "new.csv", "--items", "items.txt", "--top", "1"});
    EXPECT_THAT(cells_of(written.out).at(1),
                ElementsAre("'=new", "1", best[0].item, fmt::to_string(best[0].score)));
    EXPECT_THAT(written.err, HasSubstr("does not know 1 item"));
  }
  expect_refusal({"predict", "out", "new.csv"}, {"use recommend"});
  expect_refusal({"recommend", "out", "new.csv", "-o", "new.csv"}, {"overwrite an input"});
}

}  // namespace
}  // namespace lockstep::testing
