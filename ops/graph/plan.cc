#include "ops/graph/plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

constexpr std::size_t kLine = 16;
constexpr double kLeastBranchFlops = 4096;   // For a sample.
constexpr std::size_t kNarrowAlignment = 8;  // 16 bytes of bf16.

// Rows start on a cache line. A stride of a large power of two would put a column in one set of the cache.
std::size_t stride_for(std::size_t width) {
  constexpr std::size_t kAliasing = 128;
  if (width <= 4) return 4;
  const std::size_t stride = round_up(width, kLine);
  return stride % kAliasing == 0 ? stride + kLine : stride;
}

// Each node's wave. That is its depth if products lie at one depth, as in a model with towers. Other graphs
// have too little to gain, and keep the order of their layers, which needs less memory. So does a prediction,
// whose batches keep the threads busy.
std::vector<std::size_t> waves_of(const std::vector<Node>& nodes, Purpose purpose) {
  std::vector<std::size_t> waves(nodes.size());
  std::vector<std::size_t> products(nodes.size());  // By depth.
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::size_t input : nodes[i].inputs) waves[i] = std::max(waves[i], waves[input] + 1);
    if (nodes[i].op->flops() >= kLeastBranchFlops) ++products[waves[i]];
  }
  if (purpose != Purpose::kTraining || std::ranges::max(products) < 2)
    std::iota(waves.begin(), waves.end(), 0);
  return waves;
}

// Time counts the waves of the forward pass, the loss, then those of the backward pass.
struct Block {
  std::size_t size = 0;  // For each row.
  std::size_t born = 0;
  std::size_t dies = 0;
  std::size_t offset = 0;
};

