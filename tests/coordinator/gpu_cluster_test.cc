// The real coordinator and workers, over UCX, with the CUDA back end: on a GPU, and on a fenced stand-in.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>

#include "store/shard.h"
#include "tests/coordinator/fenced_device.h"
#include "tests/coordinator/in_process.h"
#include "tests/ops/kernels/cuda_on_host.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using testing::train;

struct Case {
  const char* device;
  const char* kind;
  const char* file;
  const char* precision = "fp32";
  const char* more_data = "";
};

constexpr const char* kHistories =
    R"(, sequences = { history = "|" }, label = ["label", "price"], valid = 0.2)";
constexpr const char* kEvents = R"(, events = { user = "user", item = "item" }, split = "last")";

class GpuCluster : public ::testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    const bool real = std::string_view(GetParam().device) == "cuda";
    if (real && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    kernels_ = real ? cuda_kernels(open_cuda(0)) : testing::fenced_cuda_kernels();
    setenv("LOCKSTEP_CACHE_DIR", scratch_.path("cache").c_str(), 1);
    std::string table = "label,user,item,price\n";
    std::string entries;
    std::string histories = "label,user,item,price,history\n";
    for (int row = 0; row < 203; ++row) {
      const int label = row * row % 7 < 3 ? 1 : 0;
      table += fmt::format("{},u{},i{},{}\n", label, row % 7, row % 31, row % 13);
      histories += fmt::format("{},u{},i{},{},{}\n", label, row % 7, row % 31, row % 13,
                               std::string("a|b|c|d").substr(0, row % 8));
      entries += fmt::format("{} {}:1 {}:0.5\n", label, row % 7, 10 + row % 31);
    }
    scratch_.write("table.csv", table);
    scratch_.write("histories.csv", histories);
    scratch_.write("entries.svm", entries);
    scratch_.write("words.txt", table.substr(0, 610));
  }

  JobOrder order(int steps, int workers, const char* reduce, const std::vector<Override>& changes = {}) {
    const Job job = read_job_file(
        scratch_.write("job.toml", fmt::format(R"(
        data = {{ train = "{}"{} }}
        model.kind = "{}"
        model.dim = 4
        model.hidden = [8]
        model.bottom = [8]
        model.top = [8]
        model.blocks = 1
        model.width = 8
        model.heads = 2
        model.context = 3
        model.dropout = 0.1
        model.batch_norm = {}
        train = {{ batch = 50, lanes = 8, steps = {}, precision = "{}" }}
        optimizer = {{ kind = "adam", rate = 0.02, clip = 0.5 }}
        cluster = {{ workers = {}, reduce = "{}", double_check = 0.5 }}
        output = {{ dir = "run-{}" }})",
                                               GetParam().file, GetParam().more_data, GetParam().kind,
                                               GetParam().more_data == kHistories, steps,
                                               GetParam().precision, workers, reduce, ++runs_)),
        changes);
    return testing::order_for(job);
  }

  testing::Scratch scratch_;
  std::shared_ptr<Kernels> kernels_;
  int runs_ = 0;
};

TEST_P(GpuCluster, GivesTheSameBitsOnAnyWorkersAndFollowsTheCpu) {
  constexpr int kSteps = 10;
  const checkpoint::Checkpoint alone = train(order(kSteps, 1, "sharded"), kernels_);
  ASSERT_EQ(alone.progress.updates, kSteps);
  EXPECT_EQ(train(order(kSteps, 3, "sharded"), kernels_).fingerprint, alone.fingerprint);

  JobOrder resumed = order(kSteps, 3, "coordinator");
  resumed.checkpoint = train(order(kSteps / 2, 2, "sharded"), kernels_);
  EXPECT_EQ(train(resumed, kernels_).fingerprint, alone.fingerprint);

  if (const std::optional<checkpoint::ValidationRecord>& record = alone.validation) {
    const checkpoint::Checkpoint by_cpu = train(order(kSteps, 2, "sharded"), cpu_kernels());
    EXPECT_EQ(by_cpu.validation.value_or(checkpoint::ValidationRecord()).latest.values,
              record->latest.values);
  }

  // The same checkpoint goes on on a CPU, whose other precisions round differently, if it has them.
  const checkpoint::Checkpoint on_cpu = train(resumed, cpu_kernels());
  EXPECT_NEAR(on_cpu.progress.epoch_loss, alone.progress.epoch_loss, 1e-2 * alone.progress.epoch_loss);
  EXPECT_EQ(on_cpu.fingerprint == alone.fingerprint, std::string_view(GetParam().precision) == "fp32");
}

using GpuTables = GpuCluster;

