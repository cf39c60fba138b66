// Streamed weights and recomputation, which save memory and change no bit.

#include <sys/resource.h>

#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

// Its lanes are of three samples, of which the last is short.
constexpr const char* kSmallLlama = R"(
data = { synthetic = "bytes", samples = 60, valid = 0.1, holdout = 0.1 }
model = { kind = "llama", vocab = 1100, blocks = 2, width = 16, heads = 4, kv_heads = 2, context = 9, dropout = 0.1 }
train = { batch = 11, lanes = 4, steps = 30, eval_every = 10 }
optimizer = { kind = "adamw", clip = 0.5 }
cluster.device = "cpu")";

// 38 million weights, which with Adam's state and their gradient take 600 MB.
constexpr const char* kLargeGpt = R"(
data = { synthetic = "bytes", samples = 8 }
model = { kind = "gpt", blocks = 12, width = 512, context = 4 }
train = { batch = 4, lanes = 4, steps = 2 }
optimizer.kind = "adam"
cluster = { device = "cpu", threads = 1 })";

class Streaming : public Project {
 protected:
  static Words streamed() { return with({"cluster.stream_weights=true"}); }
  static Words recomputed() { return with({"train.recompute=true"}); }

  // Each process of the run inherits the limit.
  Finished run_within(rlim_t bytes, const Words& arguments) const {
    rlimit own{};
    getrlimit(RLIMIT_DATA, &own);
    const rlimit capped{bytes, own.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_DATA, &capped), 0);
    Process run(scratch, arguments);
    setrlimit(RLIMIT_DATA, &own);
    return run.finish();
  }
};

TEST_F(Streaming, ALanguageModelHasOneSetOfBytes) {
  scratch.write("job.toml", kSmallLlama);
  const Json summary = train("plain");
  int count = 0;
  for (const Words& flags :
       {recomputed(), streamed(), streamed() + recomputed() + on_workers(2), recomputed() + on_workers(3),
        streamed() + on_workers(3) + with({"cluster.double_check=1", "cluster.replicas=2"}),
        streamed() + on_workers(2) + with({"cluster.devices=2", "cluster.reduce=coordinator"})}) {
    const std::string out = "run" + std::to_string(++count);
    EXPECT_EQ(train(out, flags)["test"], summary["test"]);
    expect_same_run("plain", out);
  }
}

TEST_F(Streaming, InBf16TooItChangesNoBit) {
  scratch.write("job.toml", kSmallLlama);
  const Words job = steps(5) + with({"train.precision=bf16", "model.width=144"});
  train("plain", job);
  train("streamed", job + streamed());
  train("shared", job + streamed() + recomputed() + on_workers(3));
  expect_same_run("plain", "streamed");
  expect_same_run("plain", "shared");
}

TEST_F(Streaming, AModelWithTablesHasOneSetOfBytes) {
  train("plain", steps(30));
  train("streamed", steps(30) + streamed() + recomputed() + on_workers(3));
  expect_same_run("plain", "streamed");
  expect_refusal(run_into("stale") + streamed() + with({"train.staleness=1"}), {"cannot be streamed"});
}

TEST_F(Streaming, AKillAndAResumeWithoutItChangeNothing) {
  scratch.write("job.toml", kSmallLlama);
  {
    Process run(scratch, run_into("out") + endless() + streamed() + recomputed() + on_workers(3) +
                             with({"output.checkpoint_every=7"}));
    wait_for_step(run, "out", 10);
    kill(run.workers().begin()->second, SIGKILL);
    wait_until("the recovery", [&] { return run.err().find("going on from") != std::string::npos; });
    wait_for_step(run, "out", steps_logged("out") + 10);
    run.signal(SIGKILL);
    run.finish();
  }
  expect_undisturbed_end("out", on_workers(2));
}

TEST_F(Streaming, FourWorkersTrainUnderACapThatOneCannotMeet) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's own memory would exceed the cap";
#endif
  constexpr rlim_t kCap = 560'000'000;
  scratch.write("job.toml", kLargeGpt);
  const Finished one = run_within(kCap, run_into("one"));
  EXPECT_EQ(one.status, 1);
  EXPECT_THAT(one.err, HasSubstr("memory"));
  const Finished four = run_within(kCap, run_into("four") + on_workers(4));
  EXPECT_EQ(four.status, 0) << four.err;

  const Json planned = succeed(scratch, {"plan", "job.toml", "--json"}).json()["scaling"];
  EXPECT_GT(planned[0]["worker_bytes"], kCap);
  EXPECT_LT(planned[2]["worker_bytes"], kCap);
}

TEST_F(Streaming, PlanFitsSevenBillionWeightsOnEightH100s) {
  const std::string job = LOCKSTEP_SOURCE "/examples/llama-7b.toml";
  EXPECT_GT(succeed(scratch, {"check", job, "--json"}).json()["dense_weights"], 7e9);
  const Words plan{"plan", job, "--profile", "h100", "--json"};
  const Json eight = succeed(scratch, plan).json();
  EXPECT_EQ(eight["fits"], true);
  EXPECT_LT(eight["scaling"][3]["worker_bytes"], 80e9);
  EXPECT_EQ(succeed(scratch, plan + on_workers(1)).json()["fits"], false);
}

}  // namespace
}  // namespace lockstep::testing
