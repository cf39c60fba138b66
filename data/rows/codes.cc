#include "data/rows/codes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "data/rows/scan.h"
#include "devices/thread_pool.h"

namespace lockstep::data::rows {
namespace {

constexpr std::size_t kMostRowsLookedAt = 65'536;
constexpr std::size_t kMostCellsLookedAt = std::size_t{1} << 22U;

// The rows that have one value.
struct Level {
  double value = 0;
  double rows = 0;
  double high = 0;  // Those with a high label.

  double share() const { return high / rows; }
  double noise() const { return share() * (1 - share()) / (rows - 1); }  // The variance of share().
};

// Labels follow a quantity smoothly, so each value's share of high ones lies between its neighbours'. Codes
// have no order, so theirs jump about. (share - before) x (share - after), less the noise, is then on average
// the variance of the true shares, and for a smooth curve 0 or less.
bool jump_about(std::span<const Level> levels) {
  constexpr double kSure = 4;  // Standard errors.
  if (levels.size() < 5) return false;
  Level all;
  for (const Level& level : levels) all = {0, all.rows + level.rows, all.high + level.high};
  const double variance = all.share() * (1 - all.share());
  // One value that stands for "none" among amounts makes a jump too.
  if (variance == 0 || 2 * std::ranges::max(levels, {}, &Level::rows).rows > all.rows) return false;
  double evidence = 0;
  double jumps = 0;
  double spread = 0;
  for (std::size_t at = 1; at + 1 < levels.size(); ++at) {
    const Level& level = levels[at];
    const double jump =
        (level.share() - levels[at - 1].share()) * (level.share() - levels[at + 1].share()) - level.noise();
    const double own = 1 / level.rows;
    const double before = 1 / levels[at - 1].rows;
    const double after = 1 / levels[at + 1].rows;
    // By chance alone. Neighbours share a term, so it counts twice.
    const double error = variance * std::sqrt(2 * own * (own + before + after) + before * after);
    evidence += std::clamp(jump / error, -2 * kSure, 2 * kSure);
    const double weight = 1 / (own + before + after);
    jumps += weight * jump;
    spread += weight * ((level.share() - all.share()) * (level.share() - all.share()) - level.noise());
  }
  return evidence > kSure * std::sqrt(static_cast<double>(levels.size())) && 2 * jumps > spread;
}

// Whether each is above the median. Classes have some fixed order, which is all that this needs.
std::vector<bool> are_high(const std::vector<schema::LabelKey>& labels) {
  std::vector<std::pair<double, schema::LabelKey>> ranks;
  ranks.reserve(labels.size());
  for (const schema::LabelKey key : labels)
    ranks.emplace_back(std::isnan(std::bit_cast<double>(key)) ? 0 : std::bit_cast<double>(key), key);
  auto sorted = ranks;
  const auto middle = sorted.begin() + std::ssize(sorted) / 2;
  std::ranges::nth_element(sorted, middle);
  const bool is_greatest = *middle == *std::max_element(middle, sorted.end());
  std::vector<bool> high(labels.size());
  for (std::size_t row = 0; row < high.size(); ++row)
    high[row] = is_greatest ? ranks[row] == *middle : ranks[row] > *middle;
  return high;
}

// `values` has `stride` numbers for each row.
bool holds_codes(const schema::Column& column, const double* values, std::size_t stride,
                 const std::vector<bool>& high) {
  std::unordered_map<double, Level> by_value;
  double rows = 0;
  for (std::size_t row = 0; row < high.size(); ++row) {
    const double value = values[row * stride];
    if (std::isnan(value)) continue;
    if (value != std::trunc(value)) return false;
    ++rows;
    Level& level = by_value[value];
    level = {value, level.rows + 1, level.high + (high[row] ? 1 : 0)};
  }
  if (!by_value.empty() && schema::says_code(column.name)) return true;
  std::vector<Level> repeated;
  for (const auto& [value, level] : by_value) {
    if (level.rows > 1) repeated.push_back(level);
  }
  if (repeated.empty()) return false;
  std::ranges::sort(repeated, {}, &Level::value);
  // An amount that a few related rows share, such as a household's income, has labels that jump about too. So
  // the values must each have many rows, or else fill their range.
  const auto distinct = static_cast<double>(by_value.size());
  const bool are_dense = repeated.back().value - repeated.front().value < 2 * distinct;
  return rows >= (are_dense ? 3 : 10) * distinct && jump_about(repeated);
}

}  // namespace

// It looks at a fixed count of rows, so that how a file falls into chunks changes nothing.
bool mark_codes(ReadPlan& plan, std::span<const formats::FileLayout> files) {
  ReadPlan trial{plan.columns, plan.rule, {}, plan.skip_bad_rows};
  std::vector<schema::Column*> candidates;
  for (std::size_t index = 0; index < plan.columns.size(); ++index) {
    schema::Column& column = trial.columns[index];
    if (column.role == schema::ColumnRole::kLabel) continue;
    const bool may_be_numbers =
        column.role == schema::ColumnRole::kNumber || column.role == schema::ColumnRole::kIgnored;
    column.is_open = column.is_open && may_be_numbers && !column.is_id && !column.is_quantity;
    column.role = column.is_open ? schema::ColumnRole::kNumber : schema::ColumnRole::kIgnored;
    if (column.is_open) candidates.push_back(&plan.columns[index]);
  }
  if (candidates.empty()) return false;
  const std::size_t rows = std::min(kMostRowsLookedAt, kMostCellsLookedAt / plan.columns.size());
  std::vector<schema::LabelKey> labels;
  std::vector<double> numbers;
  for (const ParsedChunk& chunk : parse_first_rows(trial, files, rows)) {
    // The first task stands for all.
    for (std::size_t row = 0; row < chunk.rows.size; ++row)
      labels.push_back(chunk.rows.labels[row * chunk.survey.labels.size()]);
    numbers.insert(numbers.end(), chunk.rows.numbers.begin(), chunk.rows.numbers.end());
  }
  labels.resize(std::min(rows, labels.size()));
  if (labels.empty()) return false;
  const std::vector<bool> high = are_high(labels);
  parallel_for(candidates.size(), [&](std::size_t slot) {
    candidates[slot]->is_id = holds_codes(*candidates[slot], &numbers[slot], candidates.size(), high);
  });
  return std::ranges::any_of(candidates, &schema::Column::is_id);
}

}  // namespace lockstep::data::rows
