// The parts of a job's coordinator that need no cluster.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>

#include "coordinator/job/blame.h"
#include "coordinator/job/commit_history.h"
#include "coordinator/job/journal.h"
#include "coordinator/job/lane_balancer.h"
#include "coordinator/job/processor.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using message::Fenced;
using message::Wait;
using std::size_t;
using testing::error_of;
using ::testing::HasSubstr;

message::Verdict verdict_to(std::uint64_t step) { return {{step}}; }

// It holds every slot of one parity, or with `parity` 2, all.
Fenced report(size_t parity, std::uint64_t step, std::uint64_t reach, std::uint32_t generation = 4) {
  tables::SlotSet held;
  for (size_t slot = 0; slot < tables::kSlots; ++slot) held[slot] = parity == 2 || slot % 2 == parity;
  return {.shards = {{0, step, reach, tables::slot_list(held)}},
          .job = {generation, generation, {step}, {verdict_to(step - 1), verdict_to(step)}}};
}

// The step, then how many verdicts each worker needs, or -1.
std::vector<int> outcome(const std::vector<Fenced>& reports,
                         const std::vector<message::Verdict>& remembered = {}) {
  CommitHistory history(2);
  for (const message::Verdict& verdict : remembered) history.on_commit(verdict);
  replication::Reports by_peer;
  for (const Fenced& each : reports) by_peer.emplace(by_peer.size(), each);
  const std::optional<JobRecovery> recovery = history.recover(by_peer, 5);
  if (!recovery) return {};
  std::vector<int> numbers{static_cast<int>(recovery->tally.step)};
  for (const auto& [peer, each] : by_peer)
    numbers.push_back(recovery->catch_up.contains(peer) ? static_cast<int>(recovery->catch_up.at(peer).size())
                                                        : -1);
  return numbers;
}

TEST(CommitHistory, FinishesAStepThatAnyoneAppliedAndRedoesOneThatNobodyDid) {
  using Numbers = std::vector<int>;
  EXPECT_EQ(outcome({report(0, 7, 8), report(1, 7, 8)}), (Numbers{7, 0, 0}));
  EXPECT_EQ(outcome({report(0, 7, 8), report(1, 8, 8)}), (Numbers{8, 1, 0}));
  EXPECT_EQ(outcome({report(0, 7, 10), report(1, 9, 9), {}}), (Numbers{9, 2, 0, -1}));
  EXPECT_EQ(outcome({report(0, 7, 8), report(1, 7, 8)}, {verdict_to(8)}), (Numbers{8, 1, 1}));
  // The first two had been told to redo the step when the third, which applied it, came back.
  EXPECT_EQ(outcome({report(0, 7, 7), report(1, 7, 7), report(1, 8, 8)}), (Numbers{7, 0, 0, -1}));
}

TEST(CommitHistory, NeedsEverySlotFromWorkersThatWereNotLeftBehind) {
  EXPECT_TRUE(outcome({}).empty());
  EXPECT_TRUE(outcome({report(0, 7, 7), report(0, 7, 7)}).empty());
  EXPECT_TRUE(outcome({report(0, 7, 7), report(1, 7, 7, 3)}).empty());
  EXPECT_TRUE(outcome({report(2, 7, 7, 5)}).empty()) << "that generation is another run's";
  EXPECT_EQ(outcome({report(2, 5, 5), report(2, 9, 9, 3)}), (std::vector{5, 0, -1}));
}

