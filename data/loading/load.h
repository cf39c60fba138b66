#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace lockstep::data::loading {

// Throws unless files can be read so. Loading a dataset checks it too.
void check_dialect(const DataSpec& spec);

Dataset load_dataset(const DataSpec& spec, const ReadProgress& progress = {});
// The same with an earlier model's columns, scaling and classes, counts included. Weights and groups are the
// job's own.
Dataset load_dataset_like(const Schema& earlier, const DataSpec& spec, const ReadProgress& progress = {});

// Every row of `paths`, in order, as the model with this schema reads it. A bad row is an error.
std::shared_ptr<const Samples> load_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                              Labels labels, const ReadProgress& progress = {});

// The same for training, where `spec` says what to do with a bad row.
std::shared_ptr<const Samples> load_more(const Schema& schema, const DataSpec& spec, const std::string& path);

// A sample for each user of an event log, with all their events.
struct UserHistories {
  std::shared_ptr<const Samples> samples;
  std::function<std::string(std::uint64_t user)> text_of;
};

UserHistories load_histories(const Schema& schema, const std::vector<std::string>& paths,
                             const ReadProgress& progress = {});

}  // namespace lockstep::data::loading
