#include "data/formats/layout.h"

#include <fmt/format.h>

#include "base/text.h"
#include "data/files/encoding.h"
#include "data/formats/json_lines.h"
#include "data/formats/libsvm.h"
#include "data/formats/text_reader.h"

namespace lockstep::data::formats {
namespace {

// Any way to write a table may stand in for another.
std::string_view choose_text_format(const std::string& path, std::string_view head,
                                    const LayoutHints& hints) {
  if (trim(head).empty()) throw bad_input({path, 1}, "the file is empty");
  if (starts_with_array_of_objects(head))
    throw bad_input({path, 1}, "it is one JSON array, and not JSON Lines",
                    "put each row's object on a line of its own");
  if (is_json_lines(head)) return kJsonLines;
  if (hints.format) return *hints.format;
  return hints.insists_on_separator ? kCsv : format_of_text(head);
}

}  // namespace

FileLayout detect_layout(const std::string& path, const LayoutHints& hints) {
  FileLayout layout{.path = path};
  std::string head;
  if (const FileFormat* binary = binary_format_of(path)) {
    layout.format = binary->name;
  } else {
    if (hints.format && file_format(*hints.format).is_binary()) {
      throw bad_input({path}, fmt::format("it is no {} file", file_format(*hints.format).title),
                      "remove data.format, or the file");
    }
    layout.encoding = files::encoding_of(path, hints.dialect.encoding);
    head = TextReader(path, layout.encoding).head();
    layout.format = choose_text_format(path, head, hints);
  }
  file_format(layout.format).describe(layout, head, hints);
  if (layout.is_table() && (layout.names.empty() || layout.names.size() > kMostColumns))
    throw bad_input({path}, fmt::format("it must have 1 to {} columns", with_commas(kMostColumns)));
  return layout;
}

values::NumberStyle choose_style(const FileLayout& layout, const std::vector<std::size_t>& positions,
                                 std::optional<values::NumberStyle> usual, bool for_model) {
  FileLayout::MarkEvidence all;
  for (const std::size_t position : positions) {
    const FileLayout::MarkEvidence& column = layout.evidence[position];
    all.points += column.points;
    all.commas += column.commas;
    if (!all.unclear) all.unclear = column.unclear;
  }
  if (all.points + all.commas > 0)
    return {all.commas > all.points ? ',' : '.', all.points == 0 || all.commas == 0};
  if (usual || !all.unclear) return usual.value_or(values::NumberStyle{});
  throw bad_input(
      {layout.path, all.unclear->first},
      fmt::format("{} could hold a decimal mark or a thousands mark", quoted_text(all.unclear->second)),
      for_model
          ? R"(write it without that mark or with another decimal, or train with data.decimal = "." or ",")"
          : R"(set data.decimal = "." or ",")");
}

}  // namespace lockstep::data::formats
