#include "base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace lockstep {
namespace {

constexpr std::size_t kLongestQuote = 80;
constexpr std::size_t kMostListed = 24;

// Edits between two texts, where swapping neighbours is one edit.
std::size_t distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const std::size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

std::string quoted_text(std::string_view text) {
  return fmt::format("{:?}{}", text.substr(0, kLongestQuote), text.size() > kLongestQuote ? "..." : "");
}

std::string with_commas(std::uint64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::string measured(double value) {
  return value < 100 ? fmt::format("{:.3g}", value) : with_commas(std::llround(value));
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string suggest(std::string_view unknown, std::span<const std::string> known) {
  const std::string wanted = lower(unknown.substr(0, kLongestQuote));
  const std::string* nearest = nullptr;
  std::size_t limit = wanted.size() / 3 + 2;
  for (const std::string& name : known) {
    const std::size_t edits = distance(wanted, lower(std::string_view(name).substr(0, kLongestQuote)));
    if (edits < limit && edits < std::max(name.size(), wanted.size())) {
      limit = edits;
      nearest = &name;
    }
  }
  if (nearest != nullptr) return fmt::format("did you mean {}?", quoted_text(*nearest));
  if (known.empty()) return "remove it";
  std::vector<std::string> listed;
  for (const std::string& name : known.first(std::min(known.size(), kMostListed))) {
    listed.push_back(quoted_text(name));
  }
  return fmt::format("use one of {}{}", fmt::join(listed, ", "), known.size() > kMostListed ? ", ..." : "");
}

}  // namespace lockstep
