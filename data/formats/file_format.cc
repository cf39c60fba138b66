#include "data/formats/file_format.h"

#include <algorithm>
#include <array>

#include "data/files/file.h"
#include "data/formats/arrow_module.h"
#include "data/formats/chunks.h"
#include "data/formats/csv_layout.h"
#include "data/formats/json_lines.h"
#include "data/formats/libsvm.h"

namespace lockstep::data::formats {
namespace {

// A CSV header may start with PAR1 too. A file that was cut short lacks the closing mark, but starts with a
// page.
bool is_parquet(std::string_view first, std::string_view last) {
  return first.starts_with("PAR1\x15") ||
         (first.size() > 4 && first.starts_with("PAR1") && last.ends_with("PAR1"));
}

// Feather is Arrow's file format. A stream, as Hugging Face's datasets store, starts with a message's mark.
bool is_arrow(std::string_view first, std::string_view /*last*/) {
  return first.starts_with(std::string_view("ARROW1\0", 7)) || first.starts_with("\xFF\xFF\xFF\xFF");
}

constexpr FileFormat kFileFormats[] = {
    {kCsv, "CSV", InputKind::kTable, nullptr, describe_csv, open_lines},
    {kLibsvm, "libsvm", InputKind::kLibsvm, nullptr, describe_libsvm, open_lines},
    // These two have no rows, and are read by data/cache/build_text.h.
    {kPlainText, "plain text", InputKind::kText},
    {kTokenIds, "token ids", InputKind::kText},
    {"parquet", "Parquet", InputKind::kTable, is_parquet, describe_with_arrow, open_with_arrow},
    {kLibffm, "libffm", InputKind::kLibsvm, nullptr, describe_libsvm, open_lines},
    {kJsonLines, "JSON Lines", InputKind::kTable, nullptr, describe_json_lines, open_lines},
    {"arrow", "Arrow", InputKind::kTable, is_arrow, describe_with_arrow, open_with_arrow},
};

}  // namespace

std::span<const std::string_view> file_format_names() {
  static constexpr auto kNames = [] {
    std::array<std::string_view, std::size(kFileFormats)> names;
    std::ranges::transform(kFileFormats, names.begin(), &FileFormat::name);
    return names;
  }();
  return kNames;
}

const FileFormat& file_format(std::string_view name) {
  const auto* found = std::ranges::find(kFileFormats, name, &FileFormat::name);
  require(found != std::end(kFileFormats), "a file format is known");
  return *found;
}

const FileFormat* binary_format_of(const std::string& path) {
  constexpr std::uint64_t kMarkBytes = 16;
  const files::File file = files::File::open(path);
  const auto bytes_at = [&](std::uint64_t offset) {
    std::string bytes(kMarkBytes, '\0');
    bytes.resize(file.read(offset, bytes.data(), bytes.size()));
    return bytes;
  };
  const std::string first = bytes_at(0);
  const std::string last = bytes_at(std::max(file.size(), kMarkBytes) - kMarkBytes);
  const auto* found = std::ranges::find_if(kFileFormats, [&](const FileFormat& format) {
    return format.is_binary() && format.recognises(first, last);
  });
  return found == std::end(kFileFormats) ? nullptr : found;
}

}  // namespace lockstep::data::formats
