#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "data/files/byte_source.h"
#include "data/formats/csv_records.h"
#include "data/values/value.h"

namespace lockstep::data::formats {

inline constexpr std::size_t kChunkBytes = std::size_t{1} << 20U;

// Some of a file's rows: whole records in UTF-8, each ending in '\n', or else typed columns.
struct Chunk {
  std::string text;
  std::uint64_t first_line = 1;
  values::TypedColumns typed;
  std::size_t typed_rows = 0;
};

// Cuts a text file into chunks that can be parsed apart, whatever its compression and line ends.
class TextReader {
 public:
  // The encoding is as encoding_of() gives it.
  TextReader(std::string path, const std::string& encoding);

  // The first lines, without using them up.
  std::string head();
  // Drops lines of the head.
  void skip_lines(std::uint64_t count);
  // With a dialect, records are CSV's, and may hold line ends. A fault is thrown only after all the records
  // before it were returned.
  std::optional<Chunk> next(const std::optional<CsvDialect>& dialect = {});
  double fraction() const { return source_->fraction(); }

 private:
  void read_piece();
  void append(std::string_view piece);
  void check_new_lines();
  // The size of the whole records in the buffer, after reading at least a chunk; 0 at the end.
  std::size_t fill(const std::optional<CsvDialect>& dialect);

  std::string path_;
  std::unique_ptr<files::ByteSource> source_;
  std::string buffer_;
  std::size_t unchecked_ = 0;  // The bytes at the buffer's end that are not yet known to be UTF-8.
  std::uint64_t line_ = 1;     // Of the buffer's start.
  bool started_ = false;
  bool ended_ = false;
  bool after_return_ = false;
  std::optional<Error> fault_;  // What lies at the buffer's end.
};

}  // namespace lockstep::data::formats
