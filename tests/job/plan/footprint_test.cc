#include "job/plan/footprint.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "data/loading/load.h"
#include "job/defaults.h"
#include "job/model_spec.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

plan::Footprint gpt_footprint(const std::string& precision, plan::WorkerShape shape) {
  const testing::Scratch scratch;
  setenv("LOCKSTEP_CACHE_DIR", scratch.path("cache").c_str(), 1);
  Job job = read_job_file(scratch.write("job.toml", R"(
      data = { synthetic = "bytes", samples = 64 }
      model = { kind = "gpt", blocks = 2, width = 32, heads = 2, context = 16 }
      train = { batch = 16, lanes = 8 })"),
                          {{"train.precision=" + precision}});
  const Dataset dataset = data::loading::load_dataset(job.data);
  const auto graph = design_model(job, dataset.schema).graph(0);
  complete_job(job, dataset, *graph);
  return plan::footprint_of(job, *graph, {}, &plan::TableSize::rows, shape);
}

TEST(Footprint, PackedWeightsHalveOnlyOnACpuThatHasBf16) {
  const plan::Footprint fp32 = gpt_footprint("fp32", {});
  ASSERT_GT(fp32.weights, 0);
  EXPECT_EQ(gpt_footprint("bf16", {}).weights, fp32.weights / 2);
  EXPECT_EQ(gpt_footprint("bf16", {.has_bf16 = false}).total(), fp32.total());
}

TEST(Footprint, ActivationsShrinkWithBf16OnlyOnAGpu) {
  EXPECT_EQ(gpt_footprint("bf16", {}).activations, gpt_footprint("fp32", {}).activations);
  EXPECT_LT(gpt_footprint("bf16", {.gpu = true}).activations,
            gpt_footprint("fp32", {.gpu = true}).activations);
}

}  // namespace
}  // namespace lockstep
