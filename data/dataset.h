#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/hash.h"
#include "data/samples.h"
#include "data/schema.h"
#include "data/spec.h"

namespace lockstep {

// What one column was taken for, for `run` and `check` to print.
struct ColumnReport {
  std::string name;
  std::string role;    // Such as "label", "number", "category", "bag", "weight", "group" or "ignored".
  std::string detail;  // Such as the scaling, or why it is left out; may be empty.
  std::uint64_t distinct = 0;  // Of a category; an estimate when there are many.
  std::uint64_t missing = 0;
};

// A job's data, parsed into the cache.
struct Dataset {
  DataSpec spec;  // With all that was inferred written in, so that loading it again gives the same dataset.
  Schema schema;
  std::shared_ptr<const Samples> train;  // Never empty.
  std::shared_ptr<const Samples> test;   // Null without a test file or a holdout.
  Hash128 train_digest;                  // Changes when the training samples do, and not when files move.
  std::uint64_t distinct_ids = 0;        // In the training samples; an estimate when there are many.
  std::vector<ColumnReport> columns;
  std::vector<std::string> warnings;     // Such as skipped rows, and columns left out.
  std::shared_ptr<const Samples> valid;  // Null without data.valid, or the slice that it asks for.
  Hash128 valid_digest;
  std::string category_texts;  // The path of a file of data/cache/category_texts.h, if any text is kept.
  std::shared_ptr<const void> texts_in_use;  // Keeps that file in the cache.
};

// Told now and then, from the calling thread, how much of a file has been parsed. It may throw to stop.
using ReadProgress = std::function<void(const std::string& path, double fraction)>;

// Weights and groups come with the labels, from files that have them.
enum class Labels : std::uint8_t { kRequired, kIgnored };

}  // namespace lockstep
