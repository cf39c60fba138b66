#include "worker/scoring/batch_feed.h"

#include <algorithm>
#include <cmath>

#include "job/batch_ids.h"

namespace lockstep {
namespace {

// A regression learns standardised labels, so that one rate suits any unit.
float target_of(const LearningTask& task, float label) {
  return task.kind == TaskKind::kRegression
             ? static_cast<float>((label - (task.mean - task.origin())) / task.deviation)
             : label;
}

Array<float> padded(const Array<float>& values, std::size_t size) {
  if (values.size() == size) return values;
  auto longer = Array<float>::filled(size, 0);
  std::ranges::copy(values, longer.begin());
  return longer;
}

}  // namespace

BatchFeed::BatchFeed(const LaneBatch& lanes, const Schema& schema, const ModelGraph& graph, Device& device)
    : device_(&device) {
  const Batch& batch = lanes.batch;
  const std::size_t places = lanes.lanes * lanes.lane_rows;
  const std::size_t width = schema.number_features();
  feed_ = {
      .samples = batch.size,
      .numbers = {on_device(padded(batch.numbers, places * width)), places, width, width},
      .entries = batch.values.size(),
      .entry_offsets = on_device(batch.offsets.empty() ? Array<std::uint32_t>::filled(1, 0) : batch.offsets),
      .entry_values = on_device(batch.values),
      .sample_weights = on_device(batch.weights)};
  add_labels(batch, schema);

  const WeightLayout& layout = graph.weights;
  std::vector<std::vector<BagFeed>> by_source(layout.sources.size());
  for (std::size_t source = 0; source < by_source.size(); ++source) {
    for (const IdList& list : layout.sources[source])
      by_source[source].push_back(cells_of(lanes, schema.categories.size(), list));
  }
  for (const TableSpec& table : layout.tables) feed_.bags.push_back(by_source[table.source]);
  for (std::size_t lane = 0; graph.runs_lane_by_lane && lane < lanes.lanes; ++lane)
    feed_.lanes.push_back(lane_of(lanes, lane, schema, layout));
}

void BatchFeed::add_labels(const Batch& batch, const Schema& schema) {
  const std::size_t tasks = schema.tasks.size();
  if (tasks == 1 && schema.task().kind != TaskKind::kRegression) {
    feed_.labels = on_device(batch.labels);
    return;
  }
  const std::size_t samples = batch.labels.size() / tasks;
  const auto targets = Array<float>::allocate(batch.labels.size());
  const auto weights = Array<float>::allocate(tasks > 1 ? targets.size() : 0);
  for (std::size_t at = 0; at < targets.size(); ++at) {
    const LearningTask& task = schema.tasks[at / samples];
    const float label = batch.labels[at % samples * tasks + at / samples];
    targets[at] = std::isnan(label) ? 0 : target_of(task, label);
    if (weights.empty()) continue;
    weights[at] = std::isnan(label) ? 0
                                    : static_cast<float>(task.weight) *
                                          (batch.weights.empty() ? 1 : batch.weights[at % samples]);
  }
  feed_.labels = on_device(targets);
  feed_.task_weights = on_device(weights);
}

BagFeed BatchFeed::cells_of(const LaneBatch& lanes, std::size_t plain, const IdList& list) {
  const Batch& batch = lanes.batch;
  if (std::ranges::none_of(list,
                           [&](std::uint32_t column) { return bags_in(batch, plain, column) != nullptr; }))
    return {.offsets = feed_.entry_offsets};
  const auto offsets = Array<std::uint32_t>::filled(batch.size * list.size() + 1, 0);
  const auto weights = Array<float>::filled(ids_before(lanes, list, lanes.lanes), 1);
  std::size_t cell = 0;
  for (std::size_t sample = 0; sample < batch.size; ++sample) {
    for (const std::uint32_t column : list) {
      std::uint32_t items = 1;
      if (const Bags* bags = bags_in(batch, plain, column)) {
        items = bags->offsets[sample + 1] - bags->offsets[sample];
        std::copy_n(bags->weights.data() + bags->offsets[sample], items, weights.data() + offsets[cell]);
      }
      offsets[cell + 1] = offsets[cell] + items;
      ++cell;
    }
  }
  return {weights.size(), on_device(offsets), on_device(weights)};
}

SequenceFeed BatchFeed::sequence_of(const LaneBatch& lanes, std::size_t lane, const Bags& bags,
                                    std::size_t longest) {
  const std::size_t first = lanes.samples_before(lane);
  const std::size_t end = lanes.samples_before(lane + 1);
  const std::size_t count = bags.offsets[end] - bags.offsets[first];
  // One upload: the offsets, the first and last of them, and each position's row.
  const auto words = Array<std::uint32_t>::allocate(lanes.lane_rows + 3 + count);
  const std::span starts = words.span().first(lanes.lane_rows + 1);
  const std::span rows = words.span().last(count);
  const auto indices = Array<float>::allocate(count);
  for (std::size_t row = 0; row < starts.size(); ++row)
    starts[row] = bags.offsets[std::min(first + row, end)] - bags.offsets[first];
  words[starts.size()] = 0;
  words[starts.size() + 1] = starts.back();
  for (std::uint32_t row = 0; row < lanes.lane_rows; ++row) {
    require(starts[row + 1] - starts[row] <= longest, "a sequence fits the model");
    for (std::size_t position = starts[row]; position < starts[row + 1]; ++position) {
      rows[position] = row;
      indices[position] = static_cast<float>(position - starts[row]);
    }
  }
  held_.push_back(words.bytes());
  const std::uint32_t* copy = on_device(words);
  return {bags.offsets[first],
          (lanes.first_place + lane * lanes.lane_rows) * longest,
          starts,
          copy,
          copy + starts.size(),
          copy + starts.size() + 2,
          on_device(indices)};
}

LaneFeed BatchFeed::lane_of(const LaneBatch& lanes, std::size_t lane, const Schema& schema,
                            const WeightLayout& layout) {
  LaneFeed feed;
  for (const std::size_t bag : schema.sequences())
    feed.sequences.push_back(sequence_of(lanes, lane, lanes.batch.bags[bag], schema.longest));
  if (!lanes.candidates.empty()) {
    const Candidates& own = lanes.candidates[lane];
    feed.candidates = {ids_before(lanes, IdList{kCandidates}, lane), own.ids.size(),
                       own.corrections.empty() ? nullptr : on_device(own.corrections)};
  }
  for (const TableSpec& table : layout.tables) {
    const IdSource& source = layout.sources[table.source];
    std::vector<std::size_t>& skipped = feed.ids_skipped.emplace_back();
    std::size_t first = ids_before(lanes, source, lane);
    for (const IdList& list : source) {
      skipped.push_back(first - ids_before(lanes, list, lane));
      first = skipped.back() + ids_before(lanes, list, lane + 1);
    }
  }
  return feed;
}

}  // namespace lockstep
