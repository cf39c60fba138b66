#include "api/evaluation/unseen_ids.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "devices/thread_pool.h"

namespace lockstep::evaluation {

UnseenIds::UnseenIds(const StoredModel& model) {
  const Schema& schema = model.spec.schema;
  std::vector<std::string> names = schema.categories;
  std::ranges::transform(schema.bags, std::back_inserter(names), &BagColumn::name);
  if (schema.format == InputKind::kLibsvm) names = {"indices"};
  columns_ = std::vector<Tally>(names.size());
  for (std::size_t column = 0; column < names.size(); ++column) columns_[column].name = names[column];
  const WeightLayout& layout = model.graph->weights;
  for (std::size_t table = 0; table < model.tables.size(); ++table) {
    for (const std::uint32_t column :
         schema.format == InputKind::kLibsvm ? IdList{0} : layout.columns_of(table)) {
      if (column >= columns_.size()) continue;
      const std::size_t bag = column - schema.categories.size();
      if (bag >= schema.bags.size() || schema.bags[bag].items == ItemKind::kIds)
        columns_[column].tables.push_back(&model.tables[table]);
    }
  }
}

bool UnseenIds::Tally::has_row(std::uint64_t id) const {
  return std::ranges::any_of(tables,
                             [&](const model_file::StoredTable* table) { return table->contains(id); });
}

std::vector<UnseenIds::Count> UnseenIds::count(const Batch& batch,
                                               const model_file::IdFilter* missing) const {
  std::vector<Count> counts(columns_.size());
  const std::size_t plain = columns_.size() - batch.bags.size();
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    const Tally& tally = columns_[column];
    counts[column].column = tally.name;
    const Array<std::uint64_t>& ids = column < plain ? batch.ids : batch.bags[column - plain].ids;
    const auto [first, stride] =
        column < plain ? std::pair(column, plain) : std::pair<std::size_t, std::size_t>(0, 1);
    if (tally.tables.empty()) continue;
    std::uint64_t unseen = 0;
    for (std::size_t at = first; at < ids.size(); at += stride)
      unseen += (missing != nullptr && !missing->may_hold(ids[at])) || tally.has_row(ids[at]) ? 0 : 1;
    counts[column] = {tally.name, ids.size() / stride, unseen};
  }
  return counts;
}

void UnseenIds::add(const Batch& batch) {
  const std::vector<Count> counts = count(batch);
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    columns_[column].ids += counts[column].ids;
    columns_[column].unseen += counts[column].unseen;
  }
}

void UnseenIds::add(const Samples& samples) {
  constexpr std::size_t kRowsAtOnce = 1024;
  if (columns_.empty()) return;
  parallel_blocks(samples.size(), kRowsAtOnce,
                  [&](std::size_t begin, std::size_t end) { add(read_run(samples, begin, end - begin)); });
}

void UnseenIds::add_some(const Samples& samples) {
  constexpr std::uint64_t kSome = 256;
  std::vector<std::uint64_t> numbers(std::min(kSome, samples.size()));
  for (std::size_t at = 0; at < numbers.size(); ++at) numbers[at] = at * samples.size() / numbers.size();
  add(samples.read(numbers));
}

UnseenShares UnseenIds::shares() const {
  UnseenShares shares;
  for (const Tally& tally : columns_) {
    if (tally.ids > 0)
      shares.emplace_back(tally.name, static_cast<double>(tally.unseen) / static_cast<double>(tally.ids));
  }
  return shares;
}

data::checks::DropKnownIds UnseenIds::drop_known() const {
  return [this](std::vector<std::unordered_set<std::uint64_t>>& by_column) {
    for (std::size_t column = 0; column < by_column.size(); ++column)
      std::erase_if(by_column[column], [&](std::uint64_t id) { return columns_[column].has_row(id); });
  };
}

UnseenShares unseen_shares(const StoredModel& model, const Samples& samples) {
  UnseenIds unseen(model);
  unseen.add(samples);
  return unseen.shares();
}

UnseenShares mostly_unseen(UnseenShares shares) {
  std::erase_if(shares, [](const auto& column) { return column.second <= 0.5; });
  return shares;
}

std::string as_percentages(UnseenShares shares) {
  constexpr std::size_t kMostShown = 8;
  std::erase_if(shares, [](const auto& column) { return column.second == 0; });
  std::ranges::stable_sort(shares, std::greater(), &UnseenShares::value_type::second);
  std::string text;
  for (const auto& [name, share] : std::span(shares).first(std::min(shares.size(), kMostShown)))
    text += fmt::format("{}{} {:.3g}%", text.empty() ? "" : ", ", quoted_text(name), 100 * share);
  return shares.size() > kMostShown ? text + " and " + counted(shares.size() - kMostShown, "other column")
                                    : text;
}

}  // namespace lockstep::evaluation
