#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <list>

#include "coordinator/queue/loss_curve.h"
#include "coordinator/queue/names.h"
#include "coordinator/queue/queue_store.h"
#include "coordinator/queue/scheduler.h"
#include "tests/support/scratch.h"

namespace lockstep::queue {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

class Scheduling : public ::testing::Test {
 protected:
  // Jobs are numbered from 1, in their order.
  void job(Requirements needs) {
    demands.push_back({demands.size() + 1, &needs_.emplace_back(std::move(needs)), &refusals});
  }
  void worker(const char* name, std::uint64_t job = 0, const char* device = "cpu",
              const char* processor = "cpu/a", std::vector<std::string> classes = {}) {
    offers.push_back({name, device, {processor, std::move(classes)}, job});
  }

  // Such as "a=1 -b".
  std::string decided() const {
    const Decisions decisions = schedule(demands, offers);
    std::string text;
    for (const auto& [worker, job] : decisions.grants) text += " " + worker + "=" + std::to_string(job);
    for (const std::string& worker : decisions.releases) text += " -" + worker;
    return text.empty() ? text : text.substr(1);
  }

  std::vector<Demand> demands;
  std::vector<Offer> offers;
  std::map<std::string, std::string> refusals;

 private:
  std::list<Requirements> needs_;
};

TEST_F(Scheduling, JobsTakeWhatTheyWantInOrderAndStartShort) {
  for (const char* name : {"a", "b", "c"}) worker(name);
  job({2});
  job({2});
  job({1});
  EXPECT_EQ(decided(), "a=1 b=1 c=2");
}

TEST_F(Scheduling, ALargeJobIsNotStarvedButOneThatCanNeverRunBlocksNobody) {
  worker("a");
  worker("b", 3);
  job({3, 3});
  job({1});
  job({1});
  EXPECT_EQ(decided(), "a=2");
  EXPECT_EQ(why_waiting(demands[0], offers, 0), "it needs 3 workers, and the cluster has 2");
  worker("c");
  EXPECT_EQ(decided(), "");
  EXPECT_EQ(why_waiting(demands[0], offers, 0), "it needs 3 workers, and 1 of 3 is serving another job");
  EXPECT_EQ(why_waiting(demands[1], offers, 1), "it waits behind 1 job");
  EXPECT_EQ(why_waiting(demands[2], offers, 2), "");
}

TEST_F(Scheduling, OfTwoJobsThatEachHoldTooFewTheLaterGivesWay) {
  worker("a", 1);
  worker("b", 2);
  job({2, 2});
  job({2, 2});
  EXPECT_EQ(decided(), "-b");
}

TEST_F(Scheduling, AJobThatHasTooManyLetsTheLatestGoOnce) {
  for (const char* name : {"a", "b", "c"}) worker(name, 1);
  job({1});
  EXPECT_EQ(decided(), "-b -c");
  offers[1].leaving = offers[2].leaving = true;
  EXPECT_EQ(decided(), "");
}

TEST_F(Scheduling, AJobKeepsTheClassOfItsPrecisionWhateverTheLabels) {
  worker("skylake", 0, "cpu", "cpu/avx3", {"f", "f", "f"});
  worker("cooper", 0, "cpu", "cpu/avx3", {"f", "f", "b"});
  worker("zen", 0, "cpu", "cpu/avx3_zen4", {"f", "f", "b"});
  const std::pair<Requirements, const char*> cases[] = {
      {{3}, "skylake=1 cooper=1 zen=1"},
      {{.workers = 3, .precision = static_cast<std::uint8_t>(Precision::kBf16)}, "cooper=1 zen=1"},
      {{3, 1, "", "cpu/avx3, bf16 class f of arithmetic 2"}, "skylake=1"},
      {{3, 1, "", "cpu/avx3, bf16 class other of arithmetic 2"}, ""},
      // These two are of the first arithmetic, which no worker has.
      {{3, 1, "", "cpu/avx3, fp32 class other"}, "skylake=1 cooper=1 zen=1"},
      {{3, 1, "", "cpu/avx3_zen4"}, "skylake=1 cooper=1 zen=1"}};
  for (const auto& [needs, expected] : cases) {
    demands.clear();
    job(needs);
    EXPECT_EQ(decided(), expected);
  }
}

TEST_F(Scheduling, AJobTakesGpusFirstAndMixesInFp32OrIfItIsMixed) {
  worker("a", 0, "cpu", "cpu/a", {"f", "f", "b"});
  worker("b", 0, "cpu", "cpu/a", {"f", "f", "b"});
  worker("g", 0, "cuda", "cuda/h100", {"f", "t", "g"});
  worker("o", 0, "cpu", "cpu/old", {"f", "f", "f"});
  constexpr auto kBf16 = static_cast<std::uint8_t>(Precision::kBf16);
  const std::string gone = "cpu/gone, bf16 class x of arithmetic 2";
  const std::pair<Requirements, const char*> cases[] = {{{3}, "g=1 a=1 b=1"},
                                                        {{4, 1, "cpu"}, "a=1 b=1 o=1"},
                                                        {{4, 1, "", "", false, kBf16}, "g=1"},
                                                        {{4, 2, "", "", false, kBf16}, "a=1 b=1"},
                                                        {{4, 1, "cpu", gone, true, kBf16}, "a=1 b=1 o=1"},
                                                        {{4, 1, "", gone, false, kBf16}, ""}};
  for (const auto& [needs, expected] : cases) {
    demands.clear();
    job(needs);
    EXPECT_EQ(decided(), expected);
  }
  EXPECT_THAT(why_waiting(demands[0], offers, 0), HasSubstr("the processor that it has run on, cpu/gone"));
  EXPECT_FALSE(refused_by_too_many(demands[0], offers));
}

TEST_F(Scheduling, AWorkerThatRefusedIsNotAskedAgain) {
  worker("a");
  worker("b");
  job({2});
  refusals["a"] = "no disk";
  EXPECT_EQ(decided(), "b=1");
  EXPECT_FALSE(refused_by_too_many(demands[0], offers));
  refusals["b"] = "no disk";
  EXPECT_TRUE(refused_by_too_many(demands[0], offers));
}

TEST_F(Scheduling, AJobDoesNotWaitForAMinimumThatRefusalsRuleOut) {
  for (const char* name : {"a", "b", "c"}) worker(name);
  job({2, 2});
  job({4, 4});
  refusals["a"] = "no disk";
  EXPECT_FALSE(refused_by_too_many(demands[0], offers));
  refusals["b"] = "no disk";
  EXPECT_TRUE(refused_by_too_many(demands[0], offers));
  EXPECT_FALSE(refused_by_too_many(demands[1], offers)) << "it waits for the cluster to grow";
}

TEST(LossCurve, StaysSmallAndCountsARedoneStepOnce) {
  LossCurve curve;
  for (std::uint64_t step = 1; step <= 4096; ++step) {
    curve.add(step, static_cast<double>(step));
    curve.add(step - 1, 1e9);
    if (step == 3000) curve = LossCurve(curve.points());
  }
  EXPECT_GE(curve.points().size(), LossCurve::kMostPoints / 2);
  EXPECT_LT(curve.points().size(), LossCurve::kMostPoints);
  for (const auto& [step, loss] : curve.points()) EXPECT_NEAR(loss, static_cast<double>(step) - 15.5, 3);
}

TEST(Names, UsersTextKeepsItsOwnNumbers) {
  EXPECT_EQ(without_leases("lost " + member_name("n", 1798190000000000) + " in run#12"), "lost n in run#12");
}

// What version 1 wrote. It must never be changed.
constexpr const char* kVersion1[] = {
    "CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, state TEXT NOT NULL, "
    "finish INTEGER, entry TEXT NOT NULL) STRICT; CREATE INDEX by_finish ON jobs (finish);"
    "CREATE TABLE submissions (id INTEGER PRIMARY KEY, submission TEXT NOT NULL) STRICT",
    R"(INSERT INTO jobs VALUES (7, 'k', 'running', NULL, '{"priority":-2,"name":"n","out":"/o","wants":{"workers":3,
    "min_workers":2,"device":"cpu","processor":"cpu/avx2","mixed":false},"submitted":1.5,"started":2.5,"ended":0.0,
    "starts":1,"claimed":true,"port":4000,"progress":{"steps":9},"summary":null,"error":null}'))",
    R"(INSERT INTO submissions VALUES (7, '{"path":"/j.toml","text":"seed = 1","overrides":[["a=b","--set a=b"]],
    "folder":"/f","home":"/h","resume":false,"force":true}'))"};