TEST(Blame, FallsOnWhoeverIsCutOffAndNotOnThoseWhoWaitBecauseOfIt) {
  using For = Wait::For;
  const std::vector<std::string> names{"a", "b", "c", "d"};
  const auto blamed = [&](const std::vector<Wait>& waits) {
    const std::optional<Blame> blame = blame_for_deadlock(waits, names);
    return blame ? names[blame->rank] + ": " + blame->cause : "nobody";
  };
  const Wait for_c{For::kGradient, 4, 2, 2};
  const Wait later{For::kWeights, 5, 0, 0};
  EXPECT_EQ(blamed({for_c, later, later, later}), "c: its gradient did not reach a");
  // Nothing reaches c, so it computes nothing, and all wait for it.
  EXPECT_EQ(blamed({for_c, for_c, {For::kWeights, 4, 0, 3}, for_c}),
            "c: the weights that it waited for did not reach it");
  EXPECT_EQ(blamed({{}, {}, {}, {}}), "nobody");
  EXPECT_EQ(awaited_from(2, std::vector{for_c, later}, 4), "its gradient");
  EXPECT_EQ(awaited_from(2, std::vector{for_c, later}, 5), "");
}

class Paces {
 public:
  explicit Paces(const std::vector<bool>& computes) : balancer_(16, computes), paces_(computes.size()) {}

  // Returns each worker's lanes after so many heartbeats of two steps.
  std::vector<std::uint32_t> after(int beats, const std::vector<double>& lane_seconds) {
    for (; beats > 0; --beats) {
      for (std::uint32_t rank = 0; rank < paces_.size(); ++rank) {
        const std::uint32_t lanes = 2 * balancer_.shares()[rank].count;
        message::Pace& pace = paces_[rank];
        pace = {pace.steps + (lanes > 0 ? 2 : 0), pace.lanes + lanes,
                pace.seconds + lanes * lane_seconds[rank]};
        balancer_.hear(rank, pace);
      }
      balancer_.reconsider();
    }
    std::vector<std::uint32_t> counts;
    std::uint32_t next = 0;
    for (const LaneSpan share : balancer_.shares()) {
      EXPECT_TRUE(share.count == 0 || share.first == std::exchange(next, share.end()));
      counts.push_back(share.count);
    }
    EXPECT_EQ(next, 16);
    return counts;
  }

 private:
  LaneBalancer balancer_;
  std::vector<message::Pace> paces_;
};

TEST(LaneBalancer, GivesASlowWorkerFewerLanesWhileItIsSlow) {
  using Counts = std::vector<std::uint32_t>;
  Paces paces({true, true, false, true, true});
  const Counts even{4, 4, 0, 4, 4};
  EXPECT_EQ(paces.after(20, {1, 1.2, 1, 0.9, 1.1}), even);
  EXPECT_EQ(paces.after(2, {1, 9, 1, 1, 1}), even);
  EXPECT_EQ(paces.after(20, {1, 1, 1, 1, 1}), even);
  EXPECT_EQ(paces.after(4, {1, 4, 1, 1, 1}), (Counts{5, 1, 0, 5, 5}));
  EXPECT_EQ(paces.after(4, {1, 50, 1, 1, 1}), (Counts{6, 0, 0, 5, 5}));
  EXPECT_EQ(paces.after(300, {1, 1, 1, 1, 1}), even);
}

class JournalTest : public ::testing::Test {
 protected:
  JobOrder order(std::uint64_t id) const {
    const Job job = read_job_file(
        scratch_.write("job.toml", "name = \"it's\"\ndata.synthetic = \"clicks\"\nmodel.kind = \"linear\""));
    const ModelSpec model{{.tasks = {{.classes = {{"0", 3}, {"1", 1}}}}, .categories = {"a"}},
                          {{"wide", "embedding", {}, {{"dim", 1}}}}};
    return {id, job, model, "'); DROP TABLE jobs; --", 77, {1, 2}};
  }

  void run_sql(const char* sql) const {
    sqlite3* database = nullptr;
    ASSERT_EQ(sqlite3_open(path_.c_str(), &database), SQLITE_OK);
    EXPECT_EQ(sqlite3_exec(database, sql, nullptr, nullptr, nullptr), SQLITE_OK);
    sqlite3_close(database);
  }

  std::string error_of_opening() const {
    return error_of([&] { open_journal(path_)->jobs(); });
  }

  testing::Scratch scratch_;
  std::string path_ = scratch_.path("journal");
};

