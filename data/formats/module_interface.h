#pragma once

#include <arrow/c/abi.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/formats/parquet_writer.h"

// What the Parquet module gives the program. Arrow loads over a hundred libraries, so only the module links
// it. The module uses nothing of the program, and throws std::runtime_error.
namespace lockstep::data::formats {

// A file whose rows come as record batches of the Arrow C data interface.
class BatchReader {
 public:
  virtual ~BatchReader() = default;

  virtual void describe(ArrowSchema& all_columns) const = 0;
  // How much of the file has been read.
  virtual double fraction() const = 0;
  // Comes before next(). Only these columns are read, in ascending order.
  virtual void select(const std::vector<std::size_t>& positions) = 0;
  // False at the end.
  virtual bool next(ArrowSchema& schema, ArrowArray& batch) = 0;
};

// INT96 times span more years than 64 bits of nanoseconds do.
enum class Int96 : std::uint8_t { kMicroseconds, kWrappedNanoseconds };

struct ArrowModule {
  std::unique_ptr<BatchReader> (*open)(std::string_view format, const std::string& path, Int96 times);
  std::unique_ptr<ParquetWriter> (*create)(const std::string& path, const ParquetWriter::Columns& columns);
};

}  // namespace lockstep::data::formats

// Its number rises with any change to the types above.
extern "C" __attribute__((visibility("default")))
const lockstep::data::formats::ArrowModule lockstep_parquet_4;
