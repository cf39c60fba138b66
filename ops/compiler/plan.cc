#include "ops/compiler/plan.h"

#include <algorithm>
#include <numeric>

#include "ops/compiler/aliases.h"
#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

constexpr size_t kCacheLine = 16;        // In floats,
constexpr size_t kWeightAlignment = 64;  // as is what a GPU's kernels want of weights and their gradients.
constexpr size_t kForever = SIZE_MAX;

// Rows start on a cache line. A stride of a large power of two would put a column in one set of the cache.
size_t padded_stride(size_t width) {
  constexpr size_t kAliasing = 128;
  if (width <= 4) return 4;
  const size_t stride = round_up(width, kCacheLine);
  return stride % kAliasing == 0 ? stride + kCacheLine : stride;
}

// The memory of a value that lies in no other. Its life is counted in the waves of its stage.
struct Allocation {
  Slot slot;
  size_t floats = 0;  // 0 unless it is in a workspace.
  size_t alignment = 1;
  size_t born = kForever;
  size_t dies = 0;
};

// Each allocation, largest first, takes the lowest offset that is free for all of its life. Returns the
// total.
size_t assign_offsets(std::vector<Allocation*> waiting, size_t Slot::* offset) {
  std::ranges::sort(waiting, [](const Allocation* a, const Allocation* b) {
    return a->floats != b->floats ? a->floats > b->floats : a > b;
  });
  const auto start_of = [&](const Allocation* each) { return each->slot.*offset; };
  std::vector<const Allocation*> placed;  // By offset.
  size_t total = 0;
  for (Allocation* next : waiting) {
    size_t& start = next->slot.*offset;
    for (const Allocation* other : placed) {
      if (other->dies < next->born || next->dies < other->born) continue;
      if (start + next->floats <= start_of(other)) break;
      start = std::max(start, round_up(start_of(other) + other->floats, next->alignment));
    }
    placed.insert(std::ranges::upper_bound(placed, start, {}, start_of), next);
    total = std::max(total, start + next->floats);
  }
  return total;
}

class Planner {
 public:
  Planner(const Graph& graph, const PlanOptions& options)
      : options_(options),
        plan_{with_copies(graph, options), options.lane_rows, options.longest},
        aliases_(find_aliases(graph_, options)),
        allocations_(graph_.value_count()) {}

  Plan make() {
    for (ValueId id = 0; id < graph_.value_count(); ++id) {
      if (aliases_.of_value[id].host == kAbsent) allocate(id);
    }
    for (size_t i = 0; i < options_.bindings.size(); ++i) {
      if (const std::optional<Binding>& binding = options_.bindings[i]) bind(graph_.results[i], *binding);
    }
    schedule(plan_.shared, true);
    schedule(plan_.lanes, false);
    for (const ValueId result : graph_.results) {
      Allocation& allocation = allocation_of(result);
      if (allocation.floats > 0) allocation.dies = kForever;
    }
    plan_.shared.floats = assign_offsets(in_buffer(kSharedWorkspace), &Slot::offset);
    plan_.lanes.floats = assign_offsets(in_buffer(kLaneWorkspace), &Slot::lane_offset);
    list_operands(plan_.shared);
    list_operands(plan_.lanes);
    for (const ValueId result : graph_.results) {
      const size_t last = allocation_of(result).dies;
      plan_.results.push_back({slot_of(result), last == kForever ? plan_.lanes.waves() : last + 1});
    }
    return std::move(plan_);
  }

 private:
  Allocation& allocation_of(ValueId id) {
    while (aliases_.of_value[id].host != kAbsent) id = aliases_.of_value[id].host;
    return allocations_[id];
  }

  Slot slot_of(ValueId id) const {
    if (id == kAbsent) return {};
    const auto [host, column] = aliases_.of_value[id];
    if (host == kAbsent) return allocations_[id].slot;
    Slot slot = slot_of(host);
    const ValueType& type = graph_.type(id);
    slot.offset += column;
    slot.width = type.width();
    if (slot.level == Level::kShared) slot.stride = type.level == Level::kShared ? slot.width : 0;
    slot.level = type.level;
    return slot;
  }

  void allocate(ValueId id) {
    const ValueType& type = graph_.type(id);
    const size_t width = type.width();
    Allocation& allocation = allocations_[id];
    Slot& slot = allocation.slot = {.width = width, .stride = width, .level = type.level};
    if (width == 0) return;
    if (const auto* input = graph_.producer(id).as<Input>()) {
      slot.buffer = kFirstCallerBuffer + input->buffer;
      slot.offset = input->offset;
      return;
    }
    slot.buffer = is_shared(type.level) ? kSharedWorkspace : kLaneWorkspace;
    const bool packed = aliases_.packed[id];
    if (type.level < Level::kSample) {
      allocation.alignment = options_.packed ? kCacheLine : kWeightAlignment;
      allocation.floats = round_up(width, allocation.alignment);
      if (type.level == Level::kLane && !packed) slot.stride = allocation.floats;
      return;
    }
    if (!packed) slot.stride = padded_stride(width);
    const bool narrow = type.element == ElementType::kBFloat16;
    const size_t row = narrow ? slot.stride / 2 : slot.stride;
    allocation.floats = plan_.most_rows(type.level) * (packed || narrow ? round_up(row, kCacheLine) : row);
  }

