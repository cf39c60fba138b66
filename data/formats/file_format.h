#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "data/spec.h"

namespace lockstep::data::formats {

class ChunkSource;
struct FileLayout;
struct LayoutHints;

inline constexpr std::string_view kCsv = "csv";
inline constexpr std::string_view kLibsvm = "libsvm";
inline constexpr std::string_view kLibffm = "libffm";

// All that jobs, `predict`, `eval` and served models know of one way to write a file of samples.
struct FileFormat {
  std::string_view name;   // As data.format has it.
  std::string_view title;  // For messages.
  InputKind holds = InputKind::kTable;

  // Whether a file with these first and last bytes is of this format. It is null for the formats of text,
  // which detect_layout() tells apart by their first lines.
  bool (*recognises)(std::string_view first, std::string_view last) = nullptr;
  // Sets the layout's names, and its types if the format has any. `head` is the first lines of a text.
  void (*describe)(FileLayout& layout, std::string_view head, const LayoutHints& hints) = nullptr;
  // Only the columns at `positions` need be read. A new format gives chunks of typed columns, and so its
  // values become the same features as those of any other.
  std::unique_ptr<ChunkSource> (*open)(const FileLayout& layout, const std::vector<std::size_t>& positions,
                                       RuleVersion rule) = nullptr;

  bool is_binary() const { return recognises != nullptr; }
};

std::span<const std::string_view> file_format_names();
// `name` is one of those.
const FileFormat& file_format(std::string_view name);
// Null unless the file is of a binary format.
const FileFormat* binary_format_of(const std::string& path);

}  // namespace lockstep::data::formats