TEST_P(GpuTables, GiveTheSameBitsInTheHostsMemory) {
  const std::vector<Override> bounded{
      {"tables.min_count=3"}, {"tables.expire_after=2"}, {"tables.max_rows=900"}, {"train.staleness=1"}};
  const std::vector<Override> resident{{"tables.max_rows=900"}, {"output.checkpoint_every=2"}};
  const std::vector<Override> counted{bounded.begin(), bounded.end() - 1};
  for (std::vector<Override> changes : {std::vector<Override>(), bounded, resident, counted}) {
    const Hash128 on_device = train(order(10, 1, "sharded", changes), kernels_).fingerprint;
    const checkpoint::Checkpoint halfway = train(order(5, 2, "sharded", changes), kernels_);
    changes.insert(changes.end(), {{"tables.memory=host"}, {"cluster.replicas=2"}});
    EXPECT_EQ(train(order(10, 1, "sharded", changes), kernels_).fingerprint, on_device);
    JobOrder resumed = order(10, 3, "sharded", changes);
    resumed.checkpoint = halfway;
    EXPECT_EQ(train(resumed, kernels_).fingerprint, on_device);
  }
}

TEST_P(GpuCluster, GivesTheSameBitsWithSeveralGpusInAWorker) {
  constexpr int kSteps = 6;
  const bool real = std::string_view(GetParam().device) == "cuda";
  if (real && cuda_device_count() < 2) GTEST_SKIP() << "only one GPU";
  const DeviceGroup devices =
      real ? DeviceGroup::gpus(std::array{0, 1})
           : DeviceGroup({kernels_, testing::fenced_cuda_kernels(), testing::fenced_cuda_kernels(),
                          testing::fenced_cuda_kernels()});
  const Hash128 alone = train(order(kSteps, 1, "sharded"), kernels_).fingerprint;
  for (const int workers : {1, 3})
    EXPECT_EQ(train(order(kSteps, workers, "sharded"), devices).fingerprint, alone);
}

INSTANTIATE_TEST_SUITE_P(Devices, GpuTables,
                         ::testing::Values(Case{"fenced", "deepfm", "table.csv"},
                                           Case{"cuda", "deepfm", "table.csv"}),
                         [](const auto& each) { return each.param.device; });

// The fenced device has 64 MiB, and these rows with their state take 96.
TEST(GpuShard, HoldsMoreRowsInTheHostsMemoryThanTheDeviceCould) {
  constexpr std::size_t kWidth = 1024;
  constexpr std::size_t kRows = 512;
  const auto fill = [&](tables::TableMemory memory) {
    const std::shared_ptr<Kernels> kernels = testing::fenced_cuda_kernels();
    const optimizers::Optimizer adam({.rate = 1, .epsilon = 1}, optimizers::WeightKind::kTable, 1);
    Shard shard({kernels, {.tables = {{"rows", kWidth}}}, 0, adam, adam, {}, {.memory = memory}});
    shard.seed(tables::SlotSet().set());
    for (std::uint64_t step = 0; step < 16; ++step) {
      const auto ids = Array<std::uint64_t>::allocate(kRows);
      std::iota(ids.begin(), ids.end(), step * kRows);
      const ParameterSlice gradient{
          {}, {{ids, kernels->device().upload(Array<float>::filled(kRows * kWidth, 1))}}};
      shard.apply({&gradient, 1}, {});
    }
    return kernels->device().download(shard.rows(0, Array<std::uint64_t>::filled(1, 0)))[0];
  };
  EXPECT_LT(fill(tables::TableMemory::kHost), 0);
  EXPECT_THROW(fill(tables::TableMemory::kDevice), std::bad_alloc);
}

INSTANTIATE_TEST_SUITE_P(
    Models, GpuCluster,
    ::testing::Values(Case{"fenced", "deepfm", "table.csv"}, Case{"fenced", "dlrm", "table.csv"},
                      Case{"fenced", "deepfm", "entries.svm"}, Case{"fenced", "gpt", "words.txt", "bf16"},
                      Case{"fenced", "encoder", "table.csv"}, Case{"cuda", "gpt", "words.txt", "bf16"},
                      Case{"cuda", "gpt", "table.csv", "tf32"}, Case{"cuda", "encoder", "table.csv"},
                      Case{"cuda", "deepfm", "table.csv"}, Case{"cuda", "dlrm", "table.csv"},
                      Case{"cuda", "deepfm", "entries.svm"},
                      Case{"fenced", "din", "histories.csv", "fp32", kHistories},
                      Case{"cuda", "din", "histories.csv", "fp32", kHistories},
                      Case{"fenced", "hstu", "table.csv", "fp32", kEvents},
                      Case{"cuda", "hstu", "table.csv", "fp32", kEvents},
                      Case{"fenced", "sasrec", "table.csv", "fp32", kEvents},
                      Case{"cuda", "sasrec", "table.csv", "fp32", kEvents}),
    [](const auto& each) {
      return fmt::format("{}_{}_{}", each.param.kind, std::string_view(each.param.file).substr(0, 5),
                         each.param.device);
    });

}  // namespace
}  // namespace lockstep
