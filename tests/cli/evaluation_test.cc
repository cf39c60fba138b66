// Validation, early stopping, sample weights and downsampled negatives.

#include <cmath>
#include <csignal>
#include <thread>

#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

// A quarter of the labels are wrong, so the model soon learns what is not there.
class EarlyStopping : public Project {
 protected:
  EarlyStopping() {
    write_tables(
        [](double score) { return click_of(std::llround(score * 1e4) % 4 == 0 ? 2 - score : score); });
  }

  static Words patience(int count, int every = 10) {
    return with({"data.valid=test.csv", "train.eval_every=" + std::to_string(every),
                 "train.early_stop.patience=" + std::to_string(count)});
  }

  std::map<int, Json> validations(const std::string& out) const {
    std::map<int, Json> found;
    for (const std::string& text : lines_of(scratch.read(out + "/metrics.jsonl"))) {
      if (const Json line = Json::parse(text); line.contains("valid")) found[line.at("step")] = line["valid"];
    }
    return found;
  }

  bool same_model(const std::string& first, const std::string& second) const {
    return scratch.read(first + "/model.safetensors") == scratch.read(second + "/model.safetensors");
  }
};

TEST_F(EarlyStopping, SavesTheBestStepOnAnyWorkersAndThroughResumes) {
  const Json summary = train("out", patience(3) + with({"output.keep=1"}));
  const std::map<int, Json> logged = validations("out");
  const int best = std::ranges::min_element(logged, {}, [](const auto& each) {
                     return each.second.at("loss").template get<double>();
                   })->first;
  ASSERT_EQ(summary["best_step"], best);
  EXPECT_EQ(summary["state"], "done");
  EXPECT_EQ(summary["stopped_early"], true);
  EXPECT_EQ(summary["steps"], best + 30);
  EXPECT_EQ(logged.size(), best / 10 + 3);
  Json valid = summary["valid"];
  valid.erase("step");
  valid["unseen"] = {{"item", 0.0}, {"user", 0.0}};
  EXPECT_EQ(valid, summary["test"]);
  EXPECT_TRUE(std::ranges::any_of(
      snapshot("out"), [](const auto& file) { return file.second.find("valid/auc") != std::string::npos; }));
  train("plain", steps(best));
  EXPECT_TRUE(same_model("plain", "out"));

  // A shorter run validates its last step too, which must leave no trace.
  const Words resume = on_workers(3) + with({"cluster.replicas=2", "output.keep=1"}) + Words{"--resume"};
  EXPECT_EQ(train("again", resume + patience(1) + steps(7))["best_step"], 7);
  EXPECT_EQ(train("again", resume + patience(1))["stopped_early"], true);
  EXPECT_EQ(train("again", resume + patience(3))["fingerprint"], summary["fingerprint"]);
  EXPECT_TRUE(same_model("again", "out"));
  EXPECT_EQ(train("again", resume + patience(3))["steps"], summary["steps"]);

  const Words again = run_into("again") + Words{"--resume"};
  expect_refusal(again + patience(2), {"patience was 3"});
  expect_refusal(again + patience(3, 5), {"train.eval_every was 10"});
  scratch.write("other.csv", table_text(50, 9));
  expect_refusal(again + patience(3) + with({"data.valid=other.csv"}), {"validation samples have changed"});
  expect_refusal(again + patience(3) + with({"train.early_stop.metric=auc"}), {"train.early_stop.metric"});
  EXPECT_EQ(succeed(scratch, {"verify", "out", "--json"}).json()["steps_compared"], 30);
}

TEST_F(EarlyStopping, GoesBackWhenTheBestCheckpointIsDamaged) {
  const Json summary = train("out", patience(2) + with({"output.keep=9"}));
  const std::string model = scratch.read("out/model.safetensors");
  ASSERT_GT(summary["best_step"], 10);
  scratch.write("out/checkpoints/step-" + summary["best_step"].dump() + "/shard-0.safetensors", "lost");
  EXPECT_THAT(succeed(scratch, run_into("out") + patience(2) + Words{"--resume"}).err,
              HasSubstr("resuming from step " + std::to_string(summary["best_step"].get<int>() - 10)));
  EXPECT_TRUE(scratch.read("out/model.safetensors") == model);
}

