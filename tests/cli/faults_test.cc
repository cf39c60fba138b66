// What `run` does about bad input, and about processes that die.

#include <csignal>
#include <thread>

#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

using ::testing::ContainsRegex;

std::string replaced(std::string text, const std::string& old, const std::string& fresh) {
  return text.replace(text.find(old), old.size(), fresh);
}

using BadInput = Project;

TEST_F(BadInput, IsNamedAndLeavesAnEarlierRunAlone) {
  struct Mistake {
    std::string file;
    std::string content;
    Words phrases;
  };
  const std::string table = table_text(kTrainRows, 1);
  const Mistake mistakes[] = {
      {"job.toml", replaced(kJob, "batch", "bacth"), {"job.toml:13:", "bacth", "batch"}},
      {"job.toml", replaced(kJob, "100", "\"many\""), {"job.toml:13:", "train.batch", "many"}},
      {"job.toml", replaced(kJob, "lanes = 4", "lanes = 12"), {"job.toml:14:", "power of two"}},
      {"job.toml", replaced(kJob, "[model]", "[model"), {"job.toml:6:"}},
      {"job.toml", replaced(kJob, "train.csv", "absent.csv"), {"job.toml:2:", "absent.csv"}},
      {"job.toml", replaced(kJob, "\"label\"", "\"lable\""), {"job.toml:4:", "lable", "column"}},
      {"job.toml", "", {"job.toml:1:", "empty"}},
      {"train.csv", table + "1,0.5,0.5\n", {"train.csv:1005:", "3", "5"}},
      {"train.csv", table + "maybe,0.5,0.5,u1,i1\n", {"train.csv:1005:", "maybe"}},
      {"train.csv", "", {"train.csv", "empty"}},
      {"test.csv", "label,x,y,item\n1,0.5,0.5,i1\n", {"test.csv:1:", "user"}},
      {"test.csv", "label,x,y,user,item\n1,0.5,0.5,u1,i1\n2,0.5,0.5,u1,i1\n", {"test.csv:3:", "\"2\""}}};

  train("out", steps(5));
  const auto before = snapshot("out");
  for (const Mistake& mistake : mistakes) {
    const std::string sound = scratch.read(mistake.file);
    scratch.write(mistake.file, mistake.content);
    expect_refusal(run_into("out") + Words{"--force"}, mistake.phrases);
    expect_refusal(run_into("new"), mistake.phrases);
    expect_refusal({"check", "job.toml"}, mistake.phrases);
    EXPECT_TRUE(snapshot("out") == before) << mistake.phrases[0];
    EXPECT_FALSE(exists("new"));
    scratch.write(mistake.file, sound);
  }
}

TEST_F(BadInput, OnTheCommandLineIsNamed) {
  expect_refusal({}, {"run", "predict"});
  expect_refusal({"rnu"}, {"\"rnu\"", "\"run\""});
  expect_refusal({"run"}, {"JOB"});
  expect_refusal({"run", "absent.toml"}, {"absent.toml"});
  expect_refusal({"run", "job.toml", "--wrokers", "2"}, {"--wrokers"});
  expect_refusal({"run", "job.toml", "--workers", "0"}, {"--workers 0", "at least 1"});
  expect_refusal({"run", "job.toml", "--workers", ""}, {"--workers"});
  expect_refusal({"run", "job.toml", "--set", "train.bacth=1"}, {"--set train.bacth=1", "batch"});
  expect_refusal({"run", "job.toml", "--resume", "--force"}, {"--resume", "--force"});
  expect_refusal(run_into(""), {"--out", "empty"});
  expect_refusal(run_into("train.csv"), {"not a folder"});
  EXPECT_FALSE(exists("runs"));
}

using OutputFolder = Project;

TEST_F(OutputFolder, IsReplacedOnlyByForce) {
  train("out", steps(20));
  scratch.write("out/notes.txt", "mine");
  expect_refusal(run_into("out"), {"already holds a run"});
  train("out", steps(10) + Words{"--force"});
  EXPECT_EQ(steps_logged("out"), 10U);
  EXPECT_FALSE(exists("out/checkpoints/step-20"));
  EXPECT_EQ(scratch.read("out/notes.txt"), "mine");
}

TEST_F(OutputFolder, NeverOverwritesTheUsersJobFile) {
  for (const char* flag : {"--force", "--resume"})
    expect_refusal(run_into(".") + Words{flag}, {"overwrite its own job file"});
  EXPECT_EQ(scratch.read("job.toml"), kJob);
}