// Until place_blocks(), a slot's `block` is an index into blocks_.
class Planner {
 public:
  Planner(const Graph& graph, Purpose purpose, Savings savings)
      : nodes_(graph.nodes),
        training_(purpose == Purpose::kTraining),
        savings_(savings),
        wave_(waves_of(nodes_, purpose)) {
    plan_.waves.resize(wave_.back() + 1);
    readers_.resize(nodes_.size());
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      for (const std::size_t input : nodes_[i].inputs) readers_[input].push_back(i);
      plan_.waves[wave_[i]].push_back(i);
    }
    plan_.nodes.resize(nodes_.size());
    packed_.resize(nodes_.size());
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (!needs(i).by_vector || nodes_[i].op->shape().vectors == 1) continue;
      packed_[i] = true;
      for (const std::size_t input : nodes_[i].inputs) packed_[input] = true;
    }
  }

  Plan make() {
    plan_values();
    if (savings_.residuals) plan_residuals();
    if (training_) plan_gradients();
    place_blocks();
    for (NodePlan& node : plan_.nodes) {
      const auto place = [&](Slot& slot) { slot.block = blocks_[slot.block].offset; };
      place(node.value);
      if (node.saved.width > 0) place(node.saved);
      std::ranges::for_each(node.gradients, place);
      for (std::optional<Slot>& slot : node.input_gradients) {
        if (slot) place(*slot);
      }
    }
    return std::move(plan_);
  }

 private:
  std::size_t width(std::size_t node) const { return nodes_[node].op->shape().width(); }
  std::size_t backward_time(std::size_t node) const { return 2 * nodes_.size() - wave_[node]; }

  const Needs& needs(std::size_t node) const { return nodes_[node].op->needs(); }

  Slot new_slot(std::size_t slot_width, bool packed, std::size_t time, bool narrow) {
    const std::size_t stride = packed ? slot_width : stride_for(slot_width);
    const std::size_t floats = narrow ? stride / 2 : stride;
    blocks_.push_back({packed || narrow ? round_up(floats, kLine) : floats, time, time});
    return {blocks_.size() - 1, stride, 0, slot_width, narrow};
  }

  bool may_be_narrow(std::size_t node) const {
    return savings_.narrow && !readers_[node].empty() && nodes_[node].op->shape().dim % kNarrowAlignment == 0;
  }

  bool has_narrow_value(std::size_t node) const {
    return may_be_narrow(node) && needs(node).writes_narrow &&
           std::ranges::all_of(readers_[node],
                               [&](std::size_t reader) { return needs(reader).reads_narrow; });
  }

  // Gradients from several readers are added as floats.
  bool has_narrow_gradient(std::size_t node) const {
    return may_be_narrow(node) && needs(node).reads_narrow && readers_[node].size() == 1 &&
           needs(readers_[node][0]).writes_narrow;
  }

  Slot gradient_slot(std::size_t node, std::size_t time) {
    return new_slot(width(node), packed_[node], time, has_narrow_gradient(node));
  }

  void use(const Slot& slot, std::size_t time) {
    Block& block = blocks_[slot.block];
    block.born = std::min(block.born, time);
    block.dies = std::max(block.dies, time);
  }

  static Slot part(Slot whole, std::size_t column, std::size_t part_width) {
    return {whole.block, whole.stride, whole.column + column, part_width};
  }

  // Readers come first, so that a joining op can claim its inputs. Of several, the earliest wins.
  void plan_values() {
    for (std::size_t i = nodes_.size(); i-- > 0;) {
      NodePlan& node = plan_.nodes[i];
      if (node.value.width == 0) node.value = new_slot(width(i), packed_[i], wave_[i], has_narrow_value(i));
      if (needs(i).saved > 0) node.saved = new_slot(needs(i).saved, true, wave_[i], false);
      node.input_gradients.resize(nodes_[i].inputs.size());
      if (!needs(i).joins_inputs) continue;
      std::size_t column = 0;
      for (const std::size_t input : nodes_[i].inputs) {
        if (!packed_[input]) plan_.nodes[input].value = part(node.value, column, width(input));
        column += width(input);
      }
    }
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      const auto last_use = [&](bool in_backward) {
        return training_ && in_backward ? backward_time(i) : wave_[i];
      };
      use(plan_.nodes[i].value, wave_[i]);
      use(plan_.nodes[i].value, last_use(needs(i).result));
      if (needs(i).saved > 0) use(plan_.nodes[i].saved, last_use(true));
      for (const std::size_t input : nodes_[i].inputs)
        use(plan_.nodes[input].value, last_use(needs(i).inputs));
    }
    use(plan_.nodes.back().value, nodes_.size());
  }

  // Of a sum's two terms, the later one takes it over.
  void plan_residuals() {
    for (std::size_t sum = 0; sum < nodes_.size(); ++sum) {
      const std::vector<std::size_t>& terms = nodes_[sum].inputs;
      if (!needs(sum).adds_inputs || terms.size() != 2 || wave_[terms[0]] == wave_[terms[1]]) continue;
      const auto [other, last] =
          std::ranges::minmax(terms[0], terms[1], {}, [&](std::size_t node) { return wave_[node]; });
      const bool fits = !packed_[last] || (packed_[other] && packed_[sum]);
      if (!fits || !needs(last).takes_residual || readers_[last].size() > 1) continue;
      plan_.nodes[last].residual = {other, sum};
      plan_.nodes[sum].is_summed_by_input = true;
      use(plan_.nodes[sum].value, wave_[last]);
    }
  }

  // Later readers have left one gradient between them, and are done with it.
  bool can_add_to_gradient(std::size_t node, std::size_t input) const {
    return savings_.residuals && needs(node).adds_to_gradient && plan_.nodes[input].gradients.size() == 1 &&
           std::ranges::all_of(readers_[input], [&](std::size_t reader) {
             return reader <= node || wave_[reader] > wave_[node];
           });
  }

  void plan_gradients() {
    plan_.nodes.back().gradients = {gradient_slot(nodes_.size() - 1, nodes_.size())};
    for (std::size_t i = nodes_.size(); i-- > 0;) {
      NodePlan& node = plan_.nodes[i];
      for (const Slot& gradient : node.gradients) use(gradient, backward_time(i));
      std::size_t column = 0;
      bool can_share = needs(i).shares_gradient;
      for (std::size_t k = 0; k < nodes_[i].inputs.size(); ++k) {
        const std::size_t input = nodes_[i].inputs[k];
        if (can_add_to_gradient(i, input)) {
          node.input_gradients[k] = plan_.nodes[input].gradients[0];
          node.adds_to_input_gradient = true;
        } else if (nodes_[input].learns) {
          Slot slot = part(node.gradients[0], needs(i).joins_inputs ? column : 0, width(input));
          const bool fits = !packed_[input] || slot.stride == slot.width;
          if (!fits || !(needs(i).joins_inputs || std::exchange(can_share, false)))
            slot = gradient_slot(input, backward_time(i));
          node.input_gradients[k] = slot;
          plan_.nodes[input].gradients.push_back(slot);
        }
        column += width(input);
      }
    }
  }

  // Each block, widest first, takes the lowest offset that is free for all of its life.
  void place_blocks() {
    std::vector<Block*> waiting;
    waiting.reserve(blocks_.size());
    for (Block& block : blocks_) waiting.push_back(&block);
    std::ranges::sort(waiting, [](const Block* a, const Block* b) {
      return a->size != b->size ? a->size > b->size : a < b;
    });
    std::vector<const Block*> placed;  // By offset.
    for (Block* block : waiting) {
      for (const Block* other : placed) {
        if (other->dies < block->born || block->dies < other->born) continue;
        if (block->offset + block->size <= other->offset) break;
        block->offset = std::max(block->offset, other->offset + other->size);
      }
      placed.insert(std::ranges::upper_bound(placed, block->offset, {}, &Block::offset), block);
      plan_.floats_per_row = std::max(plan_.floats_per_row, block->offset + block->size);
    }
  }

  const std::vector<Node>& nodes_;
  bool training_;
  Savings savings_;
  std::vector<std::vector<std::size_t>> readers_;  // By node.
  std::vector<std::size_t> wave_;  // By node. Every node leads to the last, whose wave is the last.
  Plan plan_;
  std::vector<bool> packed_;  // By node: whether the rows of its value and gradients lie end to end.
  std::vector<Block> blocks_;
};

}  // namespace

Plan make_plan(const Graph& graph, Purpose purpose, Savings savings) {
  return Planner(graph, purpose, savings).make();
}

}  // namespace lockstep