// With a validation every third step, most faults strike during one.
TEST_F(EarlyStopping, MissesNoValidationThroughCrashes) {
  const Words job = patience(1'000'000, 3) + with({"train.early_stop.metric=auc"});
  {
    Process run(scratch, run_into("out") + job + endless() + on_workers(3) + with({"cluster.replicas=2"}));
    for (const int signal : {SIGKILL, SIGTERM, SIGKILL}) {
      wait_for_step(run, "out", steps_logged("out") + 7);
      kill(run.workers().begin()->second, signal);
    }
    wait_for_step(run, "out", steps_logged("out") + 7);
    run.signal(SIGKILL);
    run.finish();
  }
  const Words length = steps(steps_logged("out") + 10);
  train("out", job + length + Words{"--resume"});
  train("undisturbed", job + length);
  expect_same_run("undisturbed", "out");
  EXPECT_FALSE(exists("out/.held-metrics.jsonl"));
}

TEST_F(EarlyStopping, RefusesWhatItCannotMeasure) {
  const Words check = {"check", "job.toml"};
  expect_refusal(check + with({"train.eval_every=5"}), {"--set train.eval_every=5", "data.valid"});
  expect_refusal(check + patience(1) + with({"train.early_stop.metric=rmse"}),
                 {"\"rmse\"", "loss, auc, accuracy"});
  expect_refusal(check + patience(1) + with({"train.early_stop.metric=ndcg"}), {"data.group"});
}

// The features say nothing, so all that a model can learn is how common the positives are.
class Shares : public Project {
 protected:
  Shares() {
    scratch.write("job.toml",
                  "data.train = 'train.csv'\nmodel.kind = 'linear'\ncluster.device = 'cpu'\n"
                  "train = {batch = 40, steps = 150}\noptimizer = {kind = 'sgd', rate = 0.5}\n");
  }

  void write(const std::string& name, const Words& rows, int repeats) const {
    std::string text = "label,c,w\n";
    for (int i = 0; i < repeats; ++i) {
      for (const std::string& row : rows) text += row + "\n";
    }
    scratch.write(name, text);
  }

  double prediction(const std::string& run) const {
    return succeed(scratch, {"predict", run, "train.csv", "--json"}).json()["predictions"][0];
  }
};

TEST_F(Shares, WeightsCountInTrainingAndInTheMetrics) {
  write("train.csv", {"1,a,3", "0,a,1"}, 20);
  write("test.csv", {"1,a,3", "0,a,1"}, 5);
  const Json summary = train("out", with({"data.weight=w", "data.test=test.csv"}));
  EXPECT_NEAR(prediction("out"), 0.75, 1e-4);
  const double entropy = -0.75 * std::log(0.75) - 0.25 * std::log(0.25);
  EXPECT_NEAR(summary["train_loss"].get<double>(), entropy, 1e-5);
  EXPECT_NEAR(summary["test"]["loss"].get<double>(), entropy, 1e-5);
  EXPECT_NEAR(summary["test"]["calibration"].get<double>(), 1, 1e-4);
  train("two", with({"data.weight=w"}) + on_workers(2));
  expect_same_run("out", "two");

  write("train.csv", {"1,a,0", "0,a,0"}, 20);
  expect_refusal(run_into("none") + with({"data.weight=w"}), {"weight"});
}

TEST_F(Shares, DownsampledNegativesAreMadeUpFor) {
  write("train.csv", {"1,a,1", "0,a,1"}, 40);
  write("all.csv", {"1,a,1", "0,a,1", "0,a,1", "0,a,1", "0,a,1"}, 8);
  const Json held_out =
      train("out", with({"train.negative_rate=0.25", "data.holdout=0.5", "data.ignore=w"}))["test"];
  EXPECT_NEAR(prediction("out"), 0.2, 1e-4);
  for (const Json& metrics : {held_out, succeed(scratch, {"eval", "out", "all.csv", "--json"}).json()}) {
    EXPECT_NEAR(metrics["calibration"].get<double>(), 1, 1e-3);
    for (const char* loss : {"loss", "baseline_loss"})
      EXPECT_NEAR(metrics[loss].get<double>(), -0.2 * std::log(0.2) - 0.8 * std::log(0.8), 1e-5);
  }
  expect_refusal(run_into("other") + with({"train.negative_rate=0.25", "model.task=regression"}), {"binary"});
}

}  // namespace
}  // namespace lockstep::testing