TEST_F(OutputFolder, IsRefusedWhileAnotherRunUsesIt) {
  Process first(scratch, run_into("out") + endless());
  wait_for_step(first, "out", 1);
  for (const char* flag : {"--force", "--resume"})
    expect_refusal(run_into("out") + Words{flag}, {"another run is using this folder"});
  wait_for_step(first, "out", steps_logged("out") + 1);
}

std::size_t occurrences(const std::string& text, const std::string& phrase) {
  std::size_t count = 0;
  for (std::size_t at = text.find(phrase); at != std::string::npos; at = text.find(phrase, at + 1)) ++count;
  return count;
}

struct Ordeal {
  unsigned seed = 0;
  int replicas = 1;
  int staleness = 0;
  const char* reduce = "sharded";
};

// A run on three workers takes each kind of signal, at moments and in an order that come from the seed.
class Signals : public Project, public ::testing::WithParamInterface<Ordeal> {
 protected:
  static Words job() { return with({"train.staleness=" + std::to_string(GetParam().staleness)}); }
  static Words cluster() {
    return on_workers(3) +
           with({"cluster.replicas=" + std::to_string(GetParam().replicas),
                 std::string("cluster.reduce=") + GetParam().reduce, "cluster.stall_after=2s"});
  }

  // Waits until the job runs on all three, and then for a random time.
  void let_it_train(Process& run) {
    wait_until("three workers", [&] {
      if (run.has_ended()) throw failure("the run ended early:\n" + run.err());
      const std::string log = run.err();
      const std::size_t latest = log.rfind("going on from");
      return latest == std::string::npos || log.find("on 3 workers", latest) != std::string::npos;
    });
    // Lines from before a recovery may still be on their way to the file.
    const std::string log = run.err();
    const std::size_t lost = log.rfind("at step ");
    const std::uint64_t furthest = lost == std::string::npos ? 0 : std::stoull(log.substr(lost + 8));
    wait_for_step(run, "out", std::max<std::uint64_t>(steps_logged("out"), furthest) + 1);
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 100'000));
  }

  void signal_a_worker(Process& run, int signal) {
    let_it_train(run);
    std::map<std::string, pid_t> workers = run.workers();
    const auto [name, pid] = *std::next(workers.begin(), static_cast<int>(random() % workers.size()));
    const std::size_t changes = occurrences(run.err(), "going on from");
    kill(pid, signal);
    // A worker that is dismissed may be gone before the log says so.
    const auto tells_its_end = ContainsRegex(name + " has left|lost " + name + " ");
    wait_until("the job to go on without " + name, [&, pid = pid] {
      const std::string log = run.err();
      return run.has_ended() || (!is_running(pid) && ::testing::Value(log, tells_its_end) &&
                                 occurrences(log, "going on from") > changes);
    });
    const std::string named = signal == SIGTERM ? name + " has left" : "lost " + name + " at step [0-9]+";
    EXPECT_THAT(run.err(), ContainsRegex(named + (signal == SIGSTOP ? ".*no heartbeat for 2 s" : "")));
  }

  static void expect_nothing_left(const Process& run) {
    wait_until("its processes and shared memory to go", [&] { return run.remains().empty(); });
  }

  std::mt19937 random{GetParam().seed};
};

TEST_P(Signals, LeaveTheUndisturbedBytesAndNothingElse) {
  const Words command =
      run_into("out") + endless() + job() + cluster() + with({"output.checkpoint_every=25"});
  std::vector<int> signals = {SIGKILL, SIGSTOP, SIGTERM};
  std::ranges::shuffle(signals, random);
  {
    Process run(scratch, command);
    for (const int signal : signals) signal_a_worker(run, signal);
    let_it_train(run);
    wait_for_checkpoint("out");
    ASSERT_THAT(run.workers(), ::testing::SizeIs(3));
    EXPECT_THAT(run.remains(), Not(::testing::IsEmpty())) << "they can be seen while it runs";
    run.signal(SIGKILL);
    EXPECT_EQ(run.finish().status, -SIGKILL);
    expect_nothing_left(run);
  }
  std::ofstream(scratch.path("out/metrics.jsonl"), std::ios::app) << "{\"step\": 9";  // As if torn.

  Process run(scratch, command + Words{"--resume"});
  signal_a_worker(run, SIGKILL);
  let_it_train(run);
  // As a scheduler does.
  for (const auto& [name, pid] : run.workers()) kill(pid, SIGTERM);
  run.signal(SIGTERM);
  const Finished stopped = run.finish();
  ASSERT_EQ(stopped.status, 143) << stopped.err;
  const Json summary = stopped.json();
  EXPECT_EQ(summary["steps"], steps_logged("out")) << stopped.err;
  EXPECT_GE(summary["recoveries"], 1);
  if (GetParam().replicas == 2) {
    EXPECT_LE(summary["steps_redone"], summary["recoveries"]);
  }
  expect_nothing_left(run);
  expect_undisturbed_end("out", {}, job());
}

