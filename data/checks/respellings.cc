#include "data/checks/respellings.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "data/files/unicode.h"
#include "data/values/cells.h"
#include "data/values/times.h"

namespace lockstep::data::checks {
namespace {

using Texts = std::vector<std::string>;

bool is_digits(std::string_view text) { return !text.empty() && values::count_digits(text) == text.size(); }

void add_zeros(std::string_view text, Texts& all) {
  constexpr std::size_t kMostZeros = 20;
  const std::size_t point = text.find('.');
  if (is_digits(text)) {
    text.remove_prefix(std::min(text.find_first_not_of('0'), text.size() - 1));
    for (std::size_t zeros = 0; zeros < kMostZeros; ++zeros)
      all.push_back(std::string(zeros, '0').append(text));
    all.push_back(fmt::format("+{}", text));
  } else if (point != std::string_view::npos && is_digits(text.substr(point + 1))) {
    text = text.substr(0, text.find_last_not_of('0') + 1);
    for (std::size_t zeros = 0; zeros < kMostZeros; ++zeros)
      all.push_back(std::string(text).append(zeros, '0'));
    all.push_back(std::string(text).replace(point, 1, ","));
  } else if (text.starts_with('+')) {
    all.emplace_back(text.substr(1));
  } else if (const std::size_t comma = text.find(','); comma != std::string_view::npos) {
    all.push_back(std::string(text).replace(comma, 1, "."));
  }
}

void add_cases(std::string_view text, Texts& all) {
  const std::string small = files::composed_in_lower_case(text);
  std::string capitals = small;
  std::string title = small;
  for (std::size_t at = 0; at < small.size(); ++at) {
    if (small[at] < 'a' || small[at] > 'z') continue;
    capitals[at] = static_cast<char>(small[at] - 'a' + 'A');
    if (at == 0 || small[at - 1] == ' ' || small[at - 1] == '-') title[at] = capitals[at];
  }
  all.insert(all.end(), {small, capitals, title, title.substr(0, 1) + small.substr(1)});
}

void add_truths(std::string_view text, Texts& all) {
  const std::string word = lower(text);
  for (const Texts& same : {Texts{"1", "t", "T", "y", "Y", "yes", "Yes", "YES"},
                            Texts{"0", "f", "F", "n", "N", "no", "No", "NO"}}) {
    if (std::ranges::count(same, word) > 0) all.insert(all.end(), same.begin(), same.end());
  }
}

void add_marks(std::string_view text, Texts& all) {
  constexpr std::size_t kUuidDigits = 32;
  if (text.size() > 2 && text.starts_with('"') && text.ends_with('"'))
    all.emplace_back(text.substr(1, text.size() - 2));
  std::string uuid(text);
  if (text.size() == kUuidDigits) {
    for (const std::size_t dash : {8, 13, 18, 23}) uuid.insert(dash, "-");
  } else if (std::erase(uuid, '-') != 4 || uuid.size() != kUuidDigits) {
    return;
  }
  all.push_back(uuid);
}

void add_dates(std::string_view text, Texts& all) {
  constexpr std::size_t kFewestEpochDigits = 9;
  constexpr std::size_t kDateSize = 10;
  std::int64_t ticks = 0;
  if (is_digits(text) && text.size() == 5) {
    constexpr std::int64_t kSpreadsheetDayOf1970 = 25'569;
    all.push_back(values::canonical_time(
        {values::Time::Kind::kDate, (std::stoi(std::string(text)) - kSpreadsheetDayOf1970) * 86'400}));
  } else if (is_digits(text) && text.size() == 8) {
    all.push_back(fmt::format("{}-{}-{}", text.substr(0, 4), text.substr(4, 2), text.substr(6)));
  } else if (is_digits(text) && text.size() >= kFewestEpochDigits &&
             std::from_chars(text.begin(), text.end(), ticks).ec == std::errc()) {
    for (const int digits : {0, 3, 6, 9})
      all.push_back(values::canonical_time({values::Time::Kind::kInstant, ticks, digits}));
  } else if (const std::optional<values::Time> time = values::read_time(text);
             time && time->kind != values::Time::Kind::kOfDay && text.size() >= kDateSize) {
    const auto [year, month, day] = std::tuple(text.substr(0, 4), text.substr(5, 2), text.substr(8, 2));
    const auto brief = [](std::string_view part) { return part.substr(part.starts_with('0') ? 1 : 0); };
    for (const auto& [first, second] :
         {std::pair(month, day), {day, month}, {brief(month), brief(day)}, {brief(day), brief(month)}})
      all.push_back(fmt::format("{}/{}/{}{}", first, second, year, text.substr(kDateSize)));
    all.push_back(fmt::format("{}{}{}", year, month, day));
    for (const char* zeros : {"", "000", "000000", "000000000"})
      all.push_back(fmt::format("{:.0f}{}", values::seconds_of(*time), zeros));
  } else if (const std::size_t one = text.find('/'), two = text.rfind('/');
             one < two && two + 5 <= text.size()) {
    const auto [first, second] = std::pair(text.substr(0, one), text.substr(one + 1, two - one - 1));
    for (const auto& [month, day] : {std::pair(first, second), {second, first}})
      all.push_back(fmt::format("{}-{}-{}{}", text.substr(two + 1, 4), month, day, text.substr(two + 5)));
  }
}

}  // namespace

std::vector<std::string> respellings(std::string_view text) {
  Texts all;
  for (const auto add : {add_zeros, add_cases, add_truths, add_marks, add_dates}) add(text, all);
  return all;
}

}  // namespace lockstep::data::checks
