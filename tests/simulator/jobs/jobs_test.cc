#include <gtest/gtest.h>

#include "data/loading/load.h"
#include "job/defaults.h"
#include "job/plan/forecast.h"
#include "tests/simulator/jobs/simulation.h"
#include "tests/support/scratch.h"

namespace lockstep::sim::jobs {
namespace {

TEST(SimulatedJobs, TwoHundredSeedsKeepEveryPromise) {
  const JobMaker jobs;
  std::map<std::string, std::uint64_t> counts;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Verdict verdict = simulate(jobs, seed);
    EXPECT_EQ(verdict.violation, "") << "see ./dev simulate jobs --replay " << seed;
    for (const auto& [name, count] : verdict.counts) counts[name] += count;
  }
  for (const Fault fault : faults()) EXPECT_GT(counts[name_of(fault)], 0U) << name_of(fault);
  for (const char* outcome :
       {"workers_lost", "steps_skipped", "stops", "failures", "damaged_checkpoints", "faulty_workers_caught"})
    EXPECT_GT(counts[outcome], 0U) << outcome;
}

TEST(SimulatedJobs, ATestThatFindsTheBestCheckpointDamagedGoesBack) {
  const Verdict verdict = simulate(JobMaker(), 252);
  EXPECT_EQ(verdict.violation, "");
  EXPECT_GT(verdict.counts.at("damaged_checkpoints"), 0U);
}

TEST(SimulatedJobs, ASeedReplaysExactlyWhateverRanBeforeIt) {
  constexpr std::uint64_t kSeeds = 12;
  std::vector<std::uint64_t> traces;
  {
    const JobMaker jobs;
    for (std::uint64_t seed = 0; seed < kSeeds; ++seed) traces.push_back(simulate(jobs, seed).trace);
  }
  EXPECT_EQ(std::set(traces.begin(), traces.end()).size(), kSeeds);
  const JobMaker elsewhere;
  for (std::uint64_t seed = kSeeds; seed-- > 0;)
    EXPECT_EQ(simulate(elsewhere, seed).trace, traces[seed]) << seed;
}

TEST(SimulatedJobs, CarriesTheBytesThatAPlanPredicts) {
  const testing::Scratch scratch;
  for (const std::string cluster : {"workers = 2", "workers = 3", "workers = 12", "workers = 4, replicas = 2",
                                    "workers = 3, reduce = 'coordinator'"}) {
    Job job = read_job_file(scratch.write("job.toml", R"(
        data = { synthetic = "clicks", samples = 1024 }
        model = { kind = "deepfm", dim = 8, hidden = [128] }
        train = { batch = 512, lanes = 8 }
        cluster = { )" + cluster + " }"));
    const Dataset dataset = data::loading::load_dataset(job.data);
    const auto graph = design_model(job, dataset.schema).graph(0);
    complete_job(job, dataset, *graph);
    const plan::Forecaster forecaster(job, dataset, *graph, plan::named_machine("H100", Precision::kFp32));
    const auto carried = static_cast<double>(measure_traffic(job).all_bytes);
    EXPECT_NEAR(forecaster.on({job.cluster.workers}).wire_bytes, carried, 0.05 * carried) << cluster;
  }
}

}  // namespace
}  // namespace lockstep::sim::jobs
