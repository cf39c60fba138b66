// What commands delete and replace: only what Lockstep wrote, and only once the replacement is whole.

#include <csignal>

#include "base/hash.h"
#include "base/version.h"
#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Not;

class Folders : public Project {
 protected:
  static Words forced(const std::string& out) { return run_into(out) + Words{"--force"}; }
  static Words resumed(const std::string& out) { return run_into(out) + Words{"--resume"}; }

  // Each file holds its own name, so that one in the place of another would show.
  void plant(const std::string& folder, const Words& names) {
    for (const std::string& name : names) {
      const std::string path = fs::path(folder) / name;
      scratch.write(path, "my " + path);
      planted.push_back(path);
    }
  }

  void succeed_and_spare_them(const Words& command) const {
    succeed(scratch, command);
    for (const std::string& path : planted)
      ASSERT_TRUE(exists(path) && scratch.read(path) == "my " + path)
          << path << ::testing::PrintToString(command);
  }

  void expect_refusal_to_spare(const std::string& folder, const Words& command, const Words& phrases) const {
    const auto before = snapshot(folder);
    expect_refusal(command, phrases);
    EXPECT_TRUE(snapshot(folder) == before) << ::testing::PrintToString(command);
  }

  void flip_a_bit(const std::string& file, std::size_t place) const {
    std::string bytes = scratch.read(file);
    bytes.at(place) ^= 1;
    scratch.write(file, bytes);
  }

  void expect_damage(const std::string& path, const std::string& file) const {
    const Finished verified = run_program(scratch, {"verify", path, "--json"});
    EXPECT_EQ(verified.status, 1) << verified.err;
    EXPECT_EQ(verified.json()["same"], false);
    EXPECT_THAT(verified.json()["damaged"].dump(), HasSubstr(file));
  }

  fs::perms mode_of(const std::string& file) const { return fs::status(scratch.path(file)).permissions(); }

  Words planted;
};

TEST_F(Folders, EveryCommandThatWritesLeavesOtherFilesAlone) {
  const Words in_an_export = {"notes.txt",          "tables/mine.parquet",       ".draft/mine",
                              "model.json.partial", "model.safetensors.partial", "samples.json.partial"};
  plant("out",
        {"notes.txt", "events.out.tfevents.1700000000.host", "job.toml.partial", "summary.json.partial",
         "model.safetensors.partial", "scores.csv.partial", "previous-model/notes.txt", ".lock",
         "checkpoints/notes.txt", "checkpoints/.draft-notes/mine", "checkpoints/.draft-2-1/mine",
         "checkpoints/step-2/model.pt", "checkpoints/step-8/model.pt", "checkpoints/step-99/model.pt"});
  plant("out/export", in_an_export);
  plant("served", in_an_export);
  plant(".", {"scores.csv.partial", "cache/notes.txt", "cache/mine.samples"});

  const Words job = with({"output.checkpoint_every=2", "output.keep=1", "data.keep_text=true"});
  const Words exports[] = {{"--tables", "--samples", "3"}, {"--max-file-size", "2KB"}, {}};
  succeed_and_spare_them(run_into("out") + job + steps(4));
  plant("out", {"checkpoints/step-4/notes.txt"});
  succeed_and_spare_them(resumed("out") + job + steps(8));
  EXPECT_FALSE(exists("out/checkpoints/step-4/manifest.json"));
  for (const Words& flags : exports) {
    succeed_and_spare_them(Words{"export", "out"} + flags);
    succeed_and_spare_them(Words{"export", "out", "-o", "served"} + flags);
  }
  EXPECT_FALSE(exists("served/tables/embedding.parquet"));
  for (const char* file : {"scores.csv", "out/scores.csv", "out/scores.csv"})
    succeed_and_spare_them({"predict", "out", "test.csv", "-o", file});
  succeed_and_spare_them({"verify", "out"});
  succeed_and_spare_them(forced("out") + steps(8));
  succeed_and_spare_them({"cache", "--clear"});

  train("alone", steps(8));
  expect_same_run("alone", "out");
  for (const auto& [path, content] : snapshot("")) EXPECT_THAT(path, Not(HasSubstr("/.lockstep-")));
}

