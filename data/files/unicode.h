#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace lockstep::data::files {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline bool is_ascii(std::string_view text) {
  std::uint64_t all = 0;
  for (std::uint64_t word = 0; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    all |= word;
  }
  for (const unsigned char letter : text) all |= letter;
  return (all & 0x8080808080808080U) == 0;
}
bool is_utf8(std::string_view bytes);

// Each returns text that is not UTF-8 as it is.
std::string composed(std::string_view text);  // Normal form C.
std::string composed_in_lower_case(std::string_view text);
// Without differences of case and width: normal form KC, case-folded.
std::string folded(std::string_view text);

}  // namespace lockstep::data::files
