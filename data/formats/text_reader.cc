#include "data/formats/text_reader.h"

#include <fmt/format.h>

#include <utility>

#include "data/files/encoding.h"
#include "data/files/unicode.h"
#include "data/formats/libsvm.h"

namespace lockstep::data::formats {
namespace {

constexpr std::size_t kMebibyte = std::size_t{1} << 20U;
constexpr std::size_t kPieceBytes = kMebibyte / 16;
constexpr std::size_t kLongestRecord = 16 * kMebibyte;
constexpr const char* kSaveAsText =
    "save it as Parquet, or as CSV, JSON Lines or libsvm text, plain, gzip or zstd";

void refuse_foreign_format(const std::string& path, std::string_view start) {
  const std::optional<std::string_view> format = files::foreign_format(start);
  if (!format) return;
  // A plain one never comes here.
  if (start.starts_with("PAR1"))
    throw bad_input({path}, "it is a Parquet file within gzip or zstd", "unpack it");
  throw bad_input({path}, fmt::format("it is {}, which cannot be read", *format), kSaveAsText);
}

}  // namespace

TextReader::TextReader(std::string path, const std::string& encoding)
    : path_(std::move(path)), source_(files::open_decoded(path_, encoding)) {}

void TextReader::read_piece() {
  std::string piece(kPieceBytes, '\0');
  try {
    piece.resize(source_->read(piece.data(), piece.size()));
  } catch (const Error& error) {
    fault_ = error;
    ended_ = true;
    return;
  }
  if (piece.empty()) {
    ended_ = true;
    if (!buffer_.empty() && buffer_.back() != '\n') append("\n");
    return;
  }
  if (!std::exchange(started_, true)) {
    refuse_foreign_format(path_, piece);
    while (piece.starts_with(files::kByteOrderMark)) piece.erase(0, files::kByteOrderMark.size());
  }
  if (const std::size_t zero = piece.find('\0'); zero != std::string::npos) {
    piece.resize(zero);
    fault_ = bad_input(
        {}, "it holds binary data, not text",
        std::string(kSaveAsText) + R"(; or if it is text, set data.encoding, such as to "UTF-16LE")");
    ended_ = true;
  }
  append(piece);
}

void TextReader::append(std::string_view piece) {
  const std::size_t before = buffer_.size();
  while (!piece.empty()) {
    if (after_return_ && piece.front() == '\n') piece.remove_prefix(1);
    const std::size_t end = piece.find('\r');
    after_return_ = end != std::string_view::npos;
    buffer_ += piece.substr(0, end);
    if (!after_return_) break;
    buffer_ += '\n';
    piece.remove_prefix(end + 1);
  }
  unchecked_ += buffer_.size() - before;
}

// The text ends before the first line that is not UTF-8.
void TextReader::check_new_lines() {
  std::string_view lines = std::string_view(buffer_).substr(buffer_.size() - unchecked_);
  lines = lines.substr(0, lines.rfind('\n') + 1);
  unchecked_ -= lines.size();
  if (files::is_utf8(lines)) return;
  std::string_view line;
  while (files::is_utf8(line)) line = take_line(lines);
  buffer_.resize(static_cast<std::size_t>(line.data() - buffer_.data()));
  unchecked_ = 0;
  fault_ = bad_input({}, "the text is not UTF-8",
                     R"(save it as UTF-8, or set data.encoding, such as to "Windows-1252" or "Shift_JIS")");
  ended_ = true;
}

std::size_t TextReader::fill(const std::optional<CsvDialect>& dialect) {
  for (std::size_t wanted = kChunkBytes;; wanted *= 2) {
    buffer_.reserve(wanted + kPieceBytes);
    while (!ended_ && buffer_.size() < wanted) read_piece();
    check_new_lines();
    if (ended_ && !fault_) return buffer_.size();
    const std::size_t size = dialect ? whole_records(buffer_, *dialect) : buffer_.rfind('\n') + 1;
    if (size > 0) return size;
    if (fault_) {
      throw Error(fault_->kind(), {path_, line_ + count_lines(buffer_)}, fault_->cause(), fault_->remedy());
    }
    if (wanted < kLongestRecord) continue;
    if (dialect && count_lines(buffer_) > 0) throw unclosed_quote({path_, line_}, buffer_, *dialect);
    throw bad_input({path_, line_}, fmt::format("the line is longer than {} MiB", kLongestRecord / kMebibyte),
                    "put each row on a line of its own");
  }
}

std::string TextReader::head() {
  const std::size_t size = fill(std::nullopt);
  return buffer_.substr(0, size);
}

void TextReader::skip_lines(std::uint64_t count) {
  const std::size_t size = fill(std::nullopt);
  std::size_t end = 0;
  for (; count > 0 && end < size; --count, ++line_) end = buffer_.find('\n', end) + 1;
  buffer_.erase(0, end);
}

std::optional<Chunk> TextReader::next(const std::optional<CsvDialect>& dialect) {
  const std::size_t size = fill(dialect);
  if (size == 0) return std::nullopt;
  Chunk chunk{std::move(buffer_), line_};
  buffer_ = chunk.text.substr(size);
  chunk.text.resize(size);
  line_ += count_lines(chunk.text);
  return chunk;
}

}  // namespace lockstep::data::formats