TEST_F(Folders, ARunRefusesToTakeTheNameOfAnotherFile) {
  train("run", steps(2));
  for (const char* name :
       {"model.safetensors", "model-00001-of-00002.safetensors", "model.safetensors.index.json",
        "previous-model.safetensors", "previous-model/model.safetensors", "job.toml", "summary.json",
        "metrics.jsonl", "categories.texts", "decimal-comma", "checkpoints/step-3/manifest.json",
        "checkpoints/step-3"}) {
    for (const std::string out : {"empty", "copy"}) {
      fs::remove_all(scratch.path(out));
      if (out == "copy") fs::copy(scratch.path("run"), scratch.path(out), fs::copy_options::recursive);
      scratch.write(out + "/" + name, "{\"step\": 1, \"loss\": 0.5}\n");
      for (const Words& command : {forced(out), resumed(out)})
        expect_refusal_to_spare(out, command + steps(3), {name, "did not write"});
    }
  }
  scratch.write("run/job.toml", "# My notes.\n" + scratch.read("run/job.toml"));
  expect_refusal_to_spare("run", {"run", "run/job.toml", "--resume"}, {"its own job file"});
}

TEST_F(Folders, AnExportRefusesToTakeTheNameOfAnotherFile) {
  train("out", steps(2));
  const Words command = {"export", "out", "-o", "served", "--tables"};
  for (const char* name : {"model.json", "samples.json", "model.safetensors",
                           "model-00001-of-00002.safetensors", "tables/embedding.parquet"}) {
    for (const bool exported : {false, true}) {
      fs::remove_all(scratch.path("served"));
      if (exported) succeed(scratch, command);
      scratch.write("served/.draft/mine", "mine");
      scratch.write(std::string("served/") + name, "mine");
      expect_refusal_to_spare("served", command, {"would be overwritten"});
    }
  }
  succeed(scratch, {"export", "out"});
  expect_refusal_to_spare("out", forced("out/export"), {"holds an export"});
}

TEST_F(Folders, AnExportThatWasCutShortIsFinishedByTheNext) {
  train("out", steps(2));
  succeed(scratch, {"export", "out", "-o", "served", "--tables"});
  succeed(scratch, {"export", "out", "-o", "new", "--samples", "1"});
  fs::rename(scratch.path("new"), scratch.path("served/.lockstep-export"));
  fs::rename(scratch.path("served/model.json"), scratch.path("served/.lockstep-export/replaced.json"));
  fs::rename(scratch.path("served/.lockstep-export/samples.json"), scratch.path("served/samples.json"));
  succeed(scratch, {"export", "out", "-o", "served"});
  EXPECT_EQ(snapshot("served").size(), 3);
  succeed(scratch, {"verify", "served"});
}

TEST_F(Folders, PredictWritesOverNoInputAndNoFileOfItsRun) {
  train("out", steps(2));
  succeed(scratch, {"export", "out"});
  scratch.write("out/notes.txt", "mine");
  scratch.write("days/monday/a.csv", scratch.read("test.csv"));
  fs::create_symlink("../train.csv", scratch.path("days/linked.csv"));
  fs::create_symlink("out/job.toml", scratch.path("link"));
  for (const char* file :
       {"days/monday/a.csv", "days/new.csv", "train.csv", "out/job.toml", "out/notes.txt", "link",
        "out/checkpoints/step-2/manifest.json", "out/categories.texts", "out/export/model.json"}) {
    for (const char* model : {"out", "out/model.safetensors", "out/export"})
      expect_refusal_to_spare("", {"predict", model, "days", "-o", file}, {file, "give -o another file"});
  }

  fs::create_symlink(scratch.write("old.csv", "old"), scratch.path("latest.csv"));
  scratch.write("ragged.csv", "x,y,user,item\n1,1,u1,i1\n1,1\n");
  expect_refusal({"predict", "out", "ragged.csv", "-o", "latest.csv"}, {"ragged.csv:3:"});
  EXPECT_EQ(scratch.read("old.csv"), "old");
  succeed(scratch, {"predict", "out", "test.csv", "-o", "latest.csv"});
  EXPECT_EQ(scratch.read("old.csv"), succeed(scratch, {"predict", "out", "test.csv"}).out);
}

TEST_F(Folders, ForceKeepsTheOldModelAndExportUntilTheNewModelIsWhole) {
  train("out", steps(5) + with({"data.keep_text=true", "seed=1"}));
  succeed(scratch, {"export", "out", "--tables"});
  const std::string old_model = scratch.read("out/model.safetensors");
  for (const int signal : {SIGKILL, SIGINT}) {
    Process run(scratch, (signal == SIGKILL ? forced("out") : resumed("out")) + endless());
    wait_for_step(run, "out", steps_logged("out") + 6);
    run.signal(signal);
    run.finish();
    EXPECT_TRUE(scratch.read("out/model.safetensors") == old_model);
    EXPECT_TRUE(exists("out/categories.texts"));
    succeed(scratch, {"verify", "out/export"});
  }
  expect_undisturbed_end("out", {});
  EXPECT_FALSE(exists("out/export"));
  EXPECT_FALSE(exists("out/categories.texts"));
}

