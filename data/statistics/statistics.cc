#include "data/statistics/statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <limits>
#include <map>

#include "base/hash.h"
#include "base/numeric/elementary.h"
#include "base/text.h"
#include "data/schema/distinct.h"
#include "data/schema/labels.h"
#include "data/statistics/entry_scaling.h"
#include "data/values/cells.h"
#include "devices/thread_pool.h"

namespace lockstep::data::statistics {
namespace {

constexpr double kLongTailKurtosis = 10;  // A normal distribution has 3, and an exponential one 9.
// So far from 0, a float rounds a label by a ten-thousandth of the deviation.
constexpr double kFarLabelDeviations = 1024;

// Their order is right either way, but not their hours and weekdays.
void refuse_days_as_seconds(const TimeColumn& time, const DataSpec& spec) {
  const auto lie_between = [&](std::int64_t least, std::int64_t most) {
    return time.earliest >= least * 1'000'000 && time.latest <= most * 1'000'000;
  };
  const bool are_serials = lie_between(25'569, 73'050);  // From 1970 to 2099.
  if (!are_serials && !lie_between(1970'01'01, 2099'12'31)) return;
  throw bad_input(
      spec.origin_of("data.time"),
      fmt::format("the times in column {} may be {}, and not seconds since 1970", quoted_text(time.name),
                  are_serials ? "a spreadsheet's day numbers" : "dates such as 20240131"),
      "write them as in 2024-01-31 09:30:00; or if they only order the rows, also name the column in "
      "data.ignore");
}

// Long tails are mostly counts, so the first whole numbers are looked up.
class SignedLog {
 public:
  static const SignedLog& get() {
    static const SignedLog kLog;
    return kLog;
  }

  double operator()(double value) const {
    const auto whole = static_cast<int>(std::bit_cast<std::uint64_t>(value + 0x1p52) % kTabled);
    return whole == value ? table_[whole] : compute(value);
  }

 private:
  static constexpr int kTabled = 4096;

  SignedLog() {
    for (int whole = 0; whole < kTabled; ++whole) table_[whole] = compute(whole);
  }
  static double compute(double value) { return std::copysign(numeric::log(1 + std::abs(value)), value); }

  std::array<double, kTabled> table_{};
};

// One column's training cells. Each tally takes its rows one by one, in order, so its sums depend neither on
// threads nor on where the blocks were cut.
class alignas(64) Tally {
 public:
  Tally(const schema::Column& column, std::size_t slot, const Schema& schema)
      : column_(column), slot_(slot), missing_id_(category_id(column.hashed_as(), "", schema.rule)) {
    if (column.role != schema::ColumnRole::kLabel) return;
    coder_.emplace(schema.tasks[slot]);
    class_counts_.resize(schema.tasks[slot].classes.size());
  }

  void add(const rows::RowBlock& block) {
    if (column_.role == schema::ColumnRole::kNumber) add_numbers(block);
    if (column_.role == schema::ColumnRole::kCategory) add_ids(block);
    if (column_.role == schema::ColumnRole::kBag) add_bags(block);
    if (column_.role == schema::ColumnRole::kWeight)
      each(block, block.weights, [this](float weight) { plain_.add(weight); });
    if (column_.role == schema::ColumnRole::kGroup)
      each(block, block.groups, [this](std::uint64_t id) { distinct_.add(id); });
    if (column_.role == schema::ColumnRole::kVector) add_vectors(block);
    if (column_.role == schema::ColumnRole::kTime)
      each(block, block.times, [this](std::int64_t time) { add_time(time); });
    if (coder_)
      each(block, block.labels, [this, &coder = *coder_](schema::LabelKey key) { add_label(coder, key); });
  }