INSTANTIATE_TEST_SUITE_P(AtRandomMoments, Signals,
                         ::testing::Values(Ordeal{1, 1, 2, "coordinator"}, Ordeal{2, 2, 0, "sharded"}),
                         [](const auto& each) { return "Replicas" + std::to_string(each.param.replicas); });

using LostWorker = Project;

TEST_F(LostWorker, ThatWasTheOnlyOneHandsOverWithNoStepRedone) {
  Process run(scratch, run_into("out") + endless());
  wait_for_step(run, "out", 1);
  const pid_t first = run.workers().at("worker-1");
  kill(first, SIGTERM);
  wait_until("it to leave", [&] { return !is_running(first); });
  wait_for_step(run, "out", steps_logged("out") + 1);
  wait_until("its successor", [&] { return run.err().find("going on from") != std::string::npos; });
  run.signal(SIGINT);
  EXPECT_EQ(run.finish().json()["steps_redone"], 0);
  expect_undisturbed_end("out", {});
}

TEST_F(LostWorker, FailsTheJobIfItsReplacementsKeepDying) {
  Process run(scratch, run_into("out") + endless());
  wait_for_step(run, "out", 1);
  wait_until("the job to give up", [&] {
    for (const auto& [name, pid] : run.workers()) kill(pid, SIGKILL);
    return run.has_ended();
  });
  const Finished failed = run.finish();
  EXPECT_EQ(failed.status, 1);
  EXPECT_EQ(failed.json()["state"], "failed");
  EXPECT_THAT(failed.err, ContainsRegex("error: worker-[0-9]+ .* the last of 5 workers to die"));
}

TEST_F(LostWorker, CannotHoldUpASecondSignal) {
  Process run(scratch, run_into("out") + endless() + on_workers(2) + with({"cluster.stall_after=10m"}));
  wait_for_step(run, "out", 1);
  const pid_t frozen = run.workers().at("worker-1");
  kill(frozen, SIGSTOP);
  wait_until("the run to stop", [&] {
    run.signal(SIGINT);
    return run.has_ended();
  });
  // One of the signals may come after the handler has gone.
  EXPECT_THAT(run.finish().status, ::testing::AnyOf(130, -SIGINT));
  wait_until("the frozen worker to end", [&] { return !is_running(frozen); });
}

using Hangup = Project;

TEST_F(Hangup, IsIgnoredUnderNohup) {
  Process run(scratch, run_into("out") + endless(), SIG_IGN);
  wait_for_step(run, "out", 1);
  run.signal(SIGHUP);
  wait_for_step(run, "out", steps_logged("out") + 1);
  run.signal(SIGTERM);
  EXPECT_EQ(run.finish().status, 128 + SIGTERM);
}

class Verify : public Project {
 protected:
  Verify() { train("out", steps(40) + with({"output.checkpoint_every=10", "output.keep=2"})); }

  void edit_log(std::size_t step, const std::function<void(Json&)>& edit) const {
    Words lines = lines_of(scratch.read("out/metrics.jsonl"));
    Json line = Json::parse(lines.at(step - 1));
    edit(line);
    lines[step - 1] = line.dump();
    std::string text;
    for (const std::string& each : lines) text += each + "\n";
    scratch.write("out/metrics.jsonl", text);
  }

  static void spoil(Json& line) { line.at("fingerprint") = std::string(32, '0'); }
};

TEST_F(Verify, ReplaysFromTheOldestCheckpointAndChangesNothing) {
  const auto before = snapshot("out");
  EXPECT_EQ(succeed(scratch, {"verify", "out", "--json", "--workers", "2"}).json(),
            (Json{{"same", true}, {"from", 30}, {"steps_compared", 10}}));
  EXPECT_THAT(succeed(scratch, {"verify", "out", "--from", "0"}).out, HasSubstr("same: 40 logged steps"));
  EXPECT_TRUE(snapshot("out") == before);
}

