// What `run` trains: the same bytes however the work is shared, and models that learn.

#include <csignal>

#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

using Repeatability = Project;

TEST_F(Repeatability, HoldsOnAnyWorkersThreadsAndReduceMode) {
  const Json summary = train("one", on_workers(1) + with({"cluster.threads=1"}));
  EXPECT_EQ(summary["steps"], 220);
  EXPECT_EQ(summary["samples"], 20 * kTrainRows);

  const std::tuple<int, std::string, std::string> layouts[] = {
      {1, "2", "sharded"}, {1, "2", "coordinator"}, {2, "1", "sharded"}, {2, "2", "coordinator"},
      {3, "2", "sharded"}, {3, "1", "coordinator"}, {4, "1", "sharded"}, {7, "1", "sharded"}};
  for (const auto& [workers, threads, reduce] : layouts) {
    const std::string out = std::to_string(workers).append("x").append(threads).append(reduce);
    const Finished run =
        succeed(scratch, run_into(out) + on_workers(workers) +
                             with({"cluster.threads=" + threads, "cluster.reduce=" + reduce}));
    EXPECT_EQ(run.json()["workers"], workers);
    EXPECT_EQ(run.err.find("3 of its 7 workers will only serve shards") != std::string::npos, workers == 7);
    expect_same_run("one", out);
  }
}

TEST_F(Repeatability, HoldsWhenLanesDoNotDivideTheBatch) {
  // Seven lanes of 17 rows and one of 14.
  const Words uneven = with({"train.batch=133", "train.lanes=8"}) + steps(40);
  train("one", uneven);
  train("three", uneven + on_workers(3));
  train("five", uneven + on_workers(5) + with({"cluster.reduce=coordinator"}));
  expect_same_run("one", "three");
  expect_same_run("one", "five");
}

TEST_F(Repeatability, SeedDropoutAndClippingEachChangeTheModel) {
  const Json plain = train("plain", steps(30));
  for (const char* change : {"seed=1", "model.dropout=0", "optimizer.clip=0"}) {
    EXPECT_NE(train(change, steps(30) + with({change}))["fingerprint"], plain["fingerprint"]) << change;
    EXPECT_TRUE(scratch.read(std::string(change) + "/model.safetensors") !=
                scratch.read("plain/model.safetensors"));
  }
}

TEST_F(Repeatability, ARunsJobFileRepeatsIt) {
  train("first", steps(30) + with({"seed=5", "optimizer.schedule=cosine", "optimizer.tables.kind=adagrad"}));
  succeed(scratch, {"run", "first/job.toml", "--out", "second"});
  expect_same_run("first", "second");
}

class Stopping : public Project, public ::testing::WithParamInterface<int> {};

TEST_P(Stopping, OnTwoWorkersResumesOnThree) {
  Process run(scratch, run_into("out") + endless() + on_workers(2));
  wait_for_step(run, "out", 1);
  run.signal(GetParam());
  const Finished stopped = run.finish();
  ASSERT_EQ(stopped.status, 128 + GetParam()) << stopped.err;
  EXPECT_EQ(stopped.json()["state"], "stopped");
  EXPECT_EQ(stopped.json()["steps"], steps_logged("out")) << "no step is lost";
  EXPECT_THAT(succeed(scratch, {"inspect", "out"}).out, HasSubstr("no model yet"));
  expect_refusal({"eval", "out", "test.csv"}, {"--resume"});
  expect_undisturbed_end("out", on_workers(3));
}

INSTANTIATE_TEST_SUITE_P(BySignal, Stopping, ::testing::Values(SIGINT, SIGTERM, SIGHUP));

using Resuming = Project;

TEST_F(Resuming, WithMoreEpochsEqualsOneLongRun) {
  train("long", with({"train.epochs=5"}));
  train("parts", with({"train.epochs=2"}));
  train("parts", with({"train.epochs=5"}) + on_workers(2) + Words{"--resume"});
  expect_same_run("long", "parts");
  EXPECT_EQ(train("parts", with({"train.epochs=5"}) + Words{"--resume"})["state"], "done");
  expect_same_run("long", "parts");
}

TEST_F(Resuming, RefusesAChangedJobOrData) {
  const Words job = steps(20) + with({"optimizer.schedule=linear"});
  train("out", job);
  const auto before = snapshot("out");
  const Words resume = run_into("out") + job + Words{"--resume"};
  expect_refusal(resume + with({"optimizer.rate=0.02"}), {"optimizer.rate was 0.01, and is now 0.02"});
  expect_refusal(resume + with({"seed=1"}), {"seed was 0"});
  expect_refusal(resume + with({"train.lanes=2"}), {"train.lanes was 4"});
  expect_refusal(resume + with({"train.staleness=1", "train.precision=tf32"}),
                 {"train.staleness was 0, and is now 1", R"(train.precision was "fp32", and is now "tf32")"});
  expect_refusal(resume + with({"data.ignore=['y']"}), {"training samples", "data.ignore was"});
  expect_refusal(resume + steps(10), {"the run is at step 20"});
  expect_refusal(resume + steps(30), {"schedule spanned 20 steps"});
  scratch.write("train.csv", table_text(kTrainRows, 3));
  expect_refusal(resume, {"job.toml:2", "training samples"});
  EXPECT_TRUE(snapshot("out") == before);
}

