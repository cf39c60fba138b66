// What a job that sets almost nothing learns, and what it refuses to pass off as a result.

#include <fmt/format.h>

#include <cmath>

#include "base/scatter.h"
#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

// Fixed noise in [-1, 1).
double noise_at(std::uint64_t row, std::uint64_t column) {
  return static_cast<double>(scatter(row * 100'003 + column + 1) % 2000) / 1000 - 1;
}

class Defaults : public Project {
 protected:
  Defaults() {
    scratch.write(
        "job.toml",
        "data = {train = 'train.csv', label = 'label'}\nmodel.kind = 'linear'\ncluster.device = 'cpu'\n");
  }

  void write_rows(const std::string& name, const std::string& header, int count,
                  const std::function<std::string(int)>& row_at) const {
    std::string text = header;
    for (int row = 0; row < count; ++row) text += row_at(row) + "\n";
    scratch.write(name, text);
  }

  // The test loss, as a share of a constant guess's.
  double share_left(const std::string& out, const Words& settings) const {
    const Json test = train(out, with(settings + Words{"data.holdout=0.2"}))["test"];
    return test["loss"].get<double>() / test["baseline_loss"].get<double>();
  }

  Json checked(const Words& settings = {}) const {
    return succeed(scratch, Words{"check", "job.toml", "--json"} + with(settings)).json();
  }
  std::vector<double> predictions(const std::string& run, const std::string& file) const {
    return succeed(scratch, {"predict", run, file, "--json"}).json().at("predictions");
  }
};

TEST_F(Defaults, LearnFromHundredsOfNumbersThatMoveTogether) {
  constexpr int kColumns = 280;
  std::string header = "label";
  for (int column = 0; column < kColumns; ++column) header += fmt::format(",n{}", column);
  write_rows("train.csv", header + "\n", 500, [](int row) {
    std::string text = noise_at(row, 0) + 0.7 * noise_at(row, 1) > 0 ? "1" : "0";
    for (int column = 0; column < kColumns; ++column)
      text +=
          fmt::format(",{:.2f}", noise_at(row, column % 2 == 0 ? 0 : 2) + 0.5 * noise_at(row, 3 + column));
    return text;
  });
  for (const std::string kind : {"linear", "fm", "deepfm"})
    EXPECT_LT(share_left(kind, {"model.kind=" + kind}), 0.8) << kind;
}

TEST_F(Defaults, LearnFromRawCountsInLibsvm) {
  write_rows("train.csv", "", 600, [](int row) {
    return fmt::format("{} 1:{:.0f} 2:{:.0f} {}:{:.0f}",
                       noise_at(row, 0) + 0.3 * noise_at(row, 1) > 0 ? 1 : 0, 2000 + 20 * noise_at(row, 0),
                       5e4 * (1 + noise_at(row, 2)), 3 + row % 4, 900 * (1.1 + noise_at(row, 3)));
  });
  for (const std::string kind : {"linear", "fm"})
    EXPECT_LT(share_left(kind, {"model.kind=" + kind, "train.eval_every=48"}), 0.7) << kind;
  succeed(scratch, {"export", "fm"});
  const Json described = Json::parse(scratch.read("fm/export/model.json"));
  EXPECT_EQ(described["version"], 2);
  EXPECT_EQ(described["input"]["scaled_indices"].size(), 6);
  const Json sample = Json::parse(scratch.read("fm/export/samples.json")).back();
  std::string line;
  for (const auto& [index, value] : sample["input"].items())
    line += fmt::format("{}:{} ", index, value.dump());
  scratch.write("new.svm", line + "\n");
  EXPECT_NEAR(predictions("fm/export", "new.svm").at(0), sample["output"][0].get<double>(), 1e-6);
}

TEST_F(Defaults, LearnFromRawCountsInBags) {
  write_rows("train.csv", "label,seen\n", 400, [](int row) {
    return fmt::format("{},a{}:{:.0f}|b{}:{:.0f}", noise_at(row, 0) < 0.8 ? row % 2 : 1 - row % 2, row % 2,
                       1e4 * (1.1 + noise_at(row, 1)), scatter(row) % 9, 1e4 * (1.1 + noise_at(row, 2)));
  });
  EXPECT_LT(share_left("out", {"model.kind=mlp", "data.bags={seen='|'}", "data.bag_weights={seen=':'}"}),
            0.8);
}

TEST_F(Defaults, LearnLabelsThatAFloatWouldRoundAway) {
  const auto label_at = [](int row) { return 1.7e9 + 30 * noise_at(row, 0); };
  write_rows("train.csv", "x,label\n", 400,
             [&](int row) { return fmt::format("{},{}", noise_at(row, 0), label_at(row)); });
  EXPECT_LT(share_left("out", {}), 0.01);
  const std::vector<double> predicted = predictions("out", "train.csv");
  for (int row = 0; row < 400; ++row) EXPECT_NEAR(predicted.at(row), label_at(row), 1);
}

TEST_F(Defaults, AJobThatHasDivergedFailsAndLeavesNoModel) {
  const Finished run =
      run_program(scratch, run_into("out") + steps(100) + with({"model.kind=fm", "optimizer.rate=30"}));
  EXPECT_EQ(run.status, 1);
  EXPECT_EQ(run.json()["state"], "failed");
  EXPECT_THAT(run.err, AllOf(HasSubstr("diverged"), HasSubstr("lower optimizer.rate from 30")));
  EXPECT_FALSE(exists("out/model.safetensors"));
}

// Only pairs tell the label, and one pass is too short to find them.
TEST_F(Defaults, FindTheirLengthAlikeOnAnyWorkersAndThroughAResume) {
  write_rows("train.csv", "label,user,item\n", 2500, [](int row) {
    const std::uint64_t user = scatter(2 * row + 1) % 90;
    const std::uint64_t item = scatter(2 * row + 2) % 90;
    return fmt::format(
        "{},u{},i{}", noise_at(user, 0) * noise_at(item, 1) + 0.1 * noise_at(row, 2) > 0 ? 1 : 0, user, item);
  });
  const Words job = with({"model.kind=fm", "data.holdout=0.2"});
  const Json summary = train("out", job);
  EXPECT_EQ(summary["stopped_early"], true);
  EXPECT_GT(summary["test"]["auc"].get<double>(), 0.9);
  EXPECT_NEAR(summary["valid"]["samples"].get<double>(), 200, 2);

  train("again", job + with({"output.keep=100"}) + on_workers(2));
  std::filesystem::remove_all(scratch.path("again/checkpoints/step-" + summary["steps"].dump()));
  train("again", job + Words{"--resume"});
  succeed(scratch, {"run", "out/job.toml", "--out", "stored"});
  for (const char* other : {"again", "stored"}) expect_same_run("out", other);
}

TEST_F(Defaults, SetNoRowsAsideIfTheyAreFewOrTheJobHasALength) {
  const Json sliced = checked();
  EXPECT_EQ(sliced["data"]["train_samples"], kTrainRows);
  EXPECT_NEAR(sliced["data"]["valid_samples"].get<double>(), 100, 2);
  for (const char* setting : {"train.epochs=3", "train.steps=3", "data.valid=false", "edition=1"})
    EXPECT_EQ(checked({setting})["data"]["valid_samples"], 0) << setting;
  write_rows("train.csv", "label,c\n", 4, [](int row) { return fmt::format("{0},c{0}", row % 2); });
  scratch.write("same.csv", scratch.read("train.csv"));
  EXPECT_EQ(train("out", with({"data.test=same.csv"}))["test"]["auc"], 1);
}

TEST_F(Defaults, RefuseToMeasureOneClass) {
  write_rows("train.csv", "x,label\n", 90, [](int row) { return fmt::format("{},{}", row, row / 45); });
  write_rows("test.csv", "x,label\n", 20, [](int row) { return fmt::format("{},0", row); });
  const Words check = {"check", "job.toml"};
  for (const std::string key : {"data.holdout", "data.valid"}) {
    expect_refusal(check + with({key + "=0.3"}), {key, "no AUC", "data.split"});
    succeed(scratch, check + with({key + "=0.3", "data.split=random"}));
  }
  for (const std::string key : {"data.test", "data.valid"})
    expect_refusal(check + with({key + "=test.csv"}), {key, "both classes"});
}

TEST_F(Defaults, AnEmptyEarlyStopStopsEarly) {
  write_rows("train.csv", "label,c\n", 200,
             [](int row) { return fmt::format("{},c{}", scatter(row) % 2, scatter(row + 999) % 50); });
  const Words job = with({"train.epochs=60", "train.early_stop={}"});
  EXPECT_EQ(train("out", job + with({"data.valid=0.25"}))["stopped_early"], true);
  expect_refusal(run_into("other") + job, {"train.early_stop needs samples to validate on"});
  EXPECT_LT(
      checked({"train.epochs=1", "train.early_stop={}", "data.valid=0.25"})["job"]["train"]["eval_every"], 5);
}

TEST_F(Defaults, AKeyThatTheDataMakesIdleIsAWarning) {
  write_rows("train.csv", "label,x\n", 20, [](int row) { return fmt::format("{},{}", row % 2, row); });
  for (const std::string setting : {"model.dim=4", "optimizer.tables.rate=0.5", "data.keep_text=true",
                                    "cluster.replicas=2", "data.valid=true"}) {
    const Json warnings =
        checked({"model.kind=mlp", "train.epochs=1", "data.holdout=0.8", setting})["warnings"];
    EXPECT_THAT(warnings.dump(), HasSubstr(setting.substr(0, setting.find('=')) + " has no effect"));
  }
  train("out", with({"model.kind=mlp", "optimizer.rate=0.01"}));
  EXPECT_EQ(succeed(scratch, {"check", "out/job.toml", "--json"}).json()["warnings"], Json::array());
}

using NextDay = Defaults;

TEST_F(NextDay, KeepsTheBatchAndTheNegativeRate) {
  train("monday", steps(5) + with({"train.batch=200", "train.negative_rate=0.125"}));
  for (const std::string init : {"monday", "monday/model.safetensors"}) {
    const Json train = checked({"model.init=" + init})["job"]["train"];
    EXPECT_EQ(train["batch"], 200);
    EXPECT_EQ(train["negative_rate"], 0.125);
  }
  EXPECT_EQ(checked({"model.init=monday", "train.negative_rate=1"})["job"]["train"]["negative_rate"], 1);
}

TEST_F(NextDay, NeverEndsWorseThanItBegan) {
  train("monday", steps(300));
  scratch.write("small.csv", table_text(150, 7));
  const Words tuesday = with({"model.init=monday", "data.train=small.csv", "optimizer.rate=20"});
  const Json summary = train("tuesday", tuesday);
  EXPECT_EQ(summary["best_step"], 0);
  EXPECT_EQ(predictions("tuesday", "test.csv"), predictions("monday", "test.csv"));

  train("again", tuesday + on_workers(2) + with({"train.early_stop.patience=1"}));
  train("again", tuesday + Words{"--resume"});
  expect_same_run("tuesday", "again");
  EXPECT_EQ(succeed(scratch, {"verify", "tuesday", "--json"}).json()["same"], true);
  train("wednesday", with({"model.init=tuesday"}));

  // The checkpoint of step 0 goes with the rest of its run.
  train("tuesday", steps(300) + Words{"--force"});
  expect_same_run("monday", "tuesday");
}

TEST_F(NextDay, RefusesIdsThatHaveLostTheirZeros) {
  write_rows("train.csv", "label,shop_id\n", 40,
             [](int row) { return fmt::format("{},{:04}", row % 2, row % 8); });
  train("monday");
  write_rows("train.csv", "label,shop_id\n", 40,
             [](int row) { return fmt::format("{},{}", row % 2, row % 8); });
  for (const Words& command : {Words{"check", "job.toml", "--set", "model.init=monday"},
                               {"eval", "monday", "train.csv"},
                               {"predict", "monday", "train.csv"}}) {
    EXPECT_THAT(run_program(scratch, command).err, HasSubstr(R"(this is "0", and training had "0000")"))
        << command[0];
    succeed(scratch, command + with({"data.unseen=allow"}));
  }
  EXPECT_EQ(succeed(scratch, Words{"eval", "monday", "train.csv", "--json"} + with({"data.unseen=allow"}))
                .json()["unseen"],
            Json({{"shop_id", 1.0}}));
  write_rows("train.csv", "label,shop_id\n", 40,
             [](int row) { return fmt::format("{},{:04}", row % 2, row); });
  EXPECT_THAT(succeed(scratch, {"predict", "monday", "train.csv"}).err,
              HasSubstr(R"(most ids are unseen: "shop_id" 80%)"));
}

TEST_F(NextDay, LearnsFromAColumnThatWasConstant) {
  write_rows("train.csv", "label,sale,price\n", 160,
             [](int row) { return fmt::format("{},0,0", scatter(row) % 2); });
  train("monday");
  for (const bool by_price : {false, true}) {
    write_rows("train.csv", "label,sale,price\n", 160, [&](int row) {
      return fmt::format("{},{},{}", row % 2, by_price ? 0 : row % 2, by_price ? 5000 + row % 2 : 0);
    });
    EXPECT_LT(share_left(by_price ? "price" : "sale", {"model.init=monday"}), 0.5);
  }
}

// The first edition saved this run at step 100 of 128. It took no slice, scaled no entry, rounded the labels
// and ignored an empty early_stop.
class FirstEdition : public Defaults {
 protected:
  FirstEdition() {
    namespace fs = std::filesystem;
    fs::copy(LOCKSTEP_SOURCE "/tests/cli/first-edition", scratch.path(),
             fs::copy_options::recursive | fs::copy_options::overwrite_existing);
  }

  void expect_its_predictions(const std::string& model) const {
    const Words then = lines_of(scratch.read("predictions.csv"));
    const std::vector<double> now = predictions(model, "visits.svm");
    ASSERT_EQ(now.size() + 1, then.size());
    for (std::size_t row = 0; row < now.size(); ++row) EXPECT_NEAR(now[row], std::stod(then[row + 1]), 10);
  }
};

TEST_F(FirstEdition, RunResumesWithItsOwnDefaults) {
  for (int time = 0; time < 2; ++time)
    EXPECT_EQ(train("out", with({"cluster.mixed=true"}) + Words{"--resume"})["steps"], 128);
  expect_its_predictions("out");
}

TEST_F(FirstEdition, ModelPredictsAsItDidAndStartsAJob) {
  expect_its_predictions("model.safetensors");
  train("next", with({"model.init=out/checkpoints/step-100"}));
  EXPECT_THAT(scratch.read("next/job.toml"), AllOf(HasSubstr("edition = 2"), HasSubstr(R"("*" = "none")")));
}

}  // namespace
}  // namespace lockstep::testing
