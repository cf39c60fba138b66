#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/formats/layout.h"

namespace lockstep::data::formats {

// One line of a libsvm file: `label qid:3 index:value index:value # comment`. In libffm an entry is
// `field:index:value`, and its id is the field times 2^48, plus the index.
struct LibsvmLine {
  bool has_fields = false;
  std::string_view label;  // Empty if there is none; so is `query`.
  std::string_view query;
  std::vector<std::pair<std::uint64_t, float>> entries;  // In order of id.
  bool is_blank = true;

  // Returns what is wrong with `text`, if anything is.
  std::optional<std::string> parse(std::string_view text);

 private:
  std::optional<std::string> add_entry(std::string_view word);
};

// Takes the first line off `text`.
std::string_view take_line(std::string_view& text);

// CSV, libsvm or libffm, from a file's first lines.
std::string_view format_of_text(std::string_view head);
// Its one column is kQueryId, if the first line has that.
void describe_libsvm(FileLayout& layout, std::string_view head, const LayoutHints& hints);

}  // namespace lockstep::data::formats