TEST_F(Resuming, SetsTheOldModelAsideUntilTheLongerJobIsDone) {
  train("out", steps(20));
  const std::string old_model = scratch.read("out/model.safetensors");
  Process run(scratch, run_into("out") + endless() + Words{"--resume"});
  wait_for_step(run, "out", 21);
  run.signal(SIGINT);
  ASSERT_EQ(run.finish().status, 130);
  expect_refusal({"eval", "out", "test.csv"}, {"--resume"});
  EXPECT_TRUE(scratch.read("out/previous-model.safetensors") == old_model);
  expect_undisturbed_end("out", {});
  EXPECT_FALSE(exists("out/previous-model.safetensors"));
}

TEST_F(Resuming, FallsBackFromADamagedCheckpoint) {
  const auto damage = [&](const std::string& file) {
    std::string bytes = scratch.read(file);
    bytes[bytes.size() / 2] ^= 1;
    scratch.write(file, bytes);
  };
  const Words job = steps(40) + with({"output.checkpoint_every=10", "output.keep=2"});
  train("whole", job);
  train("out", job + steps(30) + on_workers(2));
  EXPECT_FALSE(exists("out/checkpoints/step-10"));
  damage("out/checkpoints/step-30/shard-1.safetensors");
  EXPECT_THAT(succeed(scratch, {"inspect", "out"}).out, HasSubstr("step 30: unusable"));

  const Words resume = run_into("out") + job + Words{"--resume"};
  EXPECT_THAT(succeed(scratch, resume).err,
              AllOf(HasSubstr("checkpoint of step 30 is damaged"), HasSubstr("resuming from step 20")));
  expect_same_run("whole", "out");

  damage("out/checkpoints/step-30/manifest.json");
  damage("out/checkpoints/step-40/shard-0.safetensors");
  const auto before = snapshot("out");
  expect_refusal(resume, {"no sound checkpoint"});
  EXPECT_TRUE(snapshot("out") == before);
}

class Learning : public Project {
 protected:
  // The job of the other tests, but for its model, and with no clipping.
  void write_job(const std::string& model, const std::string& data = "label = 'label'") const {
    scratch.write("job.toml", "[data]\ntrain = 'train.csv'\ntest = 'test.csv'\n" + data +
                                  "\n[train]\nbatch = 100\nlanes = 4\nsteps = 66\n[cluster]\ndevice = 'cpu'\n"
                                  "[optimizer]\nkind = 'adam'\nrate = 0.02\n[model]\n" +
                                  model);
  }

  void expect_learning(const std::string& out, const Words& flags = {}) const {
    const Json test = train(out, flags)["test"];
    EXPECT_LT(test["loss"].get<double>(), 0.75 * test["baseline_loss"].get<double>()) << out;
  }

  void expect_learning_alike(const std::string& out, const Words& flags = {}) const {
    expect_learning(out, flags);
    train(out + "-3", flags + on_workers(3));
    expect_same_run(out, out + "-3");
  }

  static constexpr std::pair<const char*, const char*> kKinds[] = {
      {"linear", "kind = 'linear'"},
      {"fm", "kind = 'fm'\ndim = 4"},
      {"deepfm", "kind = 'deepfm'\ndim = 4\nhidden = [16]"},
      {"mlp", "kind = 'mlp'\ndim = 4\nhidden = [16]\ndropout = 0.1"},
      {"dlrm", "kind = 'dlrm'\ndim = 8\nbottom = [16]\ntop = [16]"}};
};

TEST_F(Learning, EveryKindOnEveryTask) {
  const std::pair<std::string, Labeller> tasks[] = {
      {"binary", click_of},
      {"multiclass", [](double score) { return score < 0.7 ? "low" : (score < 1.3 ? "middle" : "high"); }},
      {"regression", [](double score) { return std::to_string(500 + 100 * score); }}};
  for (std::size_t t = 0; t < std::size(tasks); ++t) {
    const auto& [task, label_of] = tasks[t];
    write_tables(label_of);
    for (std::size_t k = 0; k < std::size(kKinds); ++k) {
      write_job(kKinds[k].second);
      const std::string out = task + "-" + kKinds[k].first;
      // Each kind and each task also runs on three workers, though not each pair.
      k % std::size(tasks) == t ? expect_learning_alike(out) : expect_learning(out);
      EXPECT_THAT(scratch.read(out + "/job.toml"), HasSubstr("task = \"" + task));
    }
  }
}

