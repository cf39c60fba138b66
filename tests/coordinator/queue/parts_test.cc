// The parts of the service that need no process.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <list>

#include "api/cluster/addresses.h"
#include "coordinator/queue/loss_curve.h"
#include "coordinator/queue/names.h"
#include "coordinator/queue/queue_store.h"
#include "api/cluster/roots.h"
#include "coordinator/queue/scheduler.h"
#include "cli/commands/views.h"
#include "tests/support/scratch.h"

namespace lockstep::service {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

class Scheduling : public ::testing::Test {
 protected:
  // Jobs are numbered from 1, in their order.
  void job(Wants wants) {
    demands.push_back({demands.size() + 1, &wants_.emplace_back(std::move(wants)), &refusals});
  }
  void node(const char* name, std::uint64_t job = 0, const char* device = "cpu",
            const char* processor = "cpu/a", std::vector<std::string> classes = {}) {
    offers.push_back({name, device, {processor, std::move(classes)}, job});
  }

  // Such as "a=1 -b".
  std::string decided() const {
    const Decisions decisions = schedule(demands, offers);
    std::string text;
    for (const auto& [node, job] : decisions.grants) text += " " + node + "=" + std::to_string(job);
    for (const std::string& node : decisions.releases) text += " -" + node;
    return text.empty() ? text : text.substr(1);
  }

  std::vector<Demand> demands;
  std::vector<Offer> offers;
  std::map<std::string, std::string> refusals;