  ColumnReport complete(const DataSpec& spec, Schema& schema) const {
    if (column_.indices > 0) schema.indices[values::name_key(column_.name)] = column_.indices;
    if (column_.role == schema::ColumnRole::kIgnored)
      return {column_.name, "ignored", column_.left_out_because};
    if (column_.role == schema::ColumnRole::kCategory) {
      schema.categories.push_back(column_.name);
      return {column_.name, "category", "", distinct_.count(), missing_};
    }
    if (column_.role == schema::ColumnRole::kBag) {
      schema.bags.push_back(
          {column_.name, column_.divider, column_.weight_divider, column_.sequence, column_.items});
      schema.longest = std::max(schema.longest, column_.length);
      return {column_.name, column_.sequence.empty() ? "bag" : "sequence",
              fmt::format("{:.3g} {} a row{}", plain_.mean(),
                          std::array{"items", "numbers", "times"}[static_cast<std::size_t>(column_.items)],
                          column_.sequence.empty() || column_.sequence == column_.name
                              ? ""
                              : ", beside " + quoted_text(column_.sequence)),
              distinct_.count(), missing_};
    }
    if (column_.role == schema::ColumnRole::kWeight)
      return {column_.name, "weight", fmt::format("mean {:.4g}", plain_.mean())};
    if (column_.role == schema::ColumnRole::kGroup) return {column_.name, "group", "", distinct_.count()};
    if (column_.role == schema::ColumnRole::kSplit || column_.role == schema::ColumnRole::kOrder) return {};
    if (column_.role == schema::ColumnRole::kVector) {
      schema.vectors.push_back({column_.name, column_.length, vector_factor()});
      return {column_.name, "vector", counted(column_.length, "element"), 0, missing_};
    }
    if (column_.role == schema::ColumnRole::kTime) {
      schema.time = {column_.name, std::min(earliest_, latest_), latest_};
      refuse_days_as_seconds(*schema.time, spec);
      return {column_.name, "time", "hour, weekday and age", 0, missing_};
    }
    if (column_.role == schema::ColumnRole::kNumber) {
      NumberColumn& number = schema.numbers.emplace_back(fit_number(plain_, logs_, column_.scaling));
      number.name = column_.name;
      number.flags_missing = missing_ > 0;
      constexpr std::array kScalings{"as it is", "standard", "log"};
      const char* detail =
          number.factor == 0 ? "constant" : kScalings[static_cast<std::size_t>(number.scaling)];
      return {column_.name, "number", detail, 0, missing_};
    }
    return complete_label(spec, schema.tasks[slot_]);
  }

  ColumnReport complete_label(const DataSpec& spec, LearningTask& task) const {
    for (std::size_t number = 0; number < class_counts_.size(); ++number) {
      task.classes[number].count = class_counts_[number];
    }
    const ColumnReport report{column_.name, "label", "", class_counts_.size(), missing_};
    if (!spec.program_columns.empty()) return report;
    task.is_centred = spec.edition > kFirstEdition &&
                      std::abs(unrounded_.mean()) > kFarLabelDeviations * std::sqrt(unrounded_.variance());
    const ColumnMoments& labels = task.is_centred ? unrounded_ : plain_;
    task.mean = labels.mean();
    task.deviation = labels.variance() > 0 ? std::sqrt(labels.variance()) : 1;
    return report;
  }

  std::uint64_t distinct_ids() const {
    if (column_.role == schema::ColumnRole::kBag) return distinct_.count();
    return column_.role == schema::ColumnRole::kCategory ? distinct_.count() + (missing_ > 0 ? 1 : 0) : 0;
  }
  bool is_weightless() const { return column_.role == schema::ColumnRole::kWeight && plain_.mean() == 0; }

 private:
  template <class T, class Action>
  void each(const rows::RowBlock& block, const std::vector<T>& cells, const Action& action) const {
    const std::size_t width = cells.size() / block.size;
    for (std::size_t row = 0; row < block.size; ++row) {
      if (block.parts[row] == rows::Part::kTrain) action(cells[row * width + slot_]);
    }
  }

  void add_bags(const rows::RowBlock& block) {
    const std::size_t width = block.ends.size() / block.size;
    for (std::size_t row = 0; row < block.size; ++row) {
      if (block.parts[row] != rows::Part::kTrain) continue;
      const std::size_t list = row * width + slot_;
      const std::uint32_t first = list == 0 ? 0 : block.ends[list - 1];
      for (std::uint32_t item = first; item < block.ends[list]; ++item) distinct_.add(block.items[item]);
      plain_.add(block.ends[list] - first);
      missing_ += block.ends[list] == first ? 1 : 0;
    }
  }

  // Passes on the training cells that are `wanted`, a few at a time. Picking them takes no branch.
  template <class T, class Wanted, class Take>
  void pick(const rows::RowBlock& block, const std::vector<T>& cells, const Wanted& wanted,
            const Take& take) const {
    const std::size_t width = cells.size() / block.size;
    const T* const column = cells.data() + slot_;
    const rows::Part* const parts = block.parts.data();
    constexpr std::size_t kRowsAhead = 48;
    std::array<T, 256> picked{};
    for (std::size_t first = 0; first < block.size; first += picked.size()) {
      std::size_t count = 0;
      for (std::size_t row = first, end = std::min(first + picked.size(), block.size); row < end; ++row) {
        // Another core may have loaded the block, and the hardware does not foresee so long a stride.
        __builtin_prefetch(&column[std::min(row + kRowsAhead, block.size - 1) * width]);
        picked[count] = column[row * width];
        count += wanted(column[row * width], static_cast<std::size_t>(parts[row] == rows::Part::kTrain));
      }
      take(std::span(picked).first(count));
    }
  }

