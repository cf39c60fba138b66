#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/graph/weights.h"
#include "store/dense_blocks.h"
#include "store/gradient.h"
#include "store/optimizers/optimizer.h"
#include "store/staleness.h"
#include "store/tables/table.h"

namespace lockstep {

class Snapshot;

// All that one worker keeps of some slots, whether it owns them or has their copy: dense blocks and table
// rows, with their optimizer state, and with staleness, what the last commits overwrote.
// Floats come and go in the device's memory, unless it says otherwise. One thread uses it at a time.
class Shard {
 public:
  struct Setup {
    std::shared_ptr<Kernels> kernels;
    WeightLayout layout;
    std::uint64_t seed = 0;
    optimizers::Optimizer dense_optimizer;
    optimizers::Optimizer table_optimizer;
    Staleness staleness;
    tables::TableOptions tables;
    std::vector<optimizers::Optimizer> groups;  // For the weights that the layout puts in one.

    const optimizers::Optimizer& optimizer_of(const TableSpec& table) const {
      return table.group == kNoGroup ? table_optimizer : groups.at(table.group);
    }
    // The weights, and as many states as any of them has.
    std::size_t dense_planes() const;
  };

  struct Verdict {
    std::uint64_t step = 0;
    std::uint64_t update = 0;  // How many earlier steps were not skipped.
    float dense_clip = 1;
    float table_clip = 1;
    bool skip = false;
    std::vector<float> group_clips;
    std::uint32_t plateaus = 0;
    std::optional<double> rate;  // In place of the schedule's.
  };

  // All that there is of some slots, in the host's memory.
  struct Contents {
    ParameterSlice state;
    std::vector<ParameterSlice> past;  // The latest first.
    std::vector<TableRows> waiting;    // By table, or none.
  };

  // It starts with no slots.
  explicit Shard(Setup setup);

  const Setup& setup() const { return setup_; }
  const tables::SlotSet& held() const { return held_; }
  std::size_t dense_planes() const { return dense_.planes(); }
  std::size_t row_floats(std::size_t table) const { return tables_[table].stride(); }
  const tables::EmbeddingTable& table(std::size_t number) const { return tables_[number]; }

  // These two take up slots that it lacks: as they are before the first step, or as pack() gave them.
  // `overwrite` may change each dense range's planes, in the host's memory. unpack() throws if the contents
  // do not fit.
  void seed(const tables::SlotSet& slots, const std::function<void(const DensePiece&)>& overwrite = {});
  void unpack(const tables::SlotSet& slots, Contents contents);
  // More rows with their state and ages, and more counted ids, for slots that it has just taken up. They are
  // in the host's memory. What the job does not keep is ignored.
  void add_rows(std::size_t table, const TableRows& rows);
  void add_waiting(std::size_t table, const TableRows& waiting) { tables_[table].insert_waiting(waiting); }
  Contents pack(const tables::SlotSet& slots) const;
  std::size_t bytes_of(std::size_t slot) const;
  // Call it after taking up slots and before what follows, even if none is to go.
  void keep_only(const tables::SlotSet& slots);
  // Forgets every row. A snapshot goes on with the old ones.
  void clear_tables();

  // Weights as they were `age` commits ago, which is at most the staleness. Without staleness the dense ones
  // are not a copy, and change at the next apply().
  Array<float> dense_weights(tables::DenseRange range, std::size_t age = 0);
  Array<float> rows(std::size_t table, const Array<std::uint64_t>& ids, std::size_t age = 0) const;
  Array<float> rows_on_host(std::size_t table, const Array<std::uint64_t>& ids, std::size_t age = 0) const;
  // Of these ids, those that have a row, with their weights in the host's memory.
  TableRows present_rows(std::size_t table, std::span<const std::uint64_t> ids) const;
  std::vector<std::uint64_t> ids_in(std::size_t table, const tables::SlotSet& slots) const;

  // The slices together are the gradient of all its slots.
  void apply(std::span<const ParameterSlice> gradient, const Verdict& verdict);

  // For a shard with no staleness, whose tables are on a GPU. Only measure() waits for it.
  Array<float> rows(std::size_t table, const tables::ResidentIds& ids) const {
    return tables_[table].read(ids);
  }
  GradientMeasures measure(const ResidentGradient& gradient, const Array<float>& losses) const;
  void apply(const ResidentGradient& gradient, const Verdict& verdict);

 private:
  friend class Snapshot;

  // What one commit overwrote: all the dense weights, and the rows that it touched or dropped.
  struct Past {
    DenseBlocks dense;
    std::vector<std::vector<TableRows>> tables;
  };

  Device& device() const { return setup_.kernels->device(); }
  Device& table_device() const { return table_kernels_->device(); }
  bool tables_lie_apart() const { return table_kernels_ != setup_.kernels; }
  tables::EmbeddingTable new_table(std::size_t table, const tables::TableOptions& bounds,
                                   bool index_on_host = false) const;
  // In the tables' memory.
  Array<float> stored_rows(std::size_t table, const Array<std::uint64_t>& ids, std::size_t age) const;
  void update(std::span<const ParameterSlice> gradient, std::span<const tables::ResidentIds> resident,
              const Verdict& verdict);
  void commit_table(std::size_t table, std::span<const ParameterSlice> gradient,
                    std::span<const tables::ResidentIds> resident, const kernel::UpdateStep& step,
                    Snapshot* snapshot);
  ParameterSlice pack_past(const Past& past, const tables::SlotSet& slots) const;
  void remember(std::span<const ParameterSlice> gradient);
  const DenseBlocks& published();
  void end_snapshot();

  Setup setup_;
  std::shared_ptr<Kernels> table_kernels_;  // Of the memory that rows lie in, past ones too.
  tables::SlotSet held_;
  DenseBlocks dense_;
  std::vector<tables::EmbeddingTable> tables_;
  std::deque<Past> past_;                 // The latest first.
  std::optional<DenseBlocks> published_;  // A copy of the present dense weights, for reads that outlast them.
  std::weak_ptr<Snapshot> snapshot_;
};

// Whether the slice has just these dense ranges in so many planes, and a row of widths[t] floats for each
// id, with as many counts and ages, or none.
bool has_shape(const ParameterSlice& slice, const std::vector<tables::DenseRange>& ranges, std::size_t planes,
               std::span<const std::size_t> widths);
std::vector<std::size_t> table_widths(const WeightLayout& layout);

}  // namespace lockstep
