#include "api/evaluation/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/numeric/elementary.h"
#include "base/numeric/philox.h"
#include "data/files/unicode.h"

namespace lockstep::evaluation {
namespace {

// By its first byte. A carriage return is safe only before a line feed, so the two count as one.
std::size_t character_length(unsigned char first) {
  if (first >= 0xF0) return 4;
  if (first >= 0xE0) return 3;
  return first >= 0xC0 || first == '\r' ? 2 : 1;
}

bool is_safe(std::string_view character) {
  if (character == "\r\n" || character == "\n" || character == "\t") return true;
  const auto first = static_cast<unsigned char>(character[0]);
  if (first < ' ' || first == 0x7F || !data::files::is_utf8(character)) return false;
  return first != 0xC2 || static_cast<unsigned char>(character[1]) >= 0xA0;  // The C1 controls.
}

}  // namespace

std::uint32_t draw_token(std::span<const float> scores, const Sampling& sampling, std::uint64_t position) {
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); }))
    throw failure("the model's scores are not finite", "train it again with a lower optimizer.rate");
  if (sampling.temperature == 0)
    return static_cast<std::uint32_t>(std::ranges::max_element(scores) - scores.begin());
  std::vector<std::uint32_t> tokens(scores.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::vector<double> running_sums(std::min<std::size_t>(sampling.top_k, tokens.size()));
  std::ranges::partial_sort(tokens, tokens.begin() + std::ssize(running_sums), {},
                            [&](std::uint32_t token) { return std::pair(-scores[token], token); });
  double sum = 0;
  for (std::size_t rank = 0; rank < running_sums.size(); ++rank) {
    sum += numeric::exp((double{scores[tokens[rank]]} - scores[tokens[0]]) / sampling.temperature);
    running_sums[rank] = sum;
  }
  const double draw =
      numeric::philox(numeric::stream_key(sampling.seed, "generate"), 0, 0, position).word[0] * 0x1p-32;
  return tokens[std::ranges::upper_bound(running_sums, draw * sum) - running_sums.begin()];
}

std::string TerminalText::add(std::string_view bytes) {
  pending_ += bytes;
  return take(false);
}

std::string TerminalText::take(bool at_end) {
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const std::size_t length = character_length(rest[0]);
    if (length > rest.size() && !at_end) break;
    const bool safe = is_safe(rest.substr(0, length));
    text += safe ? std::string(rest.substr(0, length))
                 : fmt::format("\\x{:02x}", static_cast<unsigned char>(rest[0]));
    rest.remove_prefix(safe ? length : 1);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

}  // namespace lockstep::evaluation
