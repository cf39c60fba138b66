#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "data/checks/id_sample.h"
#include "data/samples.h"
#include "job/stored_model.h"

namespace lockstep::evaluation {

// By column, the share of its ids that have no row in a model. libsvm's are under "indices".
using UnseenShares = std::vector<std::pair<std::string, double>>;

// Counts them, from any thread. It needs the model for as long as it lives.
class UnseenIds {
 public:
  struct Count {
    std::string_view column;
    std::uint64_t ids = 0;
    std::uint64_t unseen = 0;
  };

  explicit UnseenIds(const StoredModel& model);

  // By column. It adds nothing, and is quicker if it is told which ids some table lacks.
  std::vector<Count> count(const Batch& batch, const model_file::IdFilter* missing = nullptr) const;

  void add(const Samples& samples);
  // Of only a few of the samples, spread evenly.
  void add_some(const Samples& samples);
  // Of the columns that a table reads, and that had any id.
  UnseenShares shares() const;

  data::checks::DropKnownIds drop_known() const;

 private:
  struct Tally {
    std::string name;
    std::vector<const model_file::StoredTable*> tables;
    std::atomic<std::uint64_t> ids = 0;
    std::atomic<std::uint64_t> unseen = 0;

    bool has_row(std::uint64_t id) const;
  };

  void add(const Batch& batch);

  std::vector<Tally> columns_;  // The categories and then the bags, or else libsvm's indices.
};

UnseenShares unseen_shares(const StoredModel& model, const Samples& samples);
// Those in which most ids are unseen.
UnseenShares mostly_unseen(UnseenShares shares);
// Such as `"user" 62.5%, "item" 3%`, the highest first. Empty if every id was seen.
std::string as_percentages(UnseenShares shares);

}  // namespace lockstep::evaluation