// Scripts read these keys, and people see them in this order.
TEST(Records, AJobIsShownAsItWasStored) {
  const JobEntry entry = entry_from(Json::parse(R"({"priority":1,"name":"n","out":"/o","wants":{"workers":3,
    "min_workers":2,"device":"","processor":"","mixed":false,"precision":2},"submitted":1.5,"started":2.5,"ended":0.0,
    "starts":1,"claimed":true,"salt":"s","progress":{"total_steps":20,"workers":2,"steps":9,"recoveries":1,
    "steps_redone":4,"samples":90,"loss":null,"step_ms":0.5,"samples_per_s":7.5,"curve":[[9,0.25]]},
    "summary":{"steps":8,"fingerprint":"f"},"error":null})"));
  const JobEntry again = entry_from(stored(entry));
  EXPECT_EQ(again.progress.curve, (std::vector<LossPoint>{{9, 0.25}}));
  EXPECT_EQ(Precision{again.requirements.precision}, Precision::kBf16);
  EXPECT_EQ(
      json_text(shown(listing_of(again))),
      R"({"id":0,"name":"n","state":"queued","reason":"","priority":1,"out":"/o","submitted":1.5,)"
      R"("started":2.5,"ended":null,"wanted_workers":3,"steps":8,"samples":90,"workers":2,"recoveries":1,)"
      R"("steps_redone":4,"total_steps":20,"loss":null,"step_ms":0.5,"samples_per_s":7.5,"fingerprint":"f"})");
}

TEST(QueueStore, OpensVersion1AndRefusesALaterOne) {
  const testing::Scratch scratch;
  const std::string path = scratch.path("queue.sqlite");
  {
    Database old(path, {"queue", 0x4c4b5351, 1, kVersion1[0]});
    old.run(kVersion1[1], {});
    old.run(kVersion1[2], {});
  }
  {
    QueueStore store(path);
    StoredJob job = store.unfinished().at(0);
    EXPECT_EQ(std::tuple(job.entry.id, job.entry.state, job.entry.priority, job.entry.salt,
                         least_workers(job.entry.requirements)),
              std::tuple(7, JobState::kRunning, -2, "", 2));
    EXPECT_EQ(job.submission.overrides.at(0).flag, "--set a=b");
    EXPECT_THAT(error_of([&] { store.add(job); }), HasSubstr("UNIQUE"));
    job.entry.state = JobState::kDone;
    store.update(job.entry);
    job.entry.key = "another";
    EXPECT_EQ(store.add(job), 8);
    EXPECT_EQ(store.unfinished().size(), 1);
  }
  Database(path, {"queue", 0x4c4b5351, 1}).run("PRAGMA user_version = 99", {});
  EXPECT_THAT(error_of([&] { QueueStore{path}; }), HasSubstr("the queue is of version 99"));
}

}  // namespace
}  // namespace lockstep::queue
