#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "data/schema/columns.h"
#include "data/rows/rows.h"

// The way from a chunk's categories to a file of data/cache/category_texts.h.
namespace lockstep::data {

struct NotedText {
  std::uint64_t id = 0;
  std::size_t column = 0;  // A place in the plan.
  std::uint64_t line = 0;
  std::string_view text;
};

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

std::string texts_path(const std::string& folder, const Hash128& digest);

// Writes the texts of all rows in bounded memory, and returns the file's digest.
Hash128 write_texts(const Spill& rows, std::span<const Column> columns, std::uint64_t distinct_ids,
                    const std::string& folder);
bool texts_are_intact(const std::string& folder, const Hash128& digest);

}  // namespace lockstep::data
