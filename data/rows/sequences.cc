#include "data/rows/sequences.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/hash.h"
#include "base/numeric/elementary.h"
#include "base/text.h"
#include "data/values/cells.h"

namespace lockstep::data::rows {
namespace {

std::uint64_t id_of_bucket(double value, double buckets_per_log, std::uint64_t seed) {
  if (std::isnan(value)) return hash64("", seed);
  const double bucket = std::copysign(std::floor(numeric::log1p(std::abs(value)) * buckets_per_log), value);
  return hash64(std::to_string(static_cast<int>(bucket)), seed);
}

void turn_into_ages(std::span<std::uint64_t> times, std::span<const float> values,
                    std::optional<std::int64_t> now, std::uint64_t seed) {
  const auto time_at = [&](std::size_t i) {
    return std::isnan(values[i]) ? NAN : static_cast<double>(static_cast<std::int64_t>(times[i]));
  };
  double latest = -std::numeric_limits<double>::infinity();
  for (std::size_t i = 0; i < times.size(); ++i) latest = std::fmax(latest, time_at(i));
  if (now) latest = static_cast<double>(*now);
  for (std::size_t i = 0; i < times.size(); ++i) times[i] = id_of_time_span(latest - time_at(i), seed);
}

}  // namespace

std::uint64_t id_of_number(double number, std::uint64_t seed) { return id_of_bucket(number, 12, seed); }

std::uint64_t id_of_time_span(double microseconds, std::uint64_t seed) {
  return id_of_bucket(microseconds / 1e6, std::numbers::log2e, seed);
}

std::optional<std::string> line_up(std::span<const schema::Column* const> bags, RuleVersion rule,
                                   std::optional<std::int64_t> now, RowBlock& rows) {
  const std::span ends = std::span(rows.ends).last(bags.size());
  const std::size_t first = rows.ends.size() > bags.size() ? ends.data()[-1] : 0;
  const auto begin_of = [&](std::size_t bag) { return bag == 0 ? first : ends[bag - 1]; };
  const auto length_of = [&](std::size_t bag) { return ends[bag] - begin_of(bag); };
  const auto ends_missing = [&](std::size_t bag) {
    return length_of(bag) > 0 && std::isnan(rows.values[ends[bag] - 1]);
  };
  const auto least_of = [&](std::size_t bag) { return length_of(bag) - (ends_missing(bag) ? 1 : 0); };

  std::vector<bool> stays(ends.back() - first, true);
  for (std::size_t bag = 0; bag < bags.size(); ++bag) {
    const schema::Column& column = *bags[bag];
    if (column.sequence.empty()) continue;
    const auto root = static_cast<std::size_t>(
        std::ranges::find(bags, column.sequence, &schema::Column::name) - bags.begin());
    const std::size_t length = length_of(bag);
    if (length < least_of(root) || length_of(root) < least_of(bag)) {
      return fmt::format("column {} has {}, but {}, which it lines up with, has {}", quoted_text(column.name),
                         counted(least_of(bag), "item"), quoted_text(column.sequence),
                         with_commas(least_of(root)));
    }
    for (std::size_t i = length, kept = 0; i-- > 0;)
      stays[begin_of(bag) + i - first] =
          i < length_of(root) && !std::isnan(rows.values[begin_of(root) + i]) && ++kept <= column.length;
    if (column.items == ItemKind::kTimes) {
      turn_into_ages(std::span(rows.items).subspan(begin_of(bag), length),
                     std::span(rows.values).subspan(begin_of(bag), length), now,
                     values::column_seed(column.hashed_as(), rule));
    }
  }

  std::size_t to = first;
  for (std::size_t bag = 0, from = first; bag < bags.size(); ends[bag++] = static_cast<std::uint32_t>(to)) {
    for (; from < ends[bag]; ++from) {
      if (!stays[from - first]) continue;
      rows.items[to] = rows.items[from];
      rows.values[to++] = bags[bag]->sequence.empty() ? rows.values[from] : 1;
    }
  }
  rows.items.resize(to);
  rows.values.resize(to);
  return std::nullopt;
}

}  // namespace lockstep::data::rows
