#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/rows/rows.h"

// The way from a chunk's categories to a file of data/cache/category_texts.h.
namespace lockstep::data::rows {

struct NotedText {
  std::uint64_t id = 0;
  std::size_t column = 0;  // A place in the plan.
  std::uint64_t line = 0;
  std::string_view text;
};

// In RowBlock::texts, it comes before each text.
struct TextNote {
  std::uint64_t id;
  std::uint32_t column;
  std::uint32_t size;
};

// Returns the size of the whole notes that `bytes` starts with.
template <class Take>
std::size_t each_note(std::string_view bytes, const Take& take) {
  std::size_t at = 0;
  while (bytes.size() - at >= sizeof(TextNote)) {
    TextNote note{};
    std::memcpy(&note, bytes.data() + at, sizeof note);
    if (bytes.size() - at - sizeof note < note.size) break;
    take(note, bytes.substr(at + sizeof note, note.size));
    at += sizeof note + note.size;
  }
  return at;
}

// The hash that a whole file ends with.
// Fills RowBlock::texts, with each id once.
class TextNotes {
 public:
  bool has(std::uint64_t id) const { return lines_.contains(id); }
  void add(const NotedText& noted, RowBlock& block);
  // In the order in which they were added.
  std::vector<NotedText> in(const RowBlock& block) const;

 private:
  std::unordered_map<std::uint64_t, std::uint64_t> lines_;  // By id.
};

}  // namespace lockstep::data::rows
