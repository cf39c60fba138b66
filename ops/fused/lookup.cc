// The op that reads the rows of an embedding table, and pools those of a bag.

#include "ops/fused/ops.h"

namespace lockstep::ir {
namespace {

using kernel::Reduction;

// Where a launch's ids are in the feed.
struct IdLists {
  LookupShape shape;
  Ids ids = Ids::kOnePerColumn;
  Reduction reduction = Reduction::kSum;

  TableFeed table(const Launch& launch) const { return table_of(launch, shape); }
  size_t bags_per_sample() const { return ids == Ids::kBagPerColumn ? shape.vectors : 1; }
  size_t first_id(const Launch& launch) const { return launch.range.first_sample() * shape.vectors; }

  kernel::Segments bags(const Launch& launch) const {
    const Feed& feed = *launch.range.feed;
    const BagFeed all = ids == Ids::kEntries ? BagFeed{feed.entries, feed.entry_offsets, feed.entry_values}
                                             : feed.bags[shape.table][shape.list];
    return {all.offsets + launch.range.first_sample() * bags_per_sample(),
            launch.range.samples * bags_per_sample(), all.items, table(launch).index, all.weights};
  }
};

// Takes the result's gradient and, where the reduction needs it, the result. It writes a gradient for each id
// into the feed.
class LookupBackward final : public Op {
 public:
  explicit LookupBackward(IdLists lists) : lists_(lists) {}

  void run(const Launch& launch) const override {
    const TableFeed table = lists_.table(launch);
    const Matrix& dy = launch.x[0];
    if (lists_.ids == Ids::kOnePerColumn) {
      const size_t samples = launch.range.samples;
      float* gradients = table.gradients + lists_.first_id(launch) * lists_.shape.dim;
      return copy_rows(launch.kernels, dy.row_range(0, samples), packed_matrix(gradients, samples, dy.width));
    }
    const kernel::Segments bags = lists_.bags(launch);
    launch.kernels.run(kernel::SegmentReduceBackward{
        .reduction = lists_.reduction,
        .segments = bags,
        .x = kernel::reading(table.rows),
        .y = kernel::reading(by_vector(launch.x[1], lists_.bags_per_sample())),
        .dy = kernel::reading(by_vector(dy, lists_.bags_per_sample())),
        .dx = kernel::writing(packed_matrix(table.gradients, bags.entries, table.rows.width)),
        .by_entry = true});
  }

  Traits traits() const override {
    return {.packed = packed_if_many(lists_.bags_per_sample(), {bits(0, 1)})};
  }

 private:
  IdLists lists_;
};

class Lookup final : public Op {
 public:
  explicit Lookup(IdLists lists) : lists_(lists) {}

  Values gradients(const Derivation& node) const override {
    const bool reads_result = lists_.ids != Ids::kOnePerColumn && lists_.reduction >= Reduction::kMax;
    return node.y[0].graph().add(std::make_shared<LookupBackward>(lists_),
                                 {node.dy[0], reads_result ? node.y[0] : Value()},
                                 {gradient_type(node.x[0])});
  }

  void run(const Launch& launch) const override {
    const TableFeed table = lists_.table(launch);
    if (lists_.ids == Ids::kOnePerColumn) {
      return launch.kernels.run(kernel::Gather{table.rows, table.index + lists_.first_id(launch),
                                               launch.range.samples, launch.y[0]});
    }
    launch.kernels.run(
        kernel::SegmentReduce{lists_.reduction, lists_.bags(launch), kernel::reading(table.rows),
                              kernel::writing(by_vector(launch.y[0], lists_.bags_per_sample()))});
  }

  Traits traits() const override { return {.packed = packed_if_many(lists_.bags_per_sample(), {0, 1})}; }

 private:
  IdLists lists_;
};

}  // namespace

TableFeed table_of(const Launch& launch, const LookupShape& shape) {
  TableFeed table = launch.range.feed->tables[shape.table];
  if (launch.range.lane == nullptr) return table;
  const size_t skipped = launch.range.lane->ids_skipped[shape.table][shape.list];
  table.index += skipped;
  if (table.gradients != nullptr) table.gradients += skipped * shape.dim;
  return table;
}

Value table_input(Graph& graph) { return input(graph, {{0}}, 0); }

Value lookup(Value table, LookupShape shape, Ids ids, Reduction reduction) {
  return emit(Lookup({shape, ids, reduction}), {table},
              {vectors_of(shape.vectors, shape.dim), ElementType::kFloat32, shape.level});
}

}  // namespace lockstep::ir
