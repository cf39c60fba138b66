#include "ops/compiler/cost.h"

#include <algorithm>
#include <map>

#include "ops/primitives/ops.h"

namespace lockstep::ir {
namespace {

class Liveness {
 public:
  Liveness(const Graph& graph, const std::function<std::uint64_t(ValueId)>& bytes_of)
      : graph_(graph), bytes_of_(bytes_of), uses_(uses_of(graph)) {}

  // Of nodes [begin, end) by themselves, with `kept` live throughout.
  std::uint64_t peak(size_t begin, size_t end, const std::vector<ValueId>& kept) {
    std::map<ValueId, size_t> last_here;
    std::vector<std::uint64_t> made(end - begin);
    for (size_t place = begin; place < end; ++place) {
      const Node& node = graph_.nodes()[place];
      for (const ValueId input : node.inputs) last_here[input] = place;
      for (const ValueId output : node.outputs) made[place - begin] += bytes_of_(output);
    }
    for (const ValueId id : kept) last_here[id] = end;
    std::uint64_t live = 0;
    std::vector<std::uint64_t> freed(end - begin);
    for (const auto& [id, last] : last_here) {
      const bool given = graph_.place_of(id) < begin;
      if (given) live += bytes_of_(id);
      if (last < end && (given || uses_[id].back().node < end)) freed[last - begin] += bytes_of_(id);
    }

    std::uint64_t most = live;
    for (size_t place = begin; place < end;) {
      size_t stop = place + 1;
      if (next_block_ < graph_.blocks.size() && graph_.blocks[next_block_].begin == place) {
        stop = graph_.blocks[next_block_++].end;
        most = std::max(most, peak(place, stop, {}));
      }
      for (; place < stop; ++place) live = live + made[place - begin] - freed[place - begin];
      most = std::max(most, live);
    }
    return most;
  }

 private:
  const Graph& graph_;
  const std::function<std::uint64_t(ValueId)>& bytes_of_;
  std::vector<std::vector<Use>> uses_;
  size_t next_block_ = 0;
};

}  // namespace

Work& Work::operator+=(const Work& other) {
  for (const auto part : {&Work::product_flops, &Work::rectified_flops, &Work::attention_flops,
                          &Work::activation_bytes, &Work::weight_bytes})
    this->*part += other.*part;
  return *this;
}

size_t element_bytes(ElementType element) {
  if (element == ElementType::kFloat32 || element == ElementType::kInteger) return 4;
  return element == ElementType::kInt8 ? 1 : 2;
}

Work work_of(const Graph& graph, const Node& node, size_t lane_rows) {
  const Traits traits = node.op->traits();
  // A plan lays these where their inputs or their outputs are.
  if (traits.view || traits.joins) return {};
  Work work;
  Level level = Level::kShared;
  const auto sample_bytes = [&](const std::vector<ValueId>& ids) {
    double total = 0;
    for (const ValueId id : ids) {
      if (id == kAbsent) continue;
      const ValueType& type = graph.type(id);
      (type.level >= Level::kSample ? total : work.weight_bytes) +=
          static_cast<double>(type.width() * element_bytes(type.element));
      level = std::max(level, type.level);
    }
    return total;
  };
  const double read = sample_bytes(node.inputs);
  const double written = sample_bytes(node.outputs);
  if (level == Level::kShared) return {};
  // An op that seems only to read, or only to write, has as many bytes again in the feed.
  const bool uses_feed = work.weight_bytes == 0 && std::min(read, written) == 0;
  work.activation_bytes = (read + written) * (uses_feed ? 2 : 1) * static_cast<double>(lane_rows);
  for (const Multiplication& each : node.op->multiplications()) {
    using enum Multiplication::Kind;
    double& flops = each.kind == kDense       ? work.product_flops
                    : each.kind == kRectified ? work.rectified_flops
                                              : work.attention_flops;
    flops += static_cast<double>(each.flops()) * static_cast<double>(level >= Level::kSample ? lane_rows : 1);
  }
  return work;
}

std::uint64_t peak_bytes(const Graph& graph, const std::function<std::uint64_t(ValueId)>& bytes_of) {
  const auto first =
      std::ranges::find_if(graph.nodes(), [](const Node& node) { return node.as<Input>() == nullptr; });
  return Liveness(graph, bytes_of)
      .peak(static_cast<size_t>(first - graph.nodes().begin()), graph.nodes().size(), graph.results);
}

}  // namespace lockstep::ir