  void bind(ValueId result, const Binding& binding) {
    Allocation& allocation = allocation_of(result);
    allocation.floats = 0;
    allocation.slot.buffer = kFirstCallerBuffer + binding.buffer;
    allocation.slot.offset = binding.offset;
    allocation.slot.stride = binding.stride;
  }

  // Whether it belongs to the shared stage.
  bool is_shared(Level level) const { return level == Level::kShared && !options_.one_stage; }
  bool is_shared(const Node& node) const {
    const ValueId output = *std::ranges::find_if(node.outputs, [](ValueId id) { return id != kAbsent; });
    return is_shared(graph_.type(output).level);
  }

  // By node: how many waves must come before it. A block starts once all that it reads is there; otherwise a
  // recomputation could run at once, and save nothing.
  std::vector<size_t> depths(bool shared) const {
    const std::deque<Node>& nodes = graph_.nodes();
    std::vector<size_t> depths(nodes.size());
    const auto after = [&](ValueId input) {
      const size_t place = graph_.place_of(input);
      return depths[place] + (aliases_.elided[place] || is_shared(nodes[place]) != shared ? 0 : 1);
    };
    const auto deepest = [&](size_t begin, size_t end) {
      size_t depth = 0;
      for (size_t place = begin; place < end; ++place) {
        for (const ValueId input : nodes[place].inputs) {
          if (input != kAbsent && graph_.place_of(input) < begin) depth = std::max(depth, after(input));
        }
      }
      return depth;
    };
    auto block = graph_.blocks.begin();
    for (size_t place = 0; place < nodes.size(); ++place) {
      for (; block != graph_.blocks.end() && block->begin == place; ++block)
        std::fill(&depths[place], depths.data() + block->end,
                  std::max(depths[place], deepest(place, block->end)));
      depths[place] =
          is_shared(nodes[place]) == shared ? std::max(depths[place], deepest(place, place + 1)) : 0;
    }
    return depths;
  }

  void schedule(Stage& stage, bool shared) {
    for (size_t place = 0; place < graph_.nodes().size(); ++place) {
      if (!aliases_.elided[place] && is_shared(graph_.nodes()[place]) == shared)
        stage.steps.push_back({graph_.nodes()[place].op.get(), place});
    }
    std::vector<size_t> keys(graph_.nodes().size());
    std::iota(keys.begin(), keys.end(), 0);
    if (shared || options_.side_by_side) keys = depths(shared);
    std::ranges::sort(stage.steps, {},
                      [&](const Step& step) { return std::pair(keys[step.node], step.node); });
    for (size_t i = 0; i < stage.steps.size(); ++i) {
      const Node& node = graph_.nodes()[stage.steps[i].node];
      for (const ValueId id : node.inputs) touch(id, stage.waves(), shared);
      for (const ValueId id : node.outputs) touch(id, stage.waves(), shared);
      if (i + 1 == stage.steps.size() || keys[stage.steps[i + 1].node] != keys[stage.steps[i].node])
        stage.wave_starts.push_back(i + 1);
    }
  }

  void touch(ValueId id, size_t wave, bool shared) {
    if (id == kAbsent) return;
    Allocation& allocation = allocation_of(id);
    if (is_shared(allocation.slot.level) && !shared) wave = kForever;
    allocation.born = std::min(allocation.born, wave);
    allocation.dies = std::max(allocation.dies, wave);
  }

  std::vector<Allocation*> in_buffer(size_t buffer) {
    std::vector<Allocation*> found;
    for (Allocation& allocation : allocations_) {
      if (allocation.slot.buffer == buffer) found.push_back(&allocation);
    }
    return found;
  }

  void list_operands(Stage& stage) const {
    const auto list = [&](const std::vector<ValueId>& ids) {
      std::uint32_t narrow = 0;
      for (size_t i = 0; i < ids.size(); ++i) {
        stage.operands.push_back(slot_of(ids[i]));
        if (ids[i] != kAbsent && graph_.type(ids[i]).element == ElementType::kBFloat16) narrow |= bits(i);
      }
      return narrow;
    };
    for (Step& step : stage.steps) {
      const Node& node = graph_.nodes()[step.node];
      step.first_operand = stage.operands.size();
      step.inputs = node.inputs.size();
      step.outputs = node.outputs.size();
      step.narrow = {list(node.inputs), list(node.outputs)};
      step.level = level_of(graph_, node);
    }
  }

  const PlanOptions& options_;
  Plan plan_;
  const Graph& graph_ = plan_.graph;
  Aliases aliases_;
  std::vector<Allocation> allocations_;  // By value.
};

}  // namespace

Plan make_plan(const Graph& graph, const PlanOptions& options) { return Planner(graph, options).make(); }

}  // namespace lockstep::ir