TEST_F(Folders, AResumeOnAnotherProcessorChangesNothing) {
  train("out", steps(5));
  Json manifest = Json::parse(scratch.read("out/checkpoints/step-5/manifest.json"));
  EXPECT_EQ(manifest["content"]["build"], build_name());
  EXPECT_EQ(Json::parse(scratch.read("out/summary.json"))["build"], build_name());
  manifest["content"]["processor"] = "cuda/another, fp32 class 0123456789abcdef of arithmetic 2";
  const std::string content = manifest["content"].dump();
  manifest["checksum"] = hash128(content.data(), content.size()).hex();
  scratch.write("out/checkpoints/step-5/manifest.json", manifest.dump());
  expect_refusal_to_spare("out", resumed("out") + steps(10), {"cuda/another"});
}

TEST_F(Folders, ARunWhoseFolderIsTakenAwayFailsAndSparesItsSuccessor) {
  train("alone", steps(20));
  for (const bool renamed : {false, true}) {
    Process old(scratch, run_into("out") + endless() + with({"seed=1", "output.checkpoint_every=1"}));
    wait_for_step(old, "out", 25);
    old.signal(SIGSTOP);
    fs::rename(scratch.path("out"), scratch.path("moved"));
    std::error_code still_written;
    if (!renamed) fs::remove_all(scratch.path("moved"), still_written);
    train("out", steps(20));
    old.signal(SIGCONT);
    const Finished failed = old.finish();
    EXPECT_EQ(failed.status, 1);
    EXPECT_THAT(failed.err, HasSubstr("removed or renamed"));
    expect_same_run("alone", "out");
    EXPECT_EQ(succeed(scratch, {"inspect", "out", "--json"}).json()["checkpoints"].size(), 1);
    if (!renamed) {
      fs::remove_all(scratch.path("out"));
      fs::remove_all(scratch.path("moved"));
    }
  }
  expect_undisturbed_end("moved", {}, with({"seed=1"}));
}

TEST_F(Folders, ARunNeitherRecoversFromNorPublishesAnotherJobsCheckpoint) {
  train("other", steps(3) + with({"seed=1"}));
  Process run(scratch, run_into("out") + endless());
  wait_for_step(run, "out", 1);
  fs::rename(scratch.path("other/checkpoints/step-3"), scratch.path("out/checkpoints/step-3"));
  kill(run.workers().at("worker-1"), SIGKILL);
  wait_until("a recovery", [&] { return run.err().find("recovered") != std::string::npos; });
  EXPECT_THAT(run.err(), AllOf(HasSubstr("of another job"), HasSubstr("going on from step 0")));
}

TEST_F(Folders, AReplacedFileKeepsItsMode) {
  const Words job = with({"data.keep_text=true"});
  const auto write_all = [&](const Words& run) {
    succeed(scratch, run + job);
    succeed(scratch, {"export", "out", "-o", "served", "--tables"});
    succeed(scratch, {"predict", "out", "test.csv", "-o", "scores.csv"});
  };
  const Words files = {"out/model.safetensors",
                       "out/job.toml",
                       "out/summary.json",
                       "out/metrics.jsonl",
                       "out/categories.texts",
                       "served/model.safetensors",
                       "served/model.json",
                       "served/samples.json",
                       "served/tables/embedding.parquet",
                       "scores.csv"};
  const fs::perms mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
  write_all(run_into("out") + steps(2));
  for (const std::string& file : files) fs::permissions(scratch.path(file), mode);
  for (const Words& run : {resumed("out") + steps(4), forced("out") + steps(3)}) {
    write_all(run);
    for (const std::string& file : files) EXPECT_EQ(mode_of(file), mode) << file;
  }
}