  void add_numbers(const rows::RowBlock& block) {
    const SignedLog& signed_log = SignedLog::get();
    const bool may_be_log = column_.scaling.value_or(Scaling::kLog) == Scaling::kLog;
    std::uint64_t missing = 0;
    const auto wanted = [&](double value, std::size_t trains) {
      const auto is_missing = static_cast<std::size_t>(std::isnan(value));
      missing += trains & is_missing;
      return trains & ~is_missing;
    };
    pick(block, block.numbers, wanted, [&](std::span<double> values) {
      plain_.add(values);
      if (!may_be_log) return;
      for (double& value : values) value = signed_log(value);
      logs_.add(values);
    });
    missing_ += missing;
  }

  void add_ids(const rows::RowBlock& block) {
    std::uint64_t missing = 0;
    const auto wanted = [&, limit = distinct_.limit(), missing_id = missing_id_](std::uint64_t id,
                                                                                 std::size_t trains) {
      const auto is_missing = static_cast<std::size_t>(id == missing_id);
      missing += trains & is_missing;
      return trains & ~is_missing & static_cast<std::size_t>(id <= limit);
    };
    pick(block, block.ids, wanted, [&](std::span<std::uint64_t> ids) {
      for (const std::uint64_t id : ids) distinct_.add(id);
    });
    missing_ += missing;
  }

  void add_vectors(const rows::RowBlock& block) {
    const std::size_t width = block.vectors.size() / block.size;
    for (std::size_t row = 0; row < block.size; ++row) {
      if (block.parts[row] != rows::Part::kTrain) continue;
      double squares = 0;
      for (const double element : std::span(block.vectors).subspan(row * width + slot_, column_.length))
        squares += element * element;
      squares > 0 ? plain_.add(std::sqrt(squares)) : void(++missing_);
    }
  }

  // A long vector weighs as much as 16 scaled numbers, so that it does not drown the other features.
  float vector_factor() const {
    const double wanted = std::sqrt(static_cast<double>(std::min<std::size_t>(column_.length, 16)));
    const double factor =
        column_.scaling == Scaling::kNone || plain_.mean() == 0 ? 1 : wanted / plain_.mean();
    return static_cast<float>(std::min<double>(factor, std::numeric_limits<float>::max()));
  }

  void add_time(std::int64_t time) {
    missing_ += time == rows::kNoTime ? 1 : 0;
    if (time != rows::kNoTime)
      std::tie(earliest_, latest_) = std::pair(std::min(earliest_, time), std::max(latest_, time));
  }

  void add_label(const schema::LabelCoder& coder, schema::LabelKey key) {
    if (key == schema::kMissingLabel) return void(++missing_);
    const float label = coder.code(key).value_or(0);
    if (class_counts_.empty()) {
      plain_.add(label);
      unrounded_.add(std::bit_cast<double>(key));
    } else {
      ++class_counts_[static_cast<std::size_t>(label)];
    }
  }

