#include "data/tokens/token_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <regex>

#include "base/text.h"
#include "data/files/encoding.h"

namespace lockstep::data::tokens {
namespace {

constexpr std::string_view kNumpyMark = "\x93NUMPY";
// llm.c's header is 256 words: one of these two, a version, and the count of ids.
constexpr std::uint32_t kShortIdsMark = 20240520;
constexpr std::uint32_t kWideIdsMark = 20240801;
constexpr std::size_t kLlmcHeaderBytes = 1024;
constexpr std::size_t kHeadBytes = 4096;

// Little-endian, and 0 past the end.
std::uint64_t number_at(std::string_view bytes, std::size_t offset, std::size_t width) {
  std::uint64_t number = 0;
  if (offset + width <= bytes.size()) std::memcpy(&number, bytes.data() + offset, width);
  return number;
}

bool is_llmc(std::string_view head) {
  return number_at(head, 0, 4) == kShortIdsMark || number_at(head, 0, 4) == kWideIdsMark;
}

// Appends to `bytes` until it has `size`, or the file ends.
void fill(files::ByteSource& source, std::string& bytes, std::size_t size) {
  std::size_t held = bytes.size();
  bytes.resize(std::max(size, held));
  for (std::size_t count = 1; held < size && count > 0; held += count)
    count = source.read(&bytes[held], size - held);
  bytes.resize(held);
}

struct IdLayout {
  std::size_t header_bytes = 0;
  std::size_t width = 2;
  bool is_signed = false;
  std::optional<std::uint64_t> count;
};

IdLayout numpy_layout(const std::string& path, std::string_view head) {
  const std::size_t length_bytes = number_at(head, kNumpyMark.size(), 1) == 1 ? 2 : 4;
  const std::size_t start = kNumpyMark.size() + 2 + length_bytes;
  const std::size_t end = start + number_at(head, start - length_bytes, length_bytes);
  static const std::regex kHeader(
      R"(\{'descr': '[<|]([ui])([1248])', 'fortran_order': False, 'shape': \((\d{1,15}),(?: (\d{1,7}))?\), \} *\n)");
  const std::string header(end <= head.size() ? head.substr(start, end - start) : "");
  std::smatch parts;
  if (!std::regex_match(header, parts, kHeader)) {
    throw bad_input({path},
                    "it is not an array of whole numbers in one or two dimensions: its header is " +
                        quoted_text(trim(header)),
                    "save the ids with numpy.save(path, ids.astype('<u4').ravel())");
  }
  return {end, std::stoul(parts[2]), parts[1] == "i",
          std::stoull(parts[3]) * (parts[4].matched ? std::stoull(parts[4]) : 1)};
}

// Ids of 32 bits would read as pairs of 16, of which the second is tiny.
bool looks_wide(std::string_view head) {
  constexpr std::uint64_t kMostHighHalf = kMaxVocabulary >> 16U;
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  for (std::size_t at = 0; at < head.size(); at += 4) {
    low = std::max(low, number_at(head, at, 2));
    high = std::max(high, number_at(head, at + 2, 2));
  }
  return head.size() >= 64 && (high == 0 ? low > 0 : high < kMostHighHalf && low > 16 * kMostHighHalf);
}

IdLayout layout_of(const std::string& path, std::string_view head, std::optional<TokenType> type,
                   std::uint64_t vocabulary) {
  if (head.starts_with(kNumpyMark)) return numpy_layout(path, head);
  if (is_llmc(head))
    return {kLlmcHeaderBytes, number_at(head, 0, 4) == kShortIdsMark ? 2U : 4U, false, number_at(head, 8, 4)};
  if (const auto format = files::foreign_format(head))
    throw bad_input({path}, fmt::format("it is {}", *format),
                    "save the ids with NumPy, or as they lie in memory");
  const bool is_wide = type ? type == TokenType::kU32 : vocabulary > std::uint64_t{UINT16_MAX} + 1;
  if (!type && !is_wide && looks_wide(head)) {
    throw bad_input({path}, "its ids seem to have 32 bits each, and would be read as 16",
                    R"(set data.token_type to "u32", or to "u16" if they do have 16)");
  }
  return {0, is_wide ? 4U : 2U};
}

Error out_of_range(const std::string& path, const IdLayout& layout, std::uint64_t place, std::int64_t id,
                   std::uint64_t limit) {
  return bad_input({path},
                   fmt::format("token {} has the id {}, and ids must be from 0 to {}", with_commas(place + 1),
                               id, with_commas(limit - 1)),
                   layout.count ? "check model.vocab, and the tokenizer that made the file"
                                : "check data.token_type, model.vocab, and the tokenizer that made the file");
}

}  // namespace

std::string_view format_of(const std::string& path, const Dialect& dialect) {
  std::filesystem::path name = lower(path);
  if (name.extension() == ".gz" || name.extension() == ".zst") name.replace_extension();
  if (name.extension() == ".bin" || name.extension() == ".npy") return kTokenIds;
  if (name.extension() == ".jsonl" || name.extension() == ".ndjson" || name.extension() == ".json")
    return kJsonLines;
  if (name.extension() == ".txt") return kPlainText;
  std::string head;
  fill(*files::open_bytes(path), head, kHeadBytes);
  const bool is_binary = head.find('\0') != std::string::npos && !files::foreign_format(head) &&
                         !dialect.encoding && !head.starts_with("\xFF\xFE") && !head.starts_with("\xFE\xFF");
  return is_binary ? kTokenIds : kPlainText;
}

void read_token_file(const std::string& path, std::optional<TokenType> type, std::uint64_t vocabulary,
                     const ReadProgress& progress, const TakeIds& take) {
  constexpr std::size_t kBytesAtOnce = std::size_t{1} << 20U;
  const std::unique_ptr<files::ByteSource> source = files::open_bytes(path);
  std::string bytes;
  fill(*source, bytes, kHeadBytes);
  const IdLayout layout = layout_of(path, bytes, type, vocabulary);
  bytes.erase(0, layout.header_bytes);
  const std::uint64_t limit = vocabulary > 0 ? vocabulary : kMaxVocabulary;
  const std::size_t spare_bits = layout.is_signed ? 64 - 8 * layout.width : 0;
  std::uint64_t count = 0;
  std::vector<std::uint32_t> ids;
  for (fill(*source, bytes, kBytesAtOnce); bytes.size() >= layout.width; fill(*source, bytes, kBytesAtOnce)) {
    ids.resize(bytes.size() / layout.width);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const auto id =
          static_cast<std::int64_t>(number_at(bytes, i * layout.width, layout.width) << spare_bits) >>
          spare_bits;
      if (static_cast<std::uint64_t>(id) >= limit) throw out_of_range(path, layout, count + i, id, limit);
      ids[i] = static_cast<std::uint32_t>(id);
    }
    take(ids);
    count += ids.size();
    bytes.erase(0, ids.size() * layout.width);
    if (progress) progress(path, source->fraction());
  }
  if (layout.count.value_or(count) != count) {
    throw bad_input({path},
                    fmt::format("its header promises {}, and it has {}",
                                counted(layout.count.value_or(0), "token"), with_commas(count)),
                    "copy or make the file again");
  }
  if (!bytes.empty()) {
    throw bad_input(
        {path}, fmt::format("it ends in the middle of an id of {} bytes", layout.width),
        R"(copy the file again; or check data.token_type; or for a text, set data.format = "text")");
  }
}

}  // namespace lockstep::data::tokens
