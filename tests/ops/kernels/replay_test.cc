// Steps that are issued as one, against the same steps launched one by one.

#include <vector>

#include "ops/kernels/launch_size.h"
#include "ops/layers/build_model.h"
#include "ops/model/program.h"
#include "tests/ops/kernels/cuda_on_host.h"
#include "tests/ops/kernels/suite.h"

namespace lockstep::testing {
namespace {

// A tower with dropout, whose bf16 products need scratch memory. Each step has new buffers for its batch.
class Steps {
 public:
  explicit Steps(const std::shared_ptr<Kernels>& kernels, std::size_t lanes = kLanes)
      : device_(kernels->device()),
        places_(lanes * kLaneRows),
        graph_(tower()),
        program_(graph_, kernels, kLaneRows, Purpose::kTraining, Precision::kBf16),
        weights_(program_.load(random(graph_->weights.dense_size, 0))) {}

  // A listener makes a program launch its kernels one by one.
  std::vector<float> gradient(std::uint64_t step, bool one_by_one, std::size_t lanes = kLanes,
                              std::size_t first = 0) {
    const Array<float> numbers = batches_.emplace_back(random(places_ * kNumbers, step));
    const Array<float> labels = batches_.emplace_back(random(places_, step));
    const Feed feed{.samples = places_ - step % 2,
                    .numbers = packed_matrix(numbers.data(), places_, kNumbers),
                    .step = step,
                    .labels = labels.data(),
                    .losses = losses_.data()};
    Program::Finished listener;
    if (one_by_one) listener = [](const Array<float>& /*sum*/, std::size_t /*from*/) {};
    const Array<float> sum = device_.download(program_.gradient(weights_, feed, first, lanes, listener));
    return {sum.begin(), sum.end()};
  }

 private:
  static constexpr std::size_t kLanes = 4;
  static constexpr std::size_t kLaneRows = 3;
  static constexpr std::size_t kNumbers = 7;

  static std::shared_ptr<const ModelGraph> tower() {
    std::vector<lockstep::Layer> layers;
    for (const std::int64_t width : {12, 5, 20, 20, 12})
      layers.push_back({std::to_string(layers.size()), "linear", {}, {{"width", width}}});
    layers.push_back({"dropout", "dropout", {}, {{"rate", 0.3}}});
    layers.push_back({"score", "linear", {}, {{"width", 1}}});
    return std::make_shared<ModelGraph>(
        build_model(layers, {.numbers = kNumbers}, {kernel::Objective::kSquared, {0}}, 7));
  }

  Array<float> random(std::size_t count, std::uint64_t seed) {
    const auto values = Array<float>::allocate(count);
    for (std::size_t i = 0; i < count; ++i) values[i] = ordinary(random_bits(seed, i)) / 2;
    return device_.upload(values);
  }

  Device& device_;
  std::size_t places_;
  std::shared_ptr<const ModelGraph> graph_;
  Program program_;
  Program::Weights weights_;
  Array<float> losses_ = device_.allocate<float>(places_);
  std::vector<Array<float>> batches_;
};

TEST_P(KernelTest, StepsHaveTheSameBitsTogetherAsOneByOne) {
  Steps steps(kernels());
  for (std::uint64_t step = 0; step < 12; ++step) {
    const std::size_t lanes = step < 6 ? 4 : 1U << (step % 3);
    EXPECT_EQ(steps.gradient(step, false, lanes), steps.gradient(step, true, lanes)) << step;
  }
}

TEST_P(KernelTest, MoreLanesThanOneLaunchTakesAddInTheSameTree) {
  constexpr std::size_t kLanes = 8 * kGpuLanesPerLaunch;
  Steps steps(kernels(), kLanes);
  std::vector<std::vector<float>> sums;
  for (std::size_t first = 0; first < kLanes; first += kGpuLanesPerLaunch)
    sums.push_back(steps.gradient(1, false, kGpuLanesPerLaunch, first));
  for (std::size_t apart = 1; apart < sums.size(); apart *= 2) {
    for (std::size_t left = 0; left < sums.size(); left += 2 * apart)
      std::ranges::transform(sums[left], sums[left + apart], sums[left].begin(), std::plus());
  }
  for (const bool one_by_one : {false, true}) EXPECT_EQ(steps.gradient(1, one_by_one, kLanes), sums[0]);
}

TEST(Replay, TakesAllTheLanesThoughTheyNeedSeveralLaunches) {
  constexpr std::size_t kLanes = 4 * kGpuLanesPerLaunch;
  const auto replays = std::make_shared<HostReplays>();
  Steps steps(cuda_kernels_on_host(following_device(), replays), kLanes);
  for (int run = 0; run < 2; ++run) steps.gradient(0, false, kGpuLanesPerLaunch);
  const std::size_t tasks_of_a_launch = replays->tasks;
  for (int run = 0; run < 2; ++run) steps.gradient(0, false, kLanes);
  EXPECT_EQ(replays->launches, 2);
  EXPECT_EQ(replays->tasks, 4 * tasks_of_a_launch + 3);
}

TEST(Replay, IsMadeOnTheSecondRunAndThenToldOnlyWhatHasChanged) {
  constexpr std::size_t kSteps = 10;
  const auto replays = std::make_shared<HostReplays>();
  Steps steps(cuda_kernels_on_host(following_device(), replays));
  for (std::uint64_t step = 0; step < kSteps; ++step) steps.gradient(step, false);
  EXPECT_EQ(replays->made, 1);
  EXPECT_EQ(replays->launches, kSteps - 1);
  EXPECT_GT(replays->changes, 0);
  EXPECT_LT(replays->changes, kSteps * replays->tasks / 5);
}

TEST(Replay, IsKeptForEachOfAWorkersSubtrees) {
  const auto replays = std::make_shared<HostReplays>();
  Steps steps(cuda_kernels_on_host(following_device(), replays), 16);
  for (std::uint64_t step = 0; step < 6; ++step) {
    for (const std::size_t lanes : {16, 8, 4, 2, 1}) steps.gradient(step, false, lanes);
  }
  EXPECT_EQ(replays->made, 5);
}

TEST(Replay, ThatCannotBeMadeOrChangedIsGivenUpWithOneWarningAndCostsNoBit) {
  for (const HostReplays& limits : {HostReplays{.can_be_made = false}, HostReplays{.can_change = false}}) {
    const auto replays = std::make_shared<HostReplays>(limits);
    Steps steps(cuda_kernels_on_host(following_device(), replays));
    ::testing::internal::CaptureStderr();
    for (std::uint64_t step = 0; step < 8; ++step)
      EXPECT_EQ(steps.gradient(step, false), steps.gradient(step, true));
    EXPECT_EQ(::testing::internal::GetCapturedStderr(),
              std::string(limits.can_be_made ? "warning: a node cannot be changed"
                                             : "warning: a graph cannot be made") +
                  "; falling back to launching kernels one by one\n");
  }
}

}  // namespace
}  // namespace lockstep::testing