  const schema::Column& column_;
  std::size_t slot_;  // Among the columns of its role, or for a vector, among their elements.
  std::uint64_t missing_id_;
  std::optional<schema::LabelCoder> coder_;
  std::uint64_t missing_ = 0;
  std::int64_t earliest_ = INT64_MAX;
  std::int64_t latest_ = INT64_MIN;
  ColumnMoments plain_;
  ColumnMoments logs_;
  ColumnMoments unrounded_;  // Of labels, which samples hold as floats.
  schema::DistinctCounter distinct_;
  std::vector<std::uint64_t> class_counts_;
};

}  // namespace

double signed_log_of(double value) { return SignedLog::get()(value); }

NumberColumn fit_number(const ColumnMoments& plain, const ColumnMoments& logs,
                        std::optional<Scaling> scaling) {
  const bool long_tail = plain.kurtosis() > kLongTailKurtosis && 2 * logs.kurtosis() < plain.kurtosis();
  NumberColumn number{.scaling = scaling.value_or(long_tail ? Scaling::kLog : Scaling::kStandard)};
  if (number.scaling == Scaling::kNone) return number;
  const ColumnMoments& moments = number.scaling == Scaling::kLog ? logs : plain;
  number.shift = static_cast<float>(moments.mean());
  // The spread is taken about the rounded shift. A constant column teaches nothing, so it stays 0.
  const double rounding = moments.mean() - number.shift;
  const double spread = std::sqrt(moments.variance() + rounding * rounding);
  const bool varies = moments.variance() > 0 && spread >= std::numeric_limits<float>::min();
  number.factor = varies ? static_cast<float>(1 / spread) : 0;
  return number;
}

void wake_constant_columns(Schema& schema, const Schema& now) {
  constexpr float kNearDeviations = 3;
  for (std::size_t index = 0; index < schema.numbers.size(); ++index) {
    NumberColumn& number = schema.numbers[index];
    const NumberColumn& fitted = now.numbers[index];
    if (number.factor != 0 || fitted.factor == 0) continue;
    number.factor = fitted.factor;
    // While the old value still gives 0, rows that have it keep their scores.
    if (std::abs(fitted.shift - number.shift) * fitted.factor > kNearDeviations) number.shift = fitted.shift;
  }
}

void scale_column(const NumberColumn& column, const double* values, std::size_t stride, std::size_t rows,
                  float* to, std::size_t to_stride) {
  constexpr double kMostDeviations = 10;
  const SignedLog& signed_log = SignedLog::get();
  const Scaling scaling = column.scaling;
  const double shift = column.shift;
  const double factor = column.factor;
  for (std::size_t row = 0; row < rows; ++row) {
    // A missing value gives 0 through a mask, as a branch would be guessed wrong.
    const std::uint64_t mask = static_cast<std::uint64_t>(std::isnan(values[row * stride])) - 1;
    auto value = std::bit_cast<double>(std::bit_cast<std::uint64_t>(values[row * stride]) & mask);
    if (scaling == Scaling::kLog) value = signed_log(value);
    if (scaling != Scaling::kNone)
      value = std::clamp((value - shift) * factor, -kMostDeviations, kMostDeviations);
    to[row * to_stride] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) &
                                               static_cast<std::uint32_t>(mask));
  }
}

void time_features(const TimeColumn& column, std::int64_t time, float* to) {
  std::fill_n(to, TimeColumn::kFeatures, 0.0F);
  if (time == rows::kNoTime) return;
  using namespace std::chrono;
  const sys_time<microseconds> moment{microseconds(time)};
  const sys_days day = floor<days>(moment);
  to[floor<hours>(moment - day).count()] = 1;
  to[24 + weekday(day).iso_encoding() - 1] = 1;
  const auto before_latest = [&](std::int64_t each) {
    return static_cast<double>(column.latest) - static_cast<double>(each);
  };
  if (column.earliest < column.latest)
    to[24 + 7] =
        static_cast<float>(std::clamp(before_latest(time) / before_latest(column.earliest), 0.0, 1.0));
}

Statistics fit_schema(const rows::Spill& rows, const rows::Partition& partition,
                      std::span<const schema::Column> columns, const DataSpec& spec, Schema& schema) {
  std::vector<Tally> tallies;
  std::map<schema::ColumnRole, std::size_t> slots;
  for (const schema::Column& column : columns) {
    tallies.emplace_back(column, slots[column.role], schema);
    slots[column.role] += column.role == schema::ColumnRole::kVector ? column.length : 1;
  }
  schema::DistinctCounter indices;
  EntryScaler entries;
  rows.visit(partition, [&](std::span<const rows::RowBlock> blocks) {
    // Neighbours share the lines of the cache.
    const std::size_t together = std::clamp<std::size_t>(tallies.size() / blocks.size(), 1, 8);
    parallel_blocks(tallies.size(), together, [&](std::size_t first, std::size_t end) {
      for (const rows::RowBlock& block : blocks) {
        for (std::size_t index = first; index < end; ++index) tallies[index].add(block);
      }
    });
    for (const rows::RowBlock& block : blocks) {
      for_training_entries(block, [&](std::uint64_t id, float value) {
        if (schema.format == InputKind::kLibsvm) indices.add(scatter(id));
        entries.add(id, value);
      });
    }
  });
  entries.fit(rows, partition, spec, schema);
  Statistics statistics{std::vector<ColumnReport>(columns.size()), indices.count()};
  for (std::size_t index = 0; index < columns.size(); ++index) {
    statistics.columns[columns[index].shown_at] = tallies[index].complete(spec, schema);
    statistics.distinct_ids += tallies[index].distinct_ids();
    statistics.is_weightless = statistics.is_weightless || tallies[index].is_weightless();
  }
  std::erase_if(statistics.columns, [](const ColumnReport& column) { return column.role.empty(); });
  return statistics;
}

}  // namespace lockstep::data::statistics
