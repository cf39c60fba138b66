#include "ops/mesh/collectives.h"

#include <algorithm>
#include <set>

#include "ops/primitives/primitives.h"

namespace lockstep::sharding {
namespace {

using ir::Derivation;
using ir::Value;
using ir::Values;
using kernel::Operator;

// A schedule's pieces lie end to end, so along any other dimension they are first brought out, or afterwards
// put in.
Value split_into_pieces(Value x, size_t dim, size_t ranks) {
  return ir::transpose(ir::reshape(x, {count_of(x.shape(), 0, dim), ranks, count_of(x.shape(), dim) / ranks}),
                       {1, 0, 2});
}

Value pieces_joined(Value pieces, size_t outer, size_t ranks) {
  return ir::transpose(ir::reshape(pieces, {ranks, outer, pieces.width() / ranks / outer}), {1, 0, 2});
}

Shape divided(const char* operation, const Shape& shape, size_t dim, const Peers& peers) {
  ir::expect_dimension(operation, shape, dim);
  if (shape[dim] % peers.ranks() != 0) {
    throw mistake("{}: the {} devices along {} do not divide dimension {} of a shard of shape {}", operation,
                  peers.ranks(), peers.grid->names(peers.axes), dim, text_of(shape));
  }
  return ir::with_extent(shape, dim, shape[dim] / peers.ranks());
}

ir::ValueType type_after(Value x, const Peers& peers, Shape shape, bool differs) {
  ir::ValueType type = ir::result_type({x}, std::move(shape));
  type.differs = differs ? type.differs | set_of(peers.axes) : type.differs & ~set_of(peers.axes);
  return type;
}

class Vary final : public ir::Op {
 public:
  explicit Vary(Peers peers) : peers_(std::move(peers)) {}

  Values gradients(const Derivation& node) const override {
    return {all_reduce(Operator::kAdd, node.dy[0], peers_)};
  }
  void run(const ir::Launch& /*launch*/) const override {}
  ir::Traits traits() const override { return {.view = 0}; }

 private:
  Peers peers_;
};

class AllReduce final : public Collective {
 public:
  AllReduce(const Peers& peers, Operator op) : Collective(peers), op_(op) {}

  // Devices that tie for a minimum or a maximum share its gradient.
  Values gradients(const Derivation& node) const override {
    if (op_ == Operator::kAdd) return {vary(node.dy[0], peers_)};
    const Value won = ir::combine(Operator::kEqual, node.x[0], vary(node.y[0], peers_));
    return {won * vary(node.dy[0] / all_reduce(Operator::kAdd, won, peers_), peers_)};
  }
  cost::Traffic price(std::uint64_t count, std::uint64_t element_bytes) const override {
    return op_ == Operator::kAdd ? cost::all_sum(count * element_bytes, axis_sizes())
                                 : cost::all_extreme(element_bytes, axis_sizes());
  }
  Value lower(Value x, const DeviceGroup& devices) const override {
    if (peers_.ranks() == 1) return x;
    return exchanged(x, devices, MoveSchedule::all_reduce(peers_.ranks(), x.width(), op_), x.width());
  }

 private:
  Operator op_;
};

class AllGather final : public Collective {
 public:
  AllGather(const Peers& peers, size_t dim) : Collective(peers), dim_(dim) {}

  Values gradients(const Derivation& node) const override {
    return {reduce_scatter(node.dy[0], peers_, dim_)};
  }
  cost::Traffic price(std::uint64_t count, std::uint64_t element_bytes) const override {
    return cost::all_gather(count * element_bytes, axis_sizes());
  }
  Value lower(Value x, const DeviceGroup& devices) const override {
    const size_t ranks = peers_.ranks();
    if (ranks == 1) return x;
    const Value pieces = exchanged(x, devices, MoveSchedule::all_gather(ranks, x.width()), ranks * x.width());
    return pieces_joined(pieces, count_of(x.shape(), 0, dim_), ranks);
  }

 private:
  size_t dim_;
};

class ReduceScatter final : public Collective {
 public:
  ReduceScatter(const Peers& peers, size_t dim) : Collective(peers), dim_(dim) {}

  Values gradients(const Derivation& node) const override { return {all_gather(node.dy[0], peers_, dim_)}; }
  cost::Traffic price(std::uint64_t count, std::uint64_t element_bytes) const override {
    return cost::reduce_scatter(count * element_bytes, axis_sizes());
  }
  Value lower(Value x, const DeviceGroup& devices) const override {
    const size_t ranks = peers_.ranks();
    if (ranks == 1) return x;
    return exchanged(split_into_pieces(x, dim_, ranks), devices,
                     MoveSchedule::reduce_scatter(ranks, x.width()), x.width() / ranks);
  }

 private:
  size_t dim_;
};

class AllToAll final : public Collective {
 public:
  AllToAll(const Peers& peers, size_t split_dim, size_t join_dim)
      : Collective(peers), split_dim_(split_dim), join_dim_(join_dim) {}

