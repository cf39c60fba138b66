#include "data/values/times.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>

#include "base/text.h"
#include "data/values/cells.h"
#include "data/values/spelling.h"

namespace lockstep::data::values {
namespace {

constexpr std::int64_t kDaySeconds = 86'400;
constexpr int kMicroDigits = 6;

std::int64_t ten_to(int power) {
  std::int64_t value = 1;
  while (power-- > 0) value *= 10;
  return value;
}

// The remainder is never negative.
std::pair<std::int64_t, std::int64_t> divided(std::int64_t count, std::int64_t by) {
  return count % by < 0 ? std::pair(count / by - 1, count % by + by) : std::pair(count / by, count % by);
}

// Each method takes what it returns off the front of the text.
class TimeText {
 public:
  explicit TimeText(std::string_view text) : rest_(text) {}

  bool is_done() const { return rest_.empty(); }
  bool take(std::string_view word) {
    const bool is_there = rest_.starts_with(word);
    if (is_there) rest_.remove_prefix(word.size());
    return is_there;
  }

  // In seconds since 1970.
  std::optional<std::int64_t> date() {
    int year = number(4, 4);
    int month = 0;
    int day = 0;
    if (year >= 0) {
      const std::string_view mark = rest_.substr(0, 1);
      if (!take("-") && !take("/") && !take(".")) return std::nullopt;
      month = number(1, 2);
      day = take(mark) ? number(1, 2) : -1;
    } else if (count_digits(rest_) > 0) {
      day = number(1, 2);
      const std::string_view mark = rest_.substr(0, 1);
      month = take(".") ? number(1, 2) : take("-") || take(" ") ? month_name() : -1;
      year = take(mark) ? number(4, 4) : -1;
    } else {
      month = month_name();
      day = take(" ") ? number(1, 2) : -1;
      year = take(", ") || take(" ") ? number(4, 4) : -1;
    }
    if (std::min({year, month, day}) < 0) return std::nullopt;
    const auto civil = std::chrono::year(year) / month / day;
    if (!civil.ok()) return std::nullopt;
    return std::chrono::sys_days(civil).time_since_epoch().count() * kDaySeconds;
  }

  // In microseconds since midnight.
  std::optional<std::int64_t> clock(std::size_t fewest_hour_digits) {
    int hour = number(fewest_hour_digits, 2);
    const int minute = take(":") ? number(2, 2) : -1;
    const bool has_seconds = take(":");
    const int second = has_seconds ? number(2, 2) : 0;
    std::int64_t micros = 0;
    if (has_seconds && take(".")) {
      int place = kMicroDigits;
      for (const char digit : take_digits(rest_)) micros += place-- > 0 ? (digit - '0') * ten_to(place) : 0;
    }
    if (const bool is_late = take(" PM"); is_late || take(" AM"))
      hour = hour < 1 || hour > 12 ? -1 : hour % 12 + (is_late ? 12 : 0);
    if (std::min({hour, minute, second}) < 0 || hour > 23 || std::max(minute, second) > 59)
      return std::nullopt;
    return ((hour * 60 + minute) * 60 + second) * ten_to(kMicroDigits) + micros;
  }

  // As in pandas's "-1 days +23:00:00" and Python's "1 day, 1:00:00". In microseconds.
  std::optional<std::int64_t> duration() {
    const int sign = take("-") ? -1 : 1;
    const int days = number(1, 7);
    if (days < 0 || (!take(" days") && !take(" day"))) return std::nullopt;
    const std::optional<std::int64_t> rest = take(" +") || take(", ") || take(" ") ? clock(1) : std::nullopt;
    if (!rest || !is_done()) return std::nullopt;
    return sign * days * kDaySeconds * ten_to(kMicroDigits) + *rest;
  }

  // The seconds by which it is ahead of UTC; 0 if there is none.
  std::optional<int> zone() {
    take(" ");
    if (is_done() || take("Z") || take("UTC") || take("GMT")) return 0;
    const int sign = take("+") ? 1 : take("-") ? -1 : 0;
    int offset = number(4, 4);
    if (offset < 0) {
      const int hours = number(2, 2);
      const int minutes = take(":") ? number(2, 2) : 0;
      offset = std::min(hours, minutes) < 0 ? -1 : 100 * hours + minutes;
    }
    if (sign == 0 || offset < 0) return std::nullopt;
    return sign * (offset / 100 * 60 + offset % 100) * 60;
  }

 private:
  // These two give -1 where there is none.
  int number(std::size_t fewest, std::size_t most) {
    if (const std::size_t count = count_digits(rest_); count < fewest || count > most) return -1;
    int value = 0;
    for (const char digit : take_digits(rest_)) value = 10 * value + (digit - '0');
    return value;
  }

