#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "data/rows/input.h"
#include "data/samples.h"

namespace lockstep::data::checks {

// Is given ids for each category and then each bag, and takes out those that a model has, or will have.
using DropKnownIds = std::function<void(std::vector<std::unordered_set<std::uint64_t>>&)>;

// For the ids of that many of the samples, spread evenly.
DropKnownIds ids_known_in(const Samples& samples, std::uint64_t most_rows);

// The ids of some rows with their texts, which can show that a column is not spelled as it was in training.
class IdSample {
 public:
  explicit IdSample(const Schema& schema);
  // From the heads of some of the files.
  IdSample(const Schema& schema, rows::ReadPlan plan, std::span<const formats::FileLayout> files);

  // The chunk was parsed with ReadPlan::keep_text.
  void add(const rows::ParsedChunk& chunk, const std::string& path);
  // Forgets the known ids, and every column that mostly has such. Returns whether any is left.
  bool keep_mostly_unseen(const DropKnownIds& drop_known);
  // Throws where another spelling would make most of a column's unseen ids known. `trained` may suggest some.
  void refuse_misspelt(const DropKnownIds& drop_known, const IdSample* trained = nullptr);

 private:
  struct Seen {
    std::string text;
    Origin first;
    std::uint64_t count = 0;
  };
  struct IdColumn {
    std::string name;
    std::uint64_t seed = 0;
    std::uint64_t count = 0;  // Of all its ids, the forgotten ones too.
    std::unordered_map<std::uint64_t, Seen> ids;
  };
  struct Guess {
    const Seen* seen;
    std::string text;
    std::uint64_t id;
  };

  std::vector<Guess> guesses_for(const IdColumn& column, const IdColumn* trained) const;

  schema::ValueRule rule_;
  std::size_t categories_ = 0;
  std::vector<IdColumn> columns_;
};

}  // namespace lockstep::data::checks
