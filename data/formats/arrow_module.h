#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "data/formats/parquet/module.h"

namespace lockstep::data {

bool is_parquet(const std::string& path);

// The first call loads the module. What the file throws later goes through parquet_damage().
std::unique_ptr<ParquetFile> open_parquet(const std::string& path, Int96 times = Int96::kMicroseconds);
Error parquet_damage(Origin where, const std::exception& cause);

}  // namespace lockstep::data