TEST_F(Folders, DamageToAModelOrAnExportIsFound) {
  train("out", steps(4));
  train("other", steps(4) + with({"seed=1"}));
  for (const char* run : {"out", "other"})
    succeed(scratch, {"export", run, "--tables", "--max-file-size", "20KB"});
  EXPECT_EQ(succeed(scratch, {"verify", "out/export", "--json"}).json()["has_checksums"], true);
  const std::string part =
      Json::parse(scratch.read("out/export/model.safetensors.index.json"))["weight_map"]["embedding.rows"];

  const std::pair<std::string, bool> files[] = {{"model.safetensors", true},
                                                {"export/" + part, true},
                                                {"export/model.json", true},
                                                {"export/samples.json", false},
                                                {"export/tables/embedding.parquet", false}};
  for (const auto& [name, is_loaded] : files) {
    const std::string file = "out/" + name;
    const std::string model = name.starts_with("export") ? "out/export" : "out";
    const std::string sound = scratch.read(file);
    flip_a_bit(file, name.ends_with(".json") ? sound.find("put\"") : sound.size() - 1);
    expect_damage(model, name);
    if (is_loaded) expect_refusal({"predict", model, "test.csv"}, {name, "checksum"});
    scratch.write(file, sound);
  }

  scratch.write("out/export/" + part, scratch.read("other/export/" + part));
  expect_refusal({"predict", "out/export", "test.csv"}, {"of another model"});
  expect_damage("out", part);
  fs::remove_all(scratch.path("out/export"));
  scratch.write("out/model.safetensors", scratch.read("other/model.safetensors"));
  expect_damage("out", "not those of the checkpoint");
  flip_a_bit("out/checkpoints/step-4/shard-0.safetensors", 5000);
  expect_damage("out", "shard-0");
}

TEST_F(Folders, AnExportHoldsRowsOfTheDataOnlyIfAsked) {
  scratch.write("test.csv", "label,x,y,user,item\n1,0.5,0.5,ann@example.org,i1\n");
  train("out", steps(2));
  succeed(scratch, {"export", "out", "--tables"});
  for (const auto& [path, content] : snapshot("out/export"))
    EXPECT_THAT(content, Not(HasSubstr("ann@"))) << path;
  succeed(scratch, {"export", "out", "--samples", "1"});
  EXPECT_EQ(Json::parse(scratch.read("out/export/samples.json"))[0]["input"]["user"], "ann@example.org");
  fs::remove(scratch.path("test.csv"));
  expect_refusal_to_spare("out", {"export", "out", "--samples", "1"}, {"test.csv", "leave --samples out"});
}

// Never regenerate these files.
TEST_F(Folders, AnExportAndARunWithoutChecksumsOpenAndAreReplaced) {
  fs::copy(LOCKSTEP_SOURCE "/tests/cli/version-1", scratch.path(), fs::copy_options::recursive);
  fs::copy(LOCKSTEP_SOURCE "/tests/cli/export-version-1", scratch.path("out/export"),
           fs::copy_options::recursive);
  fs::copy(scratch.path("out/export"), scratch.path("served"), fs::copy_options::recursive);
  EXPECT_EQ(succeed(scratch, {"predict", "served", "clicks.csv"}).out,
            succeed(scratch, {"predict", "out", "clicks.csv"}).out);
  EXPECT_EQ(succeed(scratch, {"verify", "served", "--json"}).json()["has_checksums"], false);

  plant("served", {"tables/mine.parquet"});
  succeed_and_spare_them({"export", "out", "-o", "served"});
  EXPECT_EQ(snapshot("served").size(), 5);
  fs::copy(scratch.path("out/checkpoints/step-6"), scratch.path("out/checkpoints/.draft-7-1"));
  succeed(scratch, forced("out") + steps(2));
  for (const char* gone : {"out/export", "out/checkpoints/step-6", "out/checkpoints/.draft-7-1"})
    EXPECT_FALSE(exists(gone)) << gone;
}

TEST_F(Folders, NamesCannotCommandTheTerminal) {
  const std::string name = "a\x1b[2J\xc2\x9b";
  const Words commands[] = {Words{"run", "job.toml", "--out", name} + steps(2),
                            {"export", name},
                            {"predict", name, "test.csv", "-o", name + ".csv"},
                            {"predict", name, name + ".absent"},
                            {"run", "job.toml", "--" + name}};
  for (const Words& command : commands) {
    const Finished finished = run_program(scratch, command);
    EXPECT_THAT(finished.out + finished.err,
                AllOf(HasSubstr("a\\u001b[2J\\u009b"), Not(HasSubstr("\x1b")), Not(HasSubstr("\x9b"))));
  }
}

}  // namespace
}  // namespace lockstep::testing
