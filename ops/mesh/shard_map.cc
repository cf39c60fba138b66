#include <atomic>
#include <utility>

#include "base/text.h"
#include "ops/mesh/executable.h"
#include "ops/mesh/values.h"
#include "ops/graph/plan_cache.h"

namespace lockstep::sharding {

struct Mapping {
  mesh::Body body;
  std::vector<std::string> result_specs;
  std::string key;
};

namespace {

// One call of a map's body. The arguments are the trace's first nodes.
struct TracedBody {
  explicit TracedBody(const Grid& grid) : trace(std::make_shared<Trace>(grid)) {}
  TracedBody(const TracedBody&) = delete;
  TracedBody& operator=(const TracedBody&) = delete;
  ~TracedBody() { trace->close(); }

  void add_argument(const Layout& layout, mesh::Type type) {
    arguments.push_back(trace->input(layout.shard, type, layout.axes));
  }

  void add_arguments(const std::vector<mesh::ArrayType>& types) {
    for (const auto& [shape, spec, type] : types) {
      try {
        add_argument(Layout::of_array(trace->grid(), shape, spec), type);
      } catch (const std::invalid_argument& cause) {
        throw mistake("argument {}: {}", arguments.size(), cause.what());
      }
    }
  }

  void call(const Mapping& mapping) {
    results = nodes_in(*trace, mapping.body(values_in(trace, arguments)));
    const std::vector<std::string>& specs = mapping.result_specs;
    if (specs.size() != 1 && specs.size() != results.size())
      throw mistake("the body gives {}, but the map has {}", counted(results.size(), "result"),
                    counted(specs.size(), "spec"));
    layouts.reserve(results.size());
    for (NodeId& result : results) {
      try {
        layouts.push_back(layout_of((*trace)[result], specs[specs.size() == 1 ? 0 : layouts.size()]));
      } catch (const std::invalid_argument& cause) {
        throw mistake("result {}: {}", layouts.size(), cause.what());
      }
      result = trace->vary(result, layouts.back().axes);
    }
  }

  Layout layout_of(const Node& result, const std::string& spec) const {
    const Grid& grid = trace->grid();
    Layout layout = Layout::of_shard(grid, result.shape, spec);
    if (const AxisSet loose = grid.wide(result.differs & ~layout.axes); loose != 0) {
      throw mistake(
          "the spec {} does not fit a shard of shape {}: the shards may differ along {}, which it leaves out",
          quoted_text(spec), text_of(result.shape), grid.names(grid.list(loose)));
    }
    return layout;
  }

  std::shared_ptr<Trace> trace;
  NodeIds arguments;
  NodeIds results;
  std::vector<Layout> layouts;
};

std::shared_ptr<Executable> compile_map(const Mapping& mapping,
                                        const std::vector<mesh::ShardedArray>& arguments) {
  const Devices& devices = *Access::shards(arguments[0]).devices;
  TracedBody body(devices.grid);
  for (const mesh::ShardedArray& argument : arguments)
    body.add_argument(*Access::shards(argument).layout, mesh::Type::kFloat32);
  body.call(mapping);
  return std::make_shared<Executable>(
      lower_to_steps(devices, body.trace->flow(body.results, arguments.size()), arguments.size()),
      body.layouts);
}

}  // namespace
}  // namespace lockstep::sharding

namespace lockstep::inline v1::mesh {

using namespace sharding;

ShardMap::ShardMap(Body body, std::vector<std::string> result_specs) {
  if (!body) throw mistake("a map needs a body");
  static std::atomic<std::uint64_t> made = 0;
  state_ =
      std::make_shared<Mapping>(Mapping{std::move(body), std::move(result_specs), std::to_string(made++)});
}

std::vector<ShardedArray> ShardMap::operator()(const std::vector<ShardedArray>& arguments) const {
  if (arguments.empty()) throw mistake("a map needs at least one argument, which gives it its mesh");
  const Shards& first = Access::shards(arguments[0]);
  std::string key;
  key.reserve(first.devices->key.size() + state_->key.size() + arguments.size() * first.layout->key.size());
  key.append(first.devices->key).append(state_->key);
  for (const ShardedArray& argument : arguments) {
    const Shards& shards = Access::shards(argument);
    if (shards.devices != first.devices)
      throw mistake("argument {} is on another mesh than argument 0", &argument - arguments.data());
    key += shards.layout->key;
  }
  return PlanCache::shared()
      .get<Executable>(key, [&] { return compile_map(*state_, arguments); })
      ->run(arguments);
}

Roofline ShardMap::roofline(const std::vector<Axis>& axes, const std::vector<ArrayType>& arguments,
                            Pinned pinned) const {
  TracedBody body{Grid(axes)};
  body.add_arguments(arguments);
  body.call(*state_);
  return price(body.trace->grid(), body.trace->flow(body.results, arguments.size()), pinned, false);
}

Roofline ShardMap::backward_roofline(const std::vector<Axis>& axes, const std::vector<ArrayType>& arguments,
                                     Pinned pinned) const {
  TracedBody body{Grid(axes)};
  body.add_arguments(arguments);
  body.call(*state_);
  Trace& trace = *body.trace;
  NodeIds seeds = body.results;
  for (NodeId& seed : seeds) seed = trace.input(trace[seed].shape, trace[seed].type, trace[seed].varies);
  std::erase_if(body.arguments, [&](NodeId argument) { return trace[argument].type == Type::kInt32; });
  const NodeId first = trace.size();
  const NodeIds gradients = differentiate(trace, body.results, seeds, body.arguments);
  return price(trace.grid(), trace.flow(gradients, first), pinned, true);
}

void set_plan_cache_capacity(size_t plans) { PlanCache::shared().set_capacity(plans); }

PlanCacheCounts plan_cache_counts() {
  const PlanCache::Counts counts = PlanCache::shared().counts();
  return {counts.plans, counts.hits, counts.compiles, counts.evictions};
}

}  // namespace lockstep::inline v1::mesh
