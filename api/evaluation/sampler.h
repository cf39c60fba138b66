#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::evaluation {

struct Sampling {
  std::string prompt;
  std::uint64_t length = 500;  // In tokens, or in bytes for a model of bytes.
  double temperature = 0.8;    // 0 always takes the likeliest.
  std::uint64_t top_k = 256;
  std::uint64_t seed = 0;
};

// The token or byte at `position` of a generated text, from the model's score for each value. It depends on
// nothing else.
std::uint32_t draw_token(std::span<const float> scores, const Sampling& sampling, std::uint64_t position);

// Makes any bytes safe for a terminal as they come: broken UTF-8, and control characters other than tabs and
// line ends, are written as \xNN.
class TerminalText {
 public:
  // It holds back what may be the start of a character.
  std::string add(std::string_view bytes);
  std::string finish() { return take(true); }

 private:
  std::string take(bool at_end);

  std::string pending_;
};

}  // namespace lockstep::evaluation
