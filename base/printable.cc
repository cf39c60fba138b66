#include "base/printable.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace lockstep {
namespace {

// The bytes of the first character, or none if they do not have the form of UTF-8.
std::string_view first_character(std::string_view text) {
  const auto leading_ones = [](char byte) { return std::countl_one(static_cast<unsigned char>(byte)); };
  const auto length = static_cast<std::size_t>(leading_ones(text[0]));
  if (length == 0) return text.substr(0, 1);
  const bool whole =
      length >= 2 && length <= std::min<std::size_t>(text.size(), 4) &&
      std::ranges::all_of(text.substr(1, length - 1), [&](char byte) { return leading_ones(byte) == 1; });
  return text.substr(0, whole ? length : 0);
}

bool is_control(std::string_view character) {
  const auto last = static_cast<unsigned char>(character.back());
  if (character.size() > 1) return character[0] == '\xc2' && last < 0xa0;
  return last == 0x7f || (last < ' ' && last != '\n' && last != '\t');
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    if (character.empty()) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else if (is_control(character)) {
      shown += fmt::format("\\u{:04x}", static_cast<unsigned char>(character.back()));
    } else {
      shown += character;
    }
    text.remove_prefix(std::max<std::size_t>(character.size(), 1));
  }
  return shown;
}

}  // namespace lockstep