 private:
  std::list<Wants> wants_;
};

TEST_F(Scheduling, JobsTakeWhatTheyWantInOrderAndStartShort) {
  for (const char* name : {"a", "b", "c"}) node(name);
  job({2});
  job({2});
  job({1});
  EXPECT_EQ(decided(), "a=1 b=1 c=2");
}

TEST_F(Scheduling, ALargeJobIsNotStarvedButOneThatCanNeverRunBlocksNobody) {
  node("a");
  node("b", 3);
  job({3, 3});
  job({1});
  job({1});
  EXPECT_EQ(decided(), "a=2");
  EXPECT_EQ(why_waiting(demands[0], offers, 0), "it needs 3 workers, and the cluster has 2");
  node("c");
  EXPECT_EQ(decided(), "");
  EXPECT_EQ(why_waiting(demands[0], offers, 0), "it needs 3 workers, and 1 of 3 is serving another job");
  EXPECT_EQ(why_waiting(demands[1], offers, 1), "it waits behind 1 job");
  EXPECT_EQ(why_waiting(demands[2], offers, 2), "");
}

TEST_F(Scheduling, OfTwoJobsThatEachHoldTooFewTheLaterGivesWay) {
  node("a", 1);
  node("b", 2);
  job({2, 2});
  job({2, 2});
  EXPECT_EQ(decided(), "-b");
}

TEST_F(Scheduling, AJobThatHasTooManyLetsTheLatestGoOnce) {
  for (const char* name : {"a", "b", "c"}) node(name, 1);
  job({1});
  EXPECT_EQ(decided(), "-b -c");
  offers[1].leaving = offers[2].leaving = true;
  EXPECT_EQ(decided(), "");
}

TEST_F(Scheduling, AJobKeepsTheClassOfItsPrecisionWhateverTheLabels) {
  node("skylake", 0, "cpu", "cpu/avx3", {"f", "f", "f"});
  node("cooper", 0, "cpu", "cpu/avx3", {"f", "f", "b"});
  node("zen", 0, "cpu", "cpu/avx3_zen4", {"f", "f", "b"});
  const std::pair<Wants, const char*> cases[] = {
      {{3}, "skylake=1 cooper=1 zen=1"},
      {{.workers = 3, .precision = Precision::kBf16}, "cooper=1 zen=1"},
      {{3, 1, "", "cpu/avx3, bf16 class f"}, "skylake=1"},
      {{3, 1, "", "cpu/avx3, fp32 class other"}, ""},
      {{3, 1, "", "cpu/avx3_zen4"}, "zen=1"}};
  for (const auto& [wants, expected] : cases) {
    demands.clear();
    job(wants);
    EXPECT_EQ(decided(), expected);
  }
}

TEST_F(Scheduling, AJobKeepsOneKindOfProcessorUnlessItIsMixed) {
  node("a");
  node("b");
  node("g", 0, "cuda", "cuda/h100, library 2");
  node("o", 0, "cpu", "cpu/old");
  const std::pair<Wants, const char*> cases[] = {{{4}, "g=1"},
                                                 {{4, 2}, "a=1 b=1"},
                                                 {{4, 1, "cpu"}, "a=1 b=1"},
                                                 {{4, 1, "", "cpu/old"}, "o=1"},
                                                 {{4, 1, "cpu", "cpu/old", true}, "a=1 b=1 o=1"},
                                                 {{4, 1, "", "cuda/h100"}, "g=1"},
                                                 {{4, 1, "", "cuda/h10"}, ""},
                                                 {{4, 1, "", "cuda/h100, library 1"}, ""},
                                                 {{4, 1, "", "cpu/gone"}, ""}};
  for (const auto& [wants, expected] : cases) {
    demands.clear();
    job(wants);
    EXPECT_EQ(decided(), expected);
  }
  EXPECT_THAT(why_waiting(demands[0], offers, 0), HasSubstr("the processor that it has run on, cpu/gone"));
  EXPECT_FALSE(refused_by_all(demands[0], offers));
}

TEST_F(Scheduling, AWorkerThatRefusedIsNotAskedAgain) {
  node("a");
  node("b");
  job({2});
  refusals["a"] = "no disk";
  EXPECT_EQ(decided(), "b=1");
  EXPECT_FALSE(refused_by_all(demands[0], offers));
  refusals["b"] = "no disk";
  EXPECT_TRUE(refused_by_all(demands[0], offers));
}

TEST(Roots, FollowEveryLinkAndCompareWholeNames) {
  namespace fs = std::filesystem;
  const testing::Scratch scratch;
  scratch.write("root/data/a.csv", "");
  scratch.write("root2/b.csv", "");
  fs::create_directories(scratch.path("root/run/checkpoints/step-1"));
  for (const auto& [link, target] : {std::pair("root/in", "data"),
                                     {"root/out", "../root2"},
                                     {"root/dangling", "../nowhere"},
                                     {"root/loop", "loop"},
                                     {"back", "root/data"}})
    fs::create_symlink(target, scratch.path(link));
  const Roots roots({scratch.path("root")}, "the test");
  const auto verdict = [&](const char* path) {
    return error_of([&] { roots.root_of_folder(scratch.path(path), {"job.toml", 3}); });
  };
  for (const char* inside : {"root/data/a.csv", "root/in/a.csv", "root/new/deeper/", "back/a.csv",
                             "root/out/../root/data", "root/run"})
    EXPECT_EQ(verdict(inside), "no error") << inside;
  for (const char* outside : {"root2/b.csv", "root/..", "root/out/b.csv", "root/dangling", "root/dangling/x",
                              "root/new/../../x", "root/new/../out"})
    EXPECT_THAT(verdict(outside),
                ::testing::AllOf(HasSubstr("job.toml:3"), HasSubstr("outside the roots of the test")))
        << outside;
  EXPECT_THAT(verdict("root/loop/x"), HasSubstr("go round"));
  fs::create_symlink(scratch.path("root2/b.csv"), scratch.path("root/run/checkpoints/step-1/manifest.json"));
  EXPECT_THAT(verdict("root/run"), HasSubstr("manifest.json, which leads to"));
}

TEST(Addresses, LoopbackStaysLoopbackAndAnAdvertisedHostMustBeOurs) {
  EXPECT_EQ(listening_address("localhost:7").text(), "127.0.0.1:7");
  EXPECT_EQ(listening_address("127.0.1.1:7").text(), "127.0.1.1:7");
  const auto chosen = [](const PeerPort& flags) {
    const PeerPort port = choose_port(flags, "localhost:7700", "");
    return port.listen + " " + port.advertise;
  };
  EXPECT_EQ(chosen({}), "127.0.0.1:0 ");
  EXPECT_EQ(chosen({.advertise = "127.0.0.2"}), "127.0.0.2:0 ");
  EXPECT_EQ(chosen({.listen = "127.0.0.2:7"}), "127.0.0.2:7 ");
  EXPECT_EQ(chosen({.listen = "0.0.0.0:7"}), "0.0.0.0:7 127.0.0.1");
  EXPECT_EQ(chosen({"0.0.0.0:7", "192.0.2.1"}), "0.0.0.0:7 192.0.2.1");
  for (const char* host : {"127.0.0.1:7", "[::1]:7"})
    EXPECT_THAT(error_of([&] { check_port({.advertise = host}); }), HasSubstr("with no port"));
  EXPECT_THAT(error_of([] { check_port({.advertise = "192.0.2.1"}); }), HasSubstr("not an address of this"));
  EXPECT_THAT(error_of([] { check_port({.listen = "192.0.2.1:0"}); }), HasSubstr("the host is not this one"));
  // Behind address translation, others dial a host that is not this machine's.
  EXPECT_EQ(error_of([] { check_port({"127.0.0.1:0", "192.0.2.1"}); }), "no error");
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
  EXPECT_EQ(without_stints("lost " + member_name("n", 1798190000000000) + " in run#12"), "lost n in run#12");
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
                         job.entry.wants.least()),
              std::tuple(7, JobState::kRunning, -2, "", 2));
    EXPECT_EQ(submission_from(Json::parse(job.submission)).overrides.at(0).flag, "--set a=b");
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
}  // namespace lockstep::service
