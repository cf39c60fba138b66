#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/hash.h"
#include "data/dataset.h"
#include "data/rows/rows.h"
#include "data/schema.h"
#include "data/schema/columns.h"

namespace lockstep::data::cache {

// A sample file holds samples just as a model takes them. It is named by the digest of its content.
std::string sample_path(const std::string& folder, const Hash128& digest);

// Drains the rows, scales them and writes them to a sample file in `folder` for each part that has any. What
// `columns` say of labels, weights and groups is what the samples have.
rows::ByPart<std::optional<Hash128>> write_samples(rows::Spill& rows, const rows::Partition& partition,
                                                   const Schema& schema,
                                                   std::span<const schema::Column> columns,
                                                   const std::string& folder);
// The same for one block of features alone, with no file.
std::shared_ptr<const Samples> samples_in_memory(rows::RowBlock block, const Schema& schema);

// Writes samples of numbers alone. `make` runs on many threads, and fills in one's features and then its
// label.
Hash128 write_dense_samples(std::uint64_t count, const Schema& schema, const std::string& folder,
                            const std::function<void(std::uint64_t sample, std::span<float>)>& make);

// Reads the whole file. open_samples() checks only its header and size.
bool samples_are_intact(const std::string& folder, const Hash128& digest);

}  // namespace lockstep::data::cache
