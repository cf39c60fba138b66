#include <atomic>
#include <utility>

#include "base/text.h"
#include "ops/compiler/plan_cache.h"
#include "ops/mesh/mapped_plan.h"
#include "ops/mesh/roofline.h"
#include "ops/mesh/trace.h"
#include "ops/primitives/primitives.h"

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
    const ir::ValueType shard{layout.shard, element_of(type), ir::Level::kLane, layout.axes, layout.axes};
    arguments.push_back(ir::input(trace->graph(), shard, arguments.size()));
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
    results = unwrapped(*trace, mapping.body(wrapped(trace, arguments)));
    const std::vector<std::string>& specs = mapping.result_specs;
    if (specs.size() != 1 && specs.size() != results.size())
      throw mistake("the body gives {}, but the map has {}", counted(results.size(), "result"),
                    counted(specs.size(), "spec"));
    layouts.reserve(results.size());
    for (ir::Value& result : results) {
      try {
        layouts.push_back(layout_of(result.type(), specs[specs.size() == 1 ? 0 : layouts.size()]));
      } catch (const std::invalid_argument& cause) {
        throw mistake("result {}: {}", layouts.size(), cause.what());
      }
      result = trace->varying(result, layouts.back().axes);
    }
  }

  Layout layout_of(const ir::ValueType& result, const std::string& spec) const {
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
  ir::Values arguments;
  ir::Values results;
  std::vector<Layout> layouts;
};

std::shared_ptr<MappedPlan> compile_map(const Mapping& mapping,
                                        const std::vector<mesh::ShardedArray>& arguments) {
  const Devices& devices = *Access::shards(arguments[0]).devices;
  TracedBody body(devices.grid);
  for (const mesh::ShardedArray& argument : arguments)
    body.add_argument(*Access::shards(argument).layout, mesh::Type::kFloat32);
  body.call(mapping);
  return std::make_shared<MappedPlan>(devices, body.trace->extract(body.results, arguments.size()),
                                      arguments.size(), body.layouts);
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
  std::string key = first.devices->key + state_->key;
  const Layout* last = nullptr;
  for (const ShardedArray& argument : arguments) {
    const Shards& shards = Access::shards(argument);
    if (shards.devices != first.devices)
      throw mistake("argument {} is on another mesh than argument 0", &argument - arguments.data());
    // A run of like arguments names their layout once.
    const bool repeats = last != nullptr && (last == shards.layout.get() || last->key == shards.layout->key);
    if (repeats) {
      key += '+';
    } else {
      key += shards.layout->key;
    }
    last = shards.layout.get();
  }
  return PlanCache::shared()
      .get<MappedPlan>(key, [&] { return compile_map(*state_, arguments); })
      ->run(arguments);
}

Roofline ShardMap::roofline(const std::vector<Axis>& axes, const std::vector<ArrayType>& arguments,
                            Pinned pinned) const {
  TracedBody body{Grid(axes)};
  body.add_arguments(arguments);
  body.call(*state_);
  return price(body.trace->grid(), body.trace->extract(body.results, arguments.size()), pinned, false);
}

Roofline ShardMap::backward_roofline(const std::vector<Axis>& axes, const std::vector<ArrayType>& arguments,
                                     Pinned pinned) const {
  TracedBody body{Grid(axes)};
  body.add_arguments(arguments);
  body.call(*state_);
  Trace& trace = *body.trace;
  ir::Values seeds = body.results;
  for (ir::Value& seed : seeds) seed = ir::input(trace.graph(), seed.type(), 0);
  std::erase_if(body.arguments,
                [](ir::Value argument) { return argument.type().element == ir::ElementType::kInteger; });
  const size_t first = trace.graph().nodes().size();
  const ir::Values gradients = trace.gradients(body.results, seeds, body.arguments);
  return price(trace.grid(), trace.extract(gradients, first), pinned, true);
}

void set_plan_cache_capacity(size_t plans) { PlanCache::shared().set_capacity(plans); }

PlanCacheCounts plan_cache_counts() {
  const PlanCache::Counts counts = PlanCache::shared().counts();
  return {counts.plans, counts.hits, counts.compiles, counts.evictions};
}

}  // namespace lockstep::inline v1::mesh
