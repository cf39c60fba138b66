#pragma once

#include <arrow/memory_pool.h>
#include <arrow/result.h>

#include <stdexcept>

#include "data/formats/module_interface.h"

// What the module's own files share.
namespace lockstep::data::formats {

inline void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// Arrow's own pools keep what is freed.
inline arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

std::unique_ptr<BatchReader> open_reader(std::string_view format, const std::string& path, Int96 times);
std::unique_ptr<ParquetWriter> create_writer(const std::string& path, const ParquetWriter::Columns& columns);

}  // namespace lockstep::data::formats