TEST_F(JournalTest, KeepsJobsGenerationsAndEnds) {
  const JobOrder first = order(UINT64_MAX);
  open_journal(path_)->add(first);
  open_journal(path_)->add(order(2));
  open_journal(path_)->record(first.id, {6, "cpu", {"x", "y", "z"}});
  open_journal(path_)->record(first.id, {7, "cpu", {"b", "a"}});
  open_journal(path_)->record(2, {3, "cpu", {"c"}});
  open_journal(path_)->finish(2, {event::Ended::How::kFailed, {}, failure("why")});

  const std::shared_ptr<Journal> journal = open_journal(path_);
  const std::vector<JobRecord> jobs = journal->jobs();
  ASSERT_EQ(jobs.size(), 2);
  const JobOrder& read = jobs[0].order;
  EXPECT_TRUE(read.id == first.id && read.samples == first.samples && read.sample_count == 77 &&
              read.data_digest == first.data_digest && !jobs[0].ended);
  EXPECT_EQ(job_as_toml(read.job), job_as_toml(first.job));
  EXPECT_EQ(read.model.to_json(), first.model.to_json());
  EXPECT_TRUE(jobs[0].generation.number == 7 && jobs[0].generation.processor == "cpu");
  EXPECT_EQ(jobs[0].generation.members, (std::vector<std::string>{"b", "a"}));
  EXPECT_EQ(jobs[1].ended.value_or(event::Ended{}).error.value_or(failure("")).cause(), "why");

  journal->add(order(2));
  const JobRecord resumed = journal->jobs().at(1);
  EXPECT_TRUE(!resumed.ended && resumed.generation.number == 3 && resumed.generation.members.empty());
}

TEST(Processor, MatchesAJobByTheClassOfItsPrecision) {
  const Processor skylake{"cpu/avx3", {"f", "f", "f"}};
  const Processor cooper_lake{"cpu/avx3", {"f", "f", "b"}};
  const Processor zen{"cpu/avx3_zen4", {"f", "f", "b"}};
  EXPECT_EQ(zen.record(Precision::kBf16), "cpu/avx3_zen4, bf16 class b of arithmetic 2");
  EXPECT_TRUE(skylake.matches(zen.record(Precision::kFp32)));
  EXPECT_TRUE(cooper_lake.matches(zen.record(Precision::kBf16)));
  EXPECT_FALSE(skylake.matches(cooper_lake.record(Precision::kBf16)));
  EXPECT_FALSE(cooper_lake.matches(skylake.record(Precision::kBf16)));
}

TEST(Processor, MatchesAJobOfAnEarlierArithmetic) {
  const Processor cpu{"cpu/avx2", {"f", "f", "f"}};
  for (const char* recorded : {"", "cpu/avx3", "cuda/H100, fp32 class e"})
    EXPECT_TRUE(cpu.matches(recorded)) << recorded;
  EXPECT_FALSE(cpu.matches("cpu/avx2, fp32 class e of arithmetic 2"));
}

TEST_F(JournalTest, IsRefusedIfInUseTooNewOrSomethingElse) {
  {
    const std::shared_ptr<Journal> in_use = open_journal(path_);
    EXPECT_THAT(error_of_opening(), HasSubstr("journal: error: another coordinator is using"));
  }
  EXPECT_EQ(error_of_opening(), "no error");
  run_sql("PRAGMA user_version = 2");
  EXPECT_THAT(error_of_opening(), HasSubstr("use a newer Lockstep"));
  run_sql("PRAGMA application_id = 5");
  EXPECT_THAT(error_of_opening(), HasSubstr("not a Lockstep journal"));
  scratch_.write("journal", std::string(5000, 'x'));
  EXPECT_THAT(error_of_opening(), HasSubstr("not a Lockstep journal"));
  EXPECT_EQ(scratch_.read("journal"), std::string(5000, 'x'));
}

}  // namespace
}  // namespace lockstep