TEST_F(Verify, NamesTheFirstStepThatDiffers) {
  for (const std::size_t step : {7, 33, 36}) edit_log(step, spoil);
  const Finished late = run_program(scratch, {"verify", "out"});
  EXPECT_EQ(late.status, 1);
  EXPECT_THAT(late.out, HasSubstr("step 33 is the first that differs: its fingerprint"));
  EXPECT_EQ(
      run_program(scratch, {"verify", "out", "--from", "0", "--json"}).json()["first_difference"]["step"], 7);
}

// A checkpoint of other weights that passes its checksums, as faulty memory would write.
TEST_F(Verify, FindsAStateThatTheJobDoesNotLeadTo) {
  train("other", steps(40) + with({"output.checkpoint_every=10", "seed=1"}));
  std::filesystem::remove_all(scratch.path("out/checkpoints/step-30"));
  std::filesystem::rename(scratch.path("other/checkpoints/step-30"), scratch.path("out/checkpoints/step-30"));
  EXPECT_EQ(run_program(scratch, {"verify", "out", "--json"}).json()["first_difference"]["step"], 31);
}

TEST_F(Verify, RefusesWhatItCannotReplay) {
  expect_refusal({"verify", "absent"}, {"no run here"});
  expect_refusal({"verify", "out", "--from", "20"}, {"--from 20", "0 or 30"});
  const std::string job = scratch.read("out/job.toml");
  scratch.write("out/job.toml", replaced(job, "staleness = 0", "staleness = 'async'"));
  expect_refusal({"verify", "out"}, {"cannot be repeated"});
  scratch.write("out/job.toml", job);
  scratch.write("train.csv", table_text(kTrainRows + 1, 1));
  expect_refusal({"verify", "out"}, {"cannot verify", "there were 1,003, and there are now 1,004"});
  edit_log(5, [](Json& line) { line["step"] = 4; });
  expect_refusal({"verify", "out"}, {"metrics.jsonl:5:", "step 4 follows step 4"});
}

// Twenty batches of a regression, in order. Those from the third on may hold a huge number.
class Overflow : public Project {
 protected:
  Finished train_with_bad_batches(const std::string& out, int count, const Words& flags) const {
    std::string text = "label,x\n";
    for (int row = 0; row < 80; ++row) {
      const bool bad = row / 4 >= 2 && row / 4 < 2 + count;
      text += std::to_string(row % 4) + (bad ? ",3e38\n" : ",0." + std::to_string(row % 4) + "\n");
    }
    scratch.write("train.csv", text);
    scratch.write("job.toml", R"(data = { train = "train.csv", shuffle = false, scale = { x = "none" } }
model = { kind = "linear", task = "regression" }
train = { batch = 4, lanes = 2, epochs = 1 }
optimizer = { kind = "adam", rate = 0.1 })");
    return run_program(scratch, run_into(out) + flags);
  }
};

TEST_F(Overflow, SkipsTheStepOnEveryWorker) {
  const Finished run = train_with_bad_batches("one", 9, {});
  EXPECT_EQ(run.json()["steps"], 20);
  EXPECT_EQ(run.json()["steps_skipped"], 9);
  EXPECT_THAT(run.err, HasSubstr("large values are the likely cause")) << "its model is no use on those rows";
  EXPECT_THAT(run.err, HasSubstr("step 3 is skipped"));
  const Words log = lines_of(scratch.read("one/metrics.jsonl"));
  EXPECT_EQ(Json::parse(log.at(2))["skipped"], true);
  EXPECT_TRUE(Json::parse(log.back())["loss"].is_number());
  EXPECT_EQ(train_with_bad_batches("two", 9, on_workers(2)).json()["fingerprint"], run.json()["fingerprint"]);
  EXPECT_EQ(lines_of(scratch.read("two/metrics.jsonl")), log);
}

TEST_F(Overflow, TenTimesInARowFailsWithTheStateIntact) {
  const Finished failed = train_with_bad_batches("out", 10, on_workers(2));
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.err, HasSubstr("not finite in 10 steps in a row"));
  EXPECT_EQ(failed.json()["steps"], 12);
  EXPECT_FALSE(exists("out/model.safetensors"));
  EXPECT_EQ(failed.json()["fingerprint"],
            train_with_bad_batches("before", 10, steps(2)).json()["fingerprint"]);
}

}  // namespace
}  // namespace lockstep::testing
