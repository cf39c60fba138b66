#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::data::formats {

// Writes vectors of floats as Parquet, in bounded memory.
class ParquetWriter {
 public:
  // In the file's order.
  struct Columns {
    bool has_ids = false;            // As `id`, of uint64.
    std::vector<std::string> texts;  // Strings, which may be null.
    std::string vector;              // A list of floats.
    std::size_t dim = 0;
  };
  using Text = std::optional<std::string_view>;

  static std::unique_ptr<ParquetWriter> create(const std::string& path, const Columns& columns);
  virtual ~ParquetWriter() = default;

  // `texts` is [rows, their columns], and `vectors` is [rows, dim].
  virtual void add(std::span<const std::uint64_t> ids, std::span<const Text> texts,
                   std::span<const float> vectors) = 0;
  // Until then the file is not valid.
  virtual void finish() = 0;
};

}  // namespace lockstep::data::formats
