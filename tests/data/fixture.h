#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "data/loading/load.h"
#include "tests/support/scratch.h"

namespace lockstep::testing {

// Gives each test its own files and its own cache.
class DataTest : public ::testing::Test {
 protected:
  DataTest() {
    setenv("LOCKSTEP_CACHE_DIR", scratch_.path("cache").c_str(), 1);
    const std::filesystem::path here = std::filesystem::canonical("/proc/self/exe").parent_path();
    setenv("LOCKSTEP_PARQUET_MODULE", (here / "../../data/formats/parquet/lockstep-parquet.so").c_str(), 1);
  }

  // `settings` with this content as its training file.
  DataSpec with_file(std::string_view content, DataSpec settings = {}) const {
    settings.train = {scratch_.write("train.csv", content)};
    settings.origins[""] = {"job.toml"};
    return settings;
  }
  Dataset load(std::string_view content, const DataSpec& settings = {}) const {
    return data::loading::load_dataset(with_file(content, settings));
  }
  std::string refusal(std::string_view content, const DataSpec& settings = {}) const {
    return error_of([&] { load(content, settings); });
  }

  Scratch scratch_;
};

inline Batch read_all(const Samples& samples) {
  std::vector<std::uint64_t> numbers(samples.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return samples.read(numbers);
}

template <class T>
std::vector<T> to_vector(const Array<T>& array) {
  return {array.begin(), array.end()};
}

// Lines row(0) to row(count - 1).
inline std::string lines(int count, const std::function<std::string(int)>& row) {
  std::string text;
  for (int index = 0; index < count; ++index) text += row(index) + "\n";
  return text;
}

}  // namespace lockstep::testing
