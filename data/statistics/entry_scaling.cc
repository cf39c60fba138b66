#include "data/statistics/entry_scaling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/text.h"
#include "data/statistics/statistics.h"

namespace lockstep::data::statistics {
namespace {

constexpr std::size_t kMostScaledIndices = 4096;
constexpr float kMostRawValue = 4;
constexpr float kMostRawWeight = 16;  // A bag's weights are often ratings, which mean what they say.

struct IndexMoments {
  ColumnMoments plain;
  ColumnMoments logs;
};

std::optional<Scaling> entry_scaling_asked_for(const DataSpec& spec) {
  for (const auto& [pattern, scaling] : spec.scale) {
    if (pattern == "*") continue;
    throw bad_input(spec.origin_of("data.scale"),
                    fmt::format("data.scale names {}, but libsvm has no columns", quoted_text(pattern)),
                    R"(give one scaling for all entries, such as scale = "log")");
  }
  if (!spec.scale.empty()) return spec.scale.back().second;
  return spec.edition == kFirstEdition ? std::optional(Scaling::kNone) : std::nullopt;
}

// An index that some rows lack cannot be centred, since those rows would then read as its mean.
NumberColumn fit_index(const IndexMoments& index, std::uint64_t rows) {
  NumberColumn rule = fit_number(index.plain, index.logs, std::nullopt);
  if (index.plain.count() >= rows && rule.factor != 0) return rule;
  const ColumnMoments& moments = rule.scaling == Scaling::kLog ? index.logs : index.plain;
  rule.shift = 0;
  rule.factor = static_cast<float>(1 / std::sqrt(moments.variance() + moments.mean() * moments.mean()));
  return rule;
}

// It leaves flags and fractions as they are, and has no step or bend at 1.
float compressed(float value) {
  const double size = std::abs(value);
  return size <= 1 ? value : std::copysign(static_cast<float>(1 + signed_log_of(size - 1)), value);
}

}  // namespace

void EntryScaler::add_large(std::uint64_t id, float value) {
  largest_ = std::max(largest_, std::abs(value));
  if (large_ids_.size() <= kMostScaledIndices) large_ids_.insert(id);
}

void EntryScaler::fit(const rows::Spill& rows, const rows::Partition& partition, const DataSpec& spec,
                      Schema& schema) const {
  if (schema.format != InputKind::kLibsvm) {
    if (largest_ > kMostRawWeight && spec.edition > kFirstEdition) schema.entry_scaling = Scaling::kLog;
    return;
  }
  schema.entry_scaling =
      entry_scaling_asked_for(spec).value_or(largest_ > kMostRawValue ? Scaling::kStandard : Scaling::kNone);
  if (schema.entry_scaling != Scaling::kStandard || large_ids_.size() > kMostScaledIndices) return;
  std::unordered_map<std::uint64_t, IndexMoments> indices;
  for (const std::uint64_t id : large_ids_) indices.try_emplace(id);
  rows.visit(partition, [&](std::span<const rows::RowBlock> blocks) {
    for (const rows::RowBlock& block : blocks) {
      for_training_entries(block, [&](std::uint64_t id, float value) {
        const auto found = indices.find(id);
        if (found == indices.end() || value == 0) return;
        found->second.plain.add(value);
        found->second.logs.add(signed_log_of(value));
      });
    }
  });
  for (const std::uint64_t id : large_ids_)
    schema.scaled_indices.push_back({id, fit_index(indices.at(id), partition.count(rows::Part::kTrain))});
}

void scale_entries(const Schema& schema, std::span<const std::uint64_t> ids, std::span<float> values) {
  if (schema.entry_scaling == Scaling::kNone) return;
  for (std::size_t entry = 0; entry < ids.size(); ++entry) {
    const auto index = std::ranges::lower_bound(schema.scaled_indices, ids[entry], {}, &ScaledIndex::id);
    if (index == schema.scaled_indices.end() || index->id != ids[entry]) {
      values[entry] = compressed(values[entry]);
    } else if (const double value = values[entry]; value != 0) {
      scale_column(index->rule, &value, 1, 1, &values[entry], 1);
    }
  }
}

}  // namespace lockstep::data::statistics
