#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "api/evaluation/row_source.h"
#include "data/cache/category_texts.h"

namespace lockstep::evaluation {

inline constexpr std::size_t kMaxRecommendations = 10'000;

// The best items for each user of an event log, of all that the user has not had.
class Recommender {
 public:
  struct Item {
    std::string_view text;
    float score = 0;
  };
  using Take = std::function<void(const std::string& user, std::span<const Item> best)>;

  // It needs the predictor for as long as it lives. `run` is where that came from.
  Recommender(const Predictor& predictor, const std::string& run);
  Recommender(const Predictor& predictor, data::cache::CategoryTexts texts, const Origin& source);

  // From now on, only these. Returns how many of them the model does not know, and throws if it knows none.
  std::size_t limit_to(std::vector<std::uint64_t> ids, const Origin& source);
  // The ids of a file with the items' column, or with an item on each line.
  std::vector<std::uint64_t> read_items(const std::string& path) const;
  std::uint64_t id_of(std::string_view item) const;

  // Users come in the order of their ids.
  void recommend(const data::loading::UserHistories& users, std::size_t top, const Take& take) const;

 private:
  const Predictor& predictor_;
  data::cache::CategoryTexts texts_;
  RowSet items_;
};

}  // namespace lockstep::evaluation