  Values gradients(const Derivation& node) const override {
    return {all_to_all(node.dy[0], peers_, join_dim_, split_dim_)};
  }
  cost::Traffic price(std::uint64_t count, std::uint64_t element_bytes) const override {
    return cost::all_to_all(count * element_bytes, axis_sizes());
  }
  Value lower(Value x, const DeviceGroup& devices) const override {
    const size_t ranks = peers_.ranks();
    if (ranks == 1) return x;
    const Value pieces = exchanged(split_into_pieces(x, split_dim_, ranks), devices,
                                   MoveSchedule::all_to_all(ranks, x.width()), x.width());
    return pieces_joined(pieces, count_of(divided("all_to_all", x.shape(), split_dim_, peers_), 0, join_dim_),
                         ranks);
  }

 private:
  size_t split_dim_;
  size_t join_dim_;
};

class Permute final : public Collective {
 public:
  Permute(const Peers& peers, RankPairs pairs) : Collective(peers), pairs_(std::move(pairs)) {}

  Values gradients(const Derivation& node) const override {
    RankPairs back = pairs_;
    for (auto& [source, target] : back) std::swap(source, target);
    return {permute(node.dy[0], peers_, back)};
  }
  cost::Traffic price(std::uint64_t count, std::uint64_t element_bytes) const override {
    return cost::permute(count * element_bytes, axis_sizes(), pairs_);
  }
  Value lower(Value x, const DeviceGroup& devices) const override {
    if (peers_.ranks() == 1 && !pairs_.empty()) return x;
    return exchanged(x, devices, MoveSchedule::permute(peers_.ranks(), x.width(), pairs_), x.width());
  }

 private:
  RankPairs pairs_;
};

}  // namespace

Value vary(Value x, const Peers& peers) {
  if (peers.axes.empty()) return x;
  ir::ValueType type = x.type();
  type.varies |= set_of(peers.axes);
  return ir::emit(Vary(peers), {x}, type);
}

bool is_vary(const ir::Node& node) { return node.as<Vary>() != nullptr; }

Value all_reduce(Operator op, Value x, const Peers& peers) {
  ir::ValueType type = type_after(x, peers, x.shape(), false);
  type.varies &= ~set_of(peers.axes);
  return ir::emit(AllReduce(peers, op), {x}, type);
}

Value all_gather(Value x, const Peers& peers, size_t dim) {
  ir::expect_dimension("all_gather", x.shape(), dim);
  const Shape shape = ir::with_extent(x.shape(), dim, x.shape()[dim] * peers.ranks());
  return ir::emit(AllGather(peers, dim), {x}, type_after(x, peers, shape, false));
}

Value reduce_scatter(Value x, const Peers& peers, size_t dim) {
  return ir::emit(ReduceScatter(peers, dim), {x},
                  type_after(x, peers, divided("reduce_scatter", x.shape(), dim, peers), true));
}

Value all_to_all(Value x, const Peers& peers, size_t split_dim, size_t join_dim) {
  ir::expect_dimension("all_to_all", x.shape(), join_dim);
  Shape shape = divided("all_to_all", x.shape(), split_dim, peers);
  shape[join_dim] *= peers.ranks();
  return ir::emit(AllToAll(peers, split_dim, join_dim), {x}, type_after(x, peers, shape, true));
}

Value permute(Value x, const Peers& peers, RankPairs pairs) {
  const size_t ranks = peers.ranks();
  std::set<size_t> sources;
  std::set<size_t> targets;
  for (const auto& [source, target] : pairs) {
    if (!sources.insert(source).second) throw mistake("permute: rank {} sends twice", source);
    if (!targets.insert(target).second) throw mistake("permute: rank {} receives twice", target);
    // A lone device has nobody to send to, so a body that was written for more can be priced on it.
    if (ranks > 1 && std::max(source, target) >= ranks)
      throw mistake("permute: there is no rank {} among the {} along {}", std::max(source, target), ranks,
                    peers.grid->names(peers.axes));
  }
  if (ranks == 1 && !pairs.empty()) pairs = {{0, 0}};
  return ir::emit(Permute(peers, std::move(pairs)), {x}, type_after(x, peers, x.shape(), true));
}

std::vector<size_t> Collective::axis_sizes() const {
  std::vector<size_t> sizes(peers_.axes.size());
  std::ranges::transform(peers_.axes, sizes.begin(),
                         [&](size_t axis) { return peers_.grid->axes()[axis].size; });
  return sizes;
}

Value Collective::exchanged(Value x, const DeviceGroup& devices, MoveSchedule schedule, size_t floats) const {
  return ir::emit(Exchange(devices, std::move(schedule), peers_.grid->groups(peers_.axes)), {x},
                  ir::result_type({x}, {floats}));
}

void Exchange::run_across(std::span<const ir::Launch> launches) const {
  std::vector<float*> inputs;
  std::vector<float*> outputs;
  inputs.reserve(devices_.size());
  outputs.reserve(devices_.size());
  for (const ir::Launch& launch : launches) {
    for (size_t row = 0; row < launch.y[0].rows; ++row) {
      inputs.push_back(launch.x[0].row(row));
      outputs.push_back(launch.y[0].row(row));
    }
  }
  devices_.run(schedule_, members_, inputs, outputs);
}

}  // namespace lockstep::sharding
