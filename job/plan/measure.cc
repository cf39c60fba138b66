// Short trials of fixed shapes, none of which depends on the job's model.

#include <array>
#include <chrono>
#include <cmath>
#include <numbers>

#include "base/numeric/elementary.h"
#include "base/numeric/philox.h"
#include "devices/thread_pool.h"
#include "job/plan/machine.h"
#include "job/plan/step_model.h"
#include "ops/layers/build_model.h"
#include "ops/model/program.h"
#include "store/shard.h"
#include "store/tables/id_groups.h"
#include "transport/tls_network.h"

namespace lockstep::plan {
namespace {

using Clock = std::chrono::steady_clock;

// The median of its runs after the first.
template <class Trial>
double seconds_for(const Trial& trial) {
  constexpr auto kLeastTime = std::chrono::milliseconds(80);
  constexpr std::size_t kFewestRuns = 3;
  trial();
  std::vector<double> times;
  for (const auto end = Clock::now() + kLeastTime; times.size() < kFewestRuns || Clock::now() < end;) {
    const auto start = Clock::now();
    trial();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Array<float> random_floats(std::size_t count) {
  auto floats = Array<float>::allocate(count);
  for (std::uint32_t i = 0; i < count; ++i)
    floats[i] = numeric::signed_unit(numeric::philox(0, i, 0, 0).word[0]);
  return floats;
}

Layer trial_layer(std::size_t number, const char* op, std::map<std::string, LayerSetting> settings = {}) {
  return {.name = std::to_string(number), .op = op, .settings = std::move(settings)};
}

// Runs graphs on every core at once, a lane on each, or on one GPU.
class Bench {
 public:
  static constexpr std::int64_t kWidth = 512;

  Bench(std::shared_ptr<Kernels> kernels, Precision precision, std::size_t cores)
      : kernels_(std::move(kernels)),
        precision_(precision),
        cores_(cores),
        lanes_(kernels_->lanes_per_launch()) {}

  struct Result {
    ir::Work work;  // Of one core or GPU.
    double seconds = 0;
  };

  // The layers work on sequences of vectors of `dim` floats, and a pooling and a score are added to them.
  Result run(std::vector<Layer> layers, std::size_t dim) const {
    constexpr std::size_t kPositions = 128;
    constexpr std::size_t kLaneRows = 4;
    layers.push_back(trial_layer(layers.size(), "mean"));
    layers.push_back(trial_layer(layers.size(), "linear", {{"width", std::int64_t{1}}}));
    const auto graph = std::make_shared<const ModelGraph>(
        build_model(layers, {.numbers = kPositions * dim, .positions = kPositions},
                    {kernel::Objective::kSquared, {0}}, 0));
    const Program program(graph, kernels_, kLaneRows, Purpose::kTraining, precision_);
    Device& device = kernels_->device();
    const Array<float> flat = random_floats(graph->weights.dense_size);
    for (float& weight : flat) weight /= std::sqrt(static_cast<float>(kWidth) / 6);
    const Program::Weights weights = program.load(device.upload(flat));

    const std::size_t rows = kLaneRows * lanes_ * cores_;
    const Array<float> numbers = device.upload(random_floats(rows * kPositions * dim));
    const Array<float> labels = device.upload(random_floats(rows));
    const Array<float> losses = device.allocate<float>(rows);
    const Feed feed{.samples = rows,
                    .numbers = packed_matrix(numbers.data(), rows, kPositions * dim),
                    .labels = labels.data(),
                    .losses = losses.data()};
    Result result{.seconds = seconds_for([&] {
                    parallel_for(cores_, [&](std::size_t core) {
                      program.gradient(weights, feed, core * lanes_, lanes_);
                    });
                    device.finish();
                  })};
    for (const LayerCost& layer : cost_by_layer(*graph, {kLaneRows * lanes_})) result.work += layer.lane;
    return result;
  }

  double product_flops(bool rectified) const {
    std::vector<Layer> layers;
    while (layers.size() < (rectified ? 8 : 4)) {
      layers.push_back(trial_layer(layers.size(), "linear", {{"width", kWidth}, {"each", true}}));
      if (rectified) layers.push_back(trial_layer(layers.size(), "relu"));
    }
    const Result result = run(std::move(layers), kWidth);
    return result.work.flops() / result.seconds;
  }

  double activation_bytes() const {
    std::vector<Layer> layers;
    while (layers.size() < 8) layers.push_back(trial_layer(layers.size(), "layer_norm"));
    const Result result = run(std::move(layers), kWidth);
    return result.work.activation_bytes / result.seconds;
  }

  // The bias is there so that attention has a backward pass.
  double attention_flops() const {
    const Result result =
        run({trial_layer(0, "bias"), trial_layer(1, "attention", {{"heads", kWidth / 64}})}, 3 * kWidth);
    return result.work.attention_flops / result.seconds;
  }

  double memory_bytes() const {
    constexpr std::size_t kFloats = std::size_t{16} << 20;  // Beyond any cache.
    Device& device = kernels_->device();
    const Array<float> sum = device.zeros<float>(kFloats);
    const Array<float> other = device.zeros<float>(kFloats);
    const double time = seconds_for([&] {
      add_into(*kernels_, sum, other);
      device.finish();
    });
    return 3.0 * kFloats * sizeof(float) / time / static_cast<double>(cores_);
  }

  // Ids and rows a second, with a few ids hot and most rare.
  void measure_tables(const Job& job, Rates& rates) const {
    constexpr std::size_t kIds = std::size_t{1} << 17;
    constexpr std::size_t kDim = 16;
    auto ids = Array<std::uint64_t>::allocate(kIds);
    for (std::uint32_t i = 0; i < kIds; ++i)
      ids[i] = static_cast<std::uint64_t>(numeric::exp(
          std::numbers::ln2 * (12 + 12 * numeric::signed_unit(numeric::philox(1, i, 0, 0).word[0]))));
    Device& device = kernels_->device();
    const Array<float> gradients = device.zeros<float>(kIds * kDim);
    const tables::Placement one_owner(1, 0);
    const tables::LaneRun run{kIds};
    ParameterSlice gradient{.tables = {{}}};
    ThreadPool one(1);
    one.run([&] {
      rates.ids =
          kIds / seconds_for([&] {
            const tables::IdGroups groups = tables::group_ids(ids.span(), {&run, 1}, one_owner, *kernels_);
            gradient.tables[0] = {groups.distinct, groups.sum_rows(*kernels_, gradients.data(), kDim)};
            device.finish();
          });
      const optimizers::Optimizer optimizer(job.table_optimizer, optimizers::WeightKind::kTable, 1);
      Shard shard(
          {kernels_, {.tables = {{"trial", kDim}}, .sources = {IdSource(1)}}, 0, optimizer, optimizer});
      shard.seed(tables::SlotSet().set());
      shard.keep_only(shard.held());
      rates.rows = static_cast<double>(gradient.tables[0].ids.size()) / seconds_for([&] {
                     shard.rows(0, gradient.tables[0].ids);
                     shard.apply({&gradient, 1}, {});
                     device.finish();
                   });
    });
  }

 private:
  std::shared_ptr<Kernels> kernels_;
  Precision precision_;
  std::size_t cores_;
  std::size_t lanes_;
};

// Between two ends in this process, by whatever UCX uses between workers on one machine.
Link measure_link() {
  constexpr std::size_t kFloats = tables::Placement::kStripFloats;
  EventLoop loop;
  const tls::Token token = tls::Token::generate();
  const std::unique_ptr<Network> near = make_network(loop, token);
  const std::unique_ptr<Network> far = make_network(loop, token);
  std::optional<std::string> fault;
  near->deliver_to([&](const NetworkEvent& event) {
    if (const auto* gone = std::get_if<Disconnected>(&event)) fault = gone->cause;
    loop.stop();
  });
  far->deliver_to([&](const NetworkEvent& event) {
    if (const auto* received = std::get_if<Received>(&event)) far->send(received->peer, message::Drain{});
  });
  const PeerId peer = near->connect(far->listen("127.0.0.1:0"));
  const auto round_trip = [&](const Array<float>& floats) {
    return seconds_for([&] {
      near->send(peer, message::Pulled{.dense = {floats}});
      loop.run();
      if (fault) throw failure("cannot measure the link: " + *fault, "give --link-speed and --link-latency");
    });
  };
  const double empty = round_trip({});
  const double full = round_trip(Array<float>::filled(kFloats, 1));
  return {kFloats * sizeof(float) / full, empty / 2};
}

}  // namespace

Machine measure_machine(const Job& job) {
  const bool gpu = job.cluster.device == DeviceChoice::kCuda;
  const std::shared_ptr<Kernels> kernels = gpu ? cuda_kernels(open_cuda(0)) : cpu_kernels();
  Machine machine{.name = "this machine (" + kernels->device().processor() + ")",
                  .room = {host_memory(), kernels->device().own_bytes()},
                  .cores = available_cores()};
  const Bench bench(kernels, job.train.precision, gpu ? 1 : machine.cores);
  // The trials take turns, so that a moment's disturbance spoils only one of each rate's three.
  std::array<Rates, 3> rounds;
  ThreadPool(machine.cores).run([&] {
    for (Rates& rates : rounds) {
      rates = {bench.product_flops(false), bench.product_flops(true), bench.attention_flops(),
               bench.activation_bytes(), bench.memory_bytes()};
    }
  });
  for (const auto rate : {&Rates::product_flops, &Rates::rectified_flops, &Rates::attention_flops,
                          &Rates::activation_bytes, &Rates::memory_bytes}) {
    std::ranges::sort(rounds, {}, rate);
    machine.rates.*rate = rounds[1].*rate;
  }
  bench.measure_tables(job, machine.rates);
  machine.link = measure_link();
  return machine;
}

}  // namespace lockstep::plan
