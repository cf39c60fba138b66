#include "ops/mesh/mapped_plan.h"

#include "ops/compiler/cost.h"
#include "ops/compiler/passes.h"
#include "ops/graph/rewrite.h"
#include "ops/mesh/collectives.h"
#include "ops/primitives/ops.h"

namespace lockstep::sharding {
namespace {

ir::Graph with_exchanges(const ir::Graph& graph, const DeviceGroup& devices) {
  return ir::rewritten(graph, [&](ir::Rewrite& each) {
    const ir::ValueType& type = graph.type(each.node.outputs[0]);
    if (type.element != ir::ElementType::kFloat32)
      throw mistake("only float32 can run; other types are for roofline()");
    const auto* collective = each.node.as<Collective>();
    if (collective == nullptr) return each.keep();
    return ir::Values{ir::reshape(collective->lower(each.inputs[0], devices), type.shape)};
  });
}

// Below these, handing steps to other threads costs more than the steps do.
bool is_worth_threads(const ir::Graph& graph, size_t shards) {
  constexpr double kLeastBytes = 1 << 20;
  constexpr double kLeastBytesOfStep = 1 << 16;
  double bytes = 0;
  double steps = 0;
  for (const ir::Node& node : graph.nodes()) {
    if (node.as<ir::Input>() != nullptr) continue;
    const ir::Work work = ir::work_of(graph, node, 1);
    bytes += std::max(work.bytes(), work.flops() / 2) * static_cast<double>(shards);
    steps += work.bytes() > 0 ? 1 : 0;
  }
  return bytes >= std::max(kLeastBytes, kLeastBytesOfStep * steps);
}

std::optional<size_t> argument_behind(const ir::Graph& graph, ir::ValueId value) {
  const ir::Node& node = graph.producer(value);
  if (const auto* input = node.as<ir::Input>()) return input->buffer;
  if (!node.op->traits().view || graph.type(node.inputs[0]).width() != graph.type(value).width())
    return std::nullopt;
  return argument_behind(graph, node.inputs[0]);
}

}  // namespace

MappedPlan::MappedPlan(const Devices& devices, const ir::Graph& graph, size_t arguments,
                       const std::vector<Layout>& result_layouts) {
  ir::Graph lowered = ir::lower(with_exchanges(graph, devices.group));
  // A GPU has one stream, and several banks meet for each collective, so they go through their steps in
  // order.
  const bool has_threads = devices.banks == 1 && !devices.group.kernels(0)->has_one_stream();
  ir::PlanOptions options{.side_by_side = has_threads && is_worth_threads(lowered, devices.shards_per_bank),
                          .packed = true};
  for (size_t i = 0; i < result_layouts.size(); ++i) {
    const Layout& layout = result_layouts[i];
    const size_t width = count_of(layout.shard);
    const bool repeats = i > 0 && results_.back().layout->key == layout.key;
    results_.push_back({repeats ? results_.back().layout : std::make_shared<Layout>(layout),
                        devices.shards_per_bank * width, argument_behind(lowered, lowered.results[i])});
    options.bindings.emplace_back();
    if (!results_.back().argument) options.bindings.back() = {arguments + i, 0, width};
  }
  plan_ = std::make_shared<ir::Plan>(ir::make_plan(lowered, options));
  for (size_t bank = 0; bank < devices.banks; ++bank)
    executables_.emplace_back(plan_, devices.group.device(bank), devices.shards_per_bank);
}

std::vector<mesh::ShardedArray> MappedPlan::run(const std::vector<mesh::ShardedArray>& arguments) const {
  const std::shared_ptr<const Devices>& devices = Access::shards(arguments[0]).devices;
  std::vector<std::shared_ptr<Shards>> results;
  results.reserve(results_.size());
  for (const Result& result : results_)
    results.push_back(std::make_shared<Shards>(Shards{devices, result.layout}));

  const size_t count = ir::kFirstCallerBuffer + arguments.size() + results.size();
  std::vector<float*> buffers(devices->banks * count);
  std::vector<Array<float>> workspaces(devices->banks);
  std::vector<ir::Frame> frames;
  frames.reserve(devices->banks);
  for (size_t bank = 0; bank < devices->banks; ++bank) {
    Device& device = devices->group.device(bank);
    workspaces[bank] = device.allocate<float>(devices->shards_per_bank * plan_->lanes.floats);
    const std::span own(&buffers[bank * count], count);
    own[ir::kLaneWorkspace] = workspaces[bank].data();
    float** next = own.data() + ir::kFirstCallerBuffer;
    for (const mesh::ShardedArray& argument : arguments)
      *next++ = Access::shards(argument).banks[bank].data();
    for (size_t i = 0; i < results.size(); ++i) {
      const std::optional<size_t> argument = results_[i].argument;
      auto& banks = results[i]->banks;
      banks.push_back(argument ? Access::shards(arguments[*argument]).banks[bank]
                               : device.allocate<float>(results_[i].floats));
      *next++ = banks.back().data();
    }
    frames.emplace_back(executables_[bank], plan_->lanes, *devices->group.kernels(bank),
                        ir::LaneRange{devices->shards_per_bank}, own);
  }
  run_banks(*devices, frames);

  std::vector<mesh::ShardedArray> arrays;
  arrays.reserve(results.size());
  for (std::shared_ptr<Shards>& shards : results) arrays.push_back(Access::array(std::move(shards)));
  return arrays;
}

void MappedPlan::run_banks(const Devices& devices, const std::vector<ir::Frame>& frames) const {
  if (frames.size() == 1) return frames[0].run();
  const std::vector<ir::Step>& steps = plan_->lanes.steps;  // Each is a wave of its own.
  const auto exchange_at = [&](size_t step) { return dynamic_cast<const Exchange*>(steps[step].op); };
  for (size_t begin = 0, end = 0; begin < steps.size(); begin = ++end) {
    while (end < steps.size() && exchange_at(end) == nullptr) ++end;
    if (begin < end) {
      devices.group.each([&](size_t bank) {
        for (size_t step = begin; step < end; ++step) frames[bank].run_wave(step);
      });
    }
    if (end == steps.size()) return;
    std::vector<ir::Launch> launches;
    launches.reserve(frames.size());
    for (const ir::Frame& frame : frames) launches.push_back(frame.launch_of(steps[end]));
    exchange_at(end)->run_across(launches);
  }
}

}  // namespace lockstep::sharding
