#include "data/rows/split.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/rows/rows.h"
#include "data/schema/labels.h"

namespace lockstep::data::rows {
namespace {

std::uint64_t parts_asked_for(const DataSpec& spec) {
  return 1 + (spec.holdout > 0 ? 1 : 0) + (spec.valid.fraction > 0 ? 1 : 0);
}

std::uint64_t share_of(double fraction, std::uint64_t rows) {
  return static_cast<std::uint64_t>(std::llround(fraction * static_cast<double>(rows)));
}

struct RankedRows {
  std::uint64_t rank;
  std::uint64_t rows;
};

// Takes the last groups, as many as come nearest to `wanted` rows: one at least, and all but `spared` at
// most.
RankedRows take_groups(std::vector<RankedRows>& groups, std::uint64_t wanted, std::size_t spared) {
  RankedRows taken{0, 0};
  do {
    taken = {groups.back().rank, taken.rows + groups.back().rows};
    groups.pop_back();
  } while (groups.size() > spared && 2 * taken.rows + groups.back().rows <= 2 * wanted);
  return taken;
}

// The latest rows, as near to `wanted` as ties allow, but never all. Each pass over the rows narrows the
// range that holds the cut, so memory does not grow with them.
RankedRows latest_rows(const Spill& rows, std::uint64_t wanted) {
  constexpr unsigned kBitsAtOnce = 16;
  RankedRows later{0, 0};  // The lowest rank in that range, and the rows above it.
  std::uint64_t tied = 0;
  for (unsigned shift = 64; shift > 0;) {
    shift -= kBitsAtOnce;
    std::vector<std::uint64_t> counts(std::size_t{1} << kBitsAtOnce);
    rows.visit(Partition(), [&](std::span<const RowBlock> blocks) {
      for (const RowBlock& block : blocks) {
        for (const std::int64_t time : block.times) {
          if (const std::uint64_t at = (time_rank(time) - later.rank) >> shift; at < counts.size())
            ++counts[at];
        }
      }
    });
    std::uint64_t at = counts.size() - 1;
    for (; at > 0 && later.rows + counts[at] < wanted; --at) later.rows += counts[at];
    later.rank += at << shift;
    tied = counts[at];
  }
  const bool takes_ties =
      later.rows + tied < rows.rows() && (later.rows == 0 || 2 * later.rows + tied <= 2 * wanted);
  return takes_ties ? RankedRows{later.rank, later.rows + tied} : RankedRows{later.rank + 1, later.rows};
}

// A fifth of a few rows, a tenth of more, and never many more than it takes to measure well.
std::uint64_t rows_for_each_in_slice(std::uint64_t rows) {
  constexpr std::uint64_t kEnough = 100'000;
  return std::max(std::clamp<std::uint64_t>(rows / 100, 5, 10), rows / kEnough);
}

// Picks one row at random from each run of `stride` rows of a class, so a slice has the classes' shares
// however the rows are sorted. A class's first row stays in training. In a split by groups, it picks whole
// groups, and in one by time, the rows from `first_time` on.
class SlicePicker {
 public:
  SlicePicker(const DataSpec& spec, const Schema& schema, std::uint64_t stride,
              std::optional<std::uint64_t> first_time)
      : key_(numeric::stream_key(spec.seed, "valid/slice")),
        stride_(stride),
        first_time_(first_time),
        coder_(schema.task()),
        task_(schema.task().kind),
        classes_(std::max<std::size_t>(schema.task().classes.size(), 1)) {}

  bool picks(const RowBlock& block, std::size_t row) {
    if (!block.weights.empty() && block.weights[row] == 0) return false;
    const schema::LabelKey label = block.labels[row * (block.labels.size() / block.size)];
    const auto number = task_ == TaskKind::kRegression || label == schema::kMissingLabel
                            ? 0
                            : static_cast<std::size_t>(coder_.code(label).value_or(0));
    const std::uint64_t place = classes_[number].rows++;
    const bool picked =
        first_time_ ? time_rank(block.times[row]) >= *first_time_
        : block.split_groups.empty()
            ? place > 0 && place % stride_ == scatter(scatter(key_ + number) + place / stride_) % stride_
            : scatter(key_ ^ block.split_groups[row]) % stride_ == 0;
    classes_[number].picked += picked ? 1 : 0;
    return picked;
  }

  // Whether training keeps every class, and a slice of this size can judge a binary task. A few lucky
  // positives would choose the length of a log that has enough rows for one pass to do.
  bool has_the_classes(std::uint64_t size) const {
    const std::uint64_t fewest = task_ == TaskKind::kBinary ? std::clamp<std::uint64_t>(size / 50, 1, 10) : 0;
    return std::ranges::all_of(classes_, [&](const Count& each) {
      return each.picked >= fewest && (each.picked == 0 || each.picked < each.rows);
    });
  }

 private:
  struct Count {
    std::uint64_t rows = 0;
    std::uint64_t picked = 0;
  };

