#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "data/values/category_text.h"

namespace lockstep::data::formats {

// Writes a table's rows as Parquet, in bounded memory. Its columns are `id` (uint64), then with texts
// `column` and `text` (strings, null where unknown), then `row` (a list of floats).
class ParquetWriter {
 public:
  static std::unique_ptr<ParquetWriter> create(const std::string& path, std::size_t dim, bool with_texts);
  virtual ~ParquetWriter() = default;

  // `rows` is [ids, dim]. `texts` is [ids], or empty without texts.
  virtual void add(std::span<const std::uint64_t> ids, std::span<const float> rows,
                   std::span<const std::optional<data::values::CategoryText>> texts) = 0;
  // Until then the file is not valid.
  virtual void finish() = 0;
};

}  // namespace lockstep::data::formats