TEST_F(Learning, AUsersOwnGraph) {
  write_job(R"(kind = "graph"
layer = [
  { name = "rows", op = "embedding", dim = 4 },
  { name = "all", op = "concat", inputs = ["rows", "numbers"] },
  { name = "left", op = "linear", input = "all", width = 8 },
  { name = "right", op = "linear", input = "all", width = 8 },
  { name = "gate", op = "relu", input = "right" },
  { name = "gated", op = "multiply", inputs = ["left", "gate"] },
  { name = "score", op = "linear", input = "gated", width = 1 },
])");
  expect_learning_alike("out");
  succeed(scratch, {"run", "out/job.toml", "--out", "again"});
  expect_same_run("out", "again");
}

std::string libsvm_text(int rows, unsigned seed) {
  std::mt19937 random(seed);
  std::ostringstream text;
  for (int row = 0; row < rows; ++row) {
    const auto index = random() % 20;
    text << (index % 2 == 0 ? "+1 " : "-1 ") << index << ":1.5";
    if (row % 3 > 0) text << ' ' << UINT64_MAX - random() % 50 << ":0.5";
    text << '\n';
  }
  return text.str();
}

TEST_F(Learning, FromLibsvm) {
  scratch.write("train.csv", libsvm_text(kTrainRows, 1));
  scratch.write("test.csv", libsvm_text(kTestRows, 2));
  for (const auto& [kind, model] : kKinds) {
    write_job(model, "format = 'libsvm'");
    if (kind == std::string("dlrm")) {
      expect_refusal(run_into(kind), {"libsvm data has none"});
    } else {
      kind == std::string("deepfm") ? expect_learning_alike(kind) : expect_learning(kind);
    }
  }
}

TEST_F(Learning, WithEveryOptimizer) {
  write_job("kind = 'deepfm'\ndim = 4\nhidden = [16]");
  const Words optimizers[] = {{"optimizer.kind=sgd", "optimizer.rate=0.5"},
                              {"optimizer.kind=sgd", "optimizer.rate=0.1", "optimizer.momentum=0.9"},
                              {"optimizer.kind=adagrad", "optimizer.rate=0.1"},
                              {"optimizer.kind=adam", "optimizer.warmup=5", "optimizer.schedule=cosine"},
                              {"optimizer.kind=adamw", "optimizer.weight_decay=0.1"},
                              {"optimizer.kind=ftrl", "optimizer.rate=0.1", "optimizer.l1=0.0001"},
                              {"optimizer.kind=rowwise_adagrad", "optimizer.rate=0.1"}};
  for (const Words& optimizer : optimizers) {
    const std::string out = optimizer[0] + "," + optimizer[1];
    expect_learning(out, with(optimizer));
    // The optimizer's state has to cross from one shard to three. A schedule's length may not change.
    const bool scheduled = optimizer.back() == "optimizer.schedule=cosine";
    if (!scheduled) train(out + "-3", with(optimizer) + steps(20));
    train(out + "-3", with(optimizer) + on_workers(3) + Words{"--resume"});
    expect_same_run(out, out + "-3");
  }
}

// Public data sets, which are not part of the project, with the scores that their jobs promise.
class RealData : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(jobs_)) GTEST_SKIP() << "there are no jobs in " << jobs_;
  }

  Json train(const std::string& name) const {
    return succeed(scratch_, {"run", jobs_ + name + ".toml", "--json"}).json();
  }
  double score(const std::string& name, const char* metric) const { return train(name)["test"][metric]; }

 private:
  std::string jobs_ = LOCKSTEP_SOURCE "/../shared/jobs/real/";
  Scratch scratch_;
};

TEST_F(RealData, A9a) {
  const Json test = train("a9a")["test"];
  EXPECT_GE(test["auc"].get<double>(), 0.901);
  EXPECT_LE(test["loss"].get<double>(), 0.326);
}

TEST_F(RealData, Criteo) {
  const Json summary = train("criteo");
  EXPECT_EQ(summary["samples"], 1000);
  EXPECT_EQ(summary["steps_skipped"], 0);
  EXPECT_TRUE(summary["train_loss"].is_number());
}

TEST_F(RealData, Adult) { EXPECT_GE(score("adult", "auc"), 0.910); }
TEST_F(RealData, Diabetes) { EXPECT_GE(score("diabetes", "auc"), 0.660); }
TEST_F(RealData, MovieLens) { EXPECT_LE(score("movielens", "rmse"), 0.870); }
TEST_F(RealData, ShopClicks) { EXPECT_LE(score("shop-clicks", "loss"), 0.031); }

}  // namespace
}  // namespace lockstep::testing
