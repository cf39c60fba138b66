#include "worker/trainer/batch_feed.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

// A regression learns standardised labels, so that one rate suits any unit.
Array<float> targets_of(const Batch& batch, const Schema& schema) {
  if (schema.task != TaskKind::kRegression) return batch.labels;
  auto targets = Array<float>::allocate(batch.labels.size());
  const double mean = schema.label_mean - schema.label_origin();
  std::ranges::transform(batch.labels, targets.begin(), [&](float label) {
    return static_cast<float>((label - mean) / schema.label_deviation);
  });
  return targets;
}

Array<float> padded(const Array<float>& values, std::size_t size) {
  if (values.size() == size) return values;
  auto longer = Array<float>::filled(size, 0);
  std::ranges::copy(values, longer.begin());
  return longer;
}

}  // namespace

BatchFeed::Cells BatchFeed::cells_of(const Batch& batch, std::size_t plain, const IdSource& source,
                                     Device& device) {
  if (std::ranges::none_of(source,
                           [&](std::uint32_t column) { return bags_in(batch, plain, column) != nullptr; }))
    return {};
  const auto offsets = Array<std::uint32_t>::filled(batch.size * source.size() + 1, 0);
  const auto weights = Array<float>::filled(ids_before(batch, source, batch.size), 1);
  std::size_t cell = 0;
  for (std::size_t sample = 0; sample < batch.size; ++sample) {
    for (const std::uint32_t column : source) {
      std::uint32_t items = 1;
      if (const Bags* bags = bags_in(batch, plain, column)) {
        items = bags->offsets[sample + 1] - bags->offsets[sample];
        std::copy_n(bags->weights.data() + bags->offsets[sample], items, weights.data() + offsets[cell]);
      }
      offsets[cell + 1] = offsets[cell] + items;
      ++cell;
    }
  }
  return {device.upload(offsets), device.upload(weights)};
}

BatchFeed::BatchFeed(const Batch& batch, const Schema& schema, const WeightLayout& layout, std::size_t places,
                     Device& device)
    : numbers_(device.upload(padded(batch.numbers, places * schema.number_features()))),
      labels_(device.upload(targets_of(batch, schema))),
      offsets_(device.upload(batch.offsets.empty() ? Array<std::uint32_t>::filled(1, 0) : batch.offsets)),
      values_(device.upload(batch.values)),
      sample_weights_(device.upload(batch.weights)),
      feed_{.samples = batch.size,
            .numbers = packed_matrix(numbers_.data(), places, schema.number_features()),
            .entries = values_.size(),
            .entry_offsets = offsets_.data(),
            .entry_values = values_.data(),
            .labels = labels_.data(),
            .sample_weights = sample_weights_.data()} {
  for (const IdSource& source : layout.sources)
    cells_.push_back(cells_of(batch, schema.categories.size(), source, device));
  for (const TableSpec& table : layout.tables) {
    const Cells& cells = cells_[table.source];
    feed_.bags.push_back({cells.weights.size(), (cells.offsets.empty() ? offsets_ : cells.offsets).data(),
                          cells.weights.data()});
  }
}

}  // namespace lockstep