  std::uint64_t key_;
  std::uint64_t stride_;
  std::optional<std::uint64_t> first_time_;
  schema::LabelCoder coder_;
  TaskKind task_;
  std::vector<Count> classes_;
};

}  // namespace

Partition::Partition(const DataSpec& spec, std::uint64_t rows) : Partition(rows) {
  if (!spec.is_split()) return;
  const std::uint64_t parts = parts_asked_for(spec);
  if (rows < parts) {
    const std::string key = spec.holdout > 0 ? "data.holdout" : "data.valid";
    throw bad_input(spec.origin_of(key),
                    spec.has_context() ? "there is too little data for a holdout"
                    : rows == 1        ? "one row is too few for a holdout"
                                       : "two rows are too few for a holdout and validation",
                    "remove " + key);
  }
  if (spec.holdout > 0)
    counts_[Part::kTest] = std::clamp<std::uint64_t>(share_of(spec.holdout, rows), 1, rows + 1 - parts);
  first_test_ = rows - counts_[Part::kTest];
  if (spec.valid.fraction > 0)
    counts_[Part::kValid] =
        std::clamp<std::uint64_t>(share_of(spec.valid.fraction, rows), 1, first_test_ - 1);
  counts_[Part::kTrain] = first_valid_ = first_test_ - counts_[Part::kValid];
  if (spec.split == Split::kRandom) order_.emplace(rows, numeric::stream_key(spec.seed, "holdout"), 0);
}

Partition Partition::by_time(const DataSpec& spec, const Spill& rows) {
  Partition partition(spec, rows.rows());
  partition.by_time_ = true;
  std::uint64_t taken = 0;
  const auto cut = [&](Part part, const char* key) {
    if (partition.counts_[part] == 0) return ~std::uint64_t{0};
    const RankedRows latest = latest_rows(rows, std::min(taken + partition.counts_[part], rows.rows()));
    if (latest.rows <= taken) {
      throw bad_input(spec.origin_of(key),
                      fmt::format("column {} has too few distinct times to set any aside for {}",
                                  quoted_text(spec.time.value_or("")), key),
                      "check data.time, or use another data.split");
    }
    partition.counts_[part] = latest.rows - std::exchange(taken, latest.rows);
    return latest.rank;
  };
  partition.first_test_ = cut(Part::kTest, "data.holdout");
  partition.first_valid_ = cut(Part::kValid, "data.valid");
  partition.counts_[Part::kTrain] = rows.rows() - taken;
  return partition;
}

Partition Partition::of(const DataSpec& spec, const Spill& rows) {
  if (spec.is_split() && spec.split == Split::kTime) return by_time(spec, rows);
  if (!spec.is_split() || spec.split != Split::kGroup) return {spec, rows.rows()};
  const std::uint64_t key = numeric::stream_key(spec.seed, "holdout/groups");
  std::vector<std::uint64_t> rows_by_rank(std::size_t{1} << kGroupRankBits);
  rows.visit(Partition(), [&](std::span<const RowBlock> blocks) {
    for (const RowBlock& block : blocks) {
      for (const std::uint64_t group : block.split_groups) ++rows_by_rank[group_rank(group, key)];
    }
  });
  std::vector<RankedRows> groups;
  for (std::uint64_t rank = 0; rank < rows_by_rank.size(); ++rank) {
    if (rows_by_rank[rank] > 0) groups.push_back({rank, rows_by_rank[rank]});
  }
  const std::uint64_t parts = parts_asked_for(spec);
  if (groups.size() < parts) {
    throw bad_input(spec.origin_of("data.split"),
                    fmt::format("column {} has {}, and the split needs {}", quoted_text(spec.split_column),
                                counted(groups.size(), "group"), parts),
                    "split by another column, or at random");
  }
  Partition partition(rows.rows());
  partition.group_key_ = key;
  const auto cut = [&](Part part, double fraction, std::size_t spared) {
    const RankedRows taken = take_groups(groups, share_of(fraction, rows.rows()), spared);
    partition.counts_[part] = taken.rows;
    partition.counts_[Part::kTrain] -= taken.rows;
    return taken.rank;
  };
  if (spec.holdout > 0) partition.first_test_ = cut(Part::kTest, spec.holdout, parts - 1);
  if (spec.valid.fraction > 0) partition.first_valid_ = cut(Part::kValid, spec.valid.fraction, 1);
  return partition;
}

void Partition::take_slice(const DataSpec& spec, const Schema& schema, const Spill& rows) {
  const std::uint64_t training = counts_[Part::kTrain];
  const std::optional<SliceWanted>& wanted = spec.valid.slice;
  if (!wanted || training < wanted->fewest_rows || training > wanted->most_rows) return;
  const std::uint64_t stride = rows_for_each_in_slice(training);
  SlicePicker picker(spec, schema, stride,
                     spec.split == Split::kTime
                         ? std::optional(latest_rows(rows, counts_[Part::kTest] + training / stride).rank)
                         : std::nullopt);
  std::vector<bool> slice;
  rows.visit(*this, [&](std::span<const RowBlock> blocks) {
    for (const RowBlock& block : blocks) {
      for (std::size_t row = 0; row < block.size; ++row)
        slice.push_back(block.parts[row] == Part::kTrain && picker.picks(block, row));
    }
  });
  const auto picked = static_cast<std::uint64_t>(std::ranges::count(slice, true));
  // A few large groups can make it any size.
  if (!picker.has_the_classes(picked) || 4 * picked * stride < training || picked * stride > 3 * training)
    return;
  slice_ = std::move(slice);
  counts_[Part::kValid] = picked;
  counts_[Part::kTrain] -= picked;
}

}  // namespace lockstep::data::rows