  int month_name() {
    constexpr std::array<std::string_view, 12> kNames{"january",   "february", "march",    "april",
                                                      "may",       "june",     "july",     "august",
                                                      "september", "october",  "november", "december"};
    const std::string word = lower(rest_.substr(0, rest_.find_first_of(" -")));
    const auto* found = std::ranges::find_if(
        kNames, [&](std::string_view name) { return word == name || word == name.substr(0, 3); });
    if (found == kNames.end()) return -1;
    rest_.remove_prefix(word.size());
    return static_cast<int>(found - kNames.begin()) + 1;
  }

  std::string_view rest_;
};

std::string date_text(std::int64_t days) {
  // The calendar repeats every 400 years, and std::chrono's ends in the year 32767.
  const auto [eras, day] = divided(days, 146'097);
  const std::chrono::year_month_day civil{std::chrono::sys_days(std::chrono::days(day))};
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(civil.year()) + 400 * eras,
                     static_cast<unsigned>(civil.month()), static_cast<unsigned>(civil.day()));
}

std::string time_text(Time::Kind kind, std::int64_t seconds, std::string_view fraction) {
  const auto [days, second] = divided(seconds, kDaySeconds);
  if (kind == Time::Kind::kDate) return date_text(days);
  return fmt::format("{}{:02}:{:02}:{:02}{}{}", kind == Time::Kind::kInstant ? date_text(days) + " " : "",
                     second / 3600, second / 60 % 60, second % 60, fraction.empty() ? "" : ".", fraction);
}

}  // namespace

std::optional<Time> read_time(std::string_view text) {
  constexpr std::size_t kLongest = 48;
  if (text.size() > kLongest || std::ranges::none_of(text, is_digit)) return std::nullopt;
  if (const auto micros = TimeText(text).duration())
    return Time{Time::Kind::kDuration, *micros, kMicroDigits};
  TimeText of_day(text);
  if (const auto micros = of_day.clock(2); micros && of_day.is_done())
    return Time{Time::Kind::kOfDay, *micros, kMicroDigits};
  TimeText moment(text);
  const std::optional<std::int64_t> date = moment.date();
  if (!date) return std::nullopt;
  if (moment.is_done()) return Time{Time::Kind::kDate, *date};
  if (!moment.take("T") && !moment.take(" ")) return std::nullopt;
  const std::optional<std::int64_t> micros = moment.clock(1);
  const std::optional<int> ahead = moment.zone();
  if (!micros || !ahead || !moment.is_done()) return std::nullopt;
  return Time{Time::Kind::kInstant, (*date - *ahead) * ten_to(kMicroDigits) + *micros, kMicroDigits};
}

std::string written_time(const Time& time) {
  if (time.kind == Time::Kind::kDuration) return std::to_string(time.ticks);
  const auto [seconds, ticks] = divided(time.ticks, ten_to(time.digits));
  const bool has_fraction = time.digits > 0 && (ticks != 0 || time.kind == Time::Kind::kOfDay);
  return time_text(time.kind, seconds, has_fraction ? fmt::format("{:0{}}", ticks, time.digits) : "");
}

std::string canonical_time(const Time& time) {
  const auto [seconds, ticks] = divided(time.ticks, ten_to(time.digits));
  std::string fraction = fmt::format("{:06}", ticks * ten_to(kMicroDigits) / ten_to(time.digits));
  fraction.resize(fraction.find_last_not_of('0') + 1);
  const bool is_date = time.kind == Time::Kind::kInstant && fraction.empty() && seconds % kDaySeconds == 0;
  return time_text(is_date ? Time::Kind::kDate : time.kind, seconds, fraction);
}

std::optional<std::int64_t> moment_of(const CellValue& value, char decimal) {
  if (const auto* time = std::get_if<Time>(&value)) {
    if (time->kind != Time::Kind::kDate && time->kind != Time::Kind::kInstant) return std::nullopt;
    const auto [seconds, ticks] = divided(time->ticks, ten_to(time->digits));
    if (std::abs(seconds) > ten_to(12)) return std::nullopt;
    return seconds * ten_to(kMicroDigits) + ticks * ten_to(kMicroDigits) / ten_to(time->digits);
  }
  std::string room;
  const std::string_view text = written(value, RuleVersion::kLatest, room);
  const Number number = read_plain_number(text, decimal);
  if (!number.is_finite()) {
    const std::optional<Time> time = read_time(text);
    return time ? moment_of(*time, decimal) : std::nullopt;
  }
  const double size = std::abs(number.value);
  if (size >= 9e18) return std::nullopt;
  const int digits = size < 1e11 ? 0 : size < 1e14 ? 3 : size < 1e17 ? 6 : 9;
  // A double would round the last digits of a long count.
  std::int64_t whole = 0;
  if (std::from_chars(text.begin(), text.end(), whole).ptr == text.end())
    return moment_of(Time{Time::Kind::kInstant, whole, digits}, decimal);
  return std::llround(number.value * 1e6 / static_cast<double>(ten_to(digits)));
}

double seconds_of(const Time& time) {
  const auto [seconds, ticks] = divided(time.ticks, ten_to(time.digits));
  return static_cast<double>(seconds) + static_cast<double>(ticks) / static_cast<double>(ten_to(time.digits));
}

}  // namespace lockstep::data::values
