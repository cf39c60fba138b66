#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "api/evaluation/row_source.h"

namespace lockstep::evaluation {

// One layer's value for each row, as a vector. Of a sequence, it is that of the last position. A model of
// events gives one for each user, but the layer that holds the items gives the row of each row's item.
class Embedder {
 public:
  // `texts` is [rows, text_columns()].
  using Take = std::function<void(std::span<const std::string> texts, std::span<const float> vectors)>;

  // `copied` are columns of files. `where` is that of the layer's name.
  Embedder(const StoredModel& model, const std::string& layer, std::vector<std::string> copied,
           const Origin& where);

  std::size_t width() const;
  bool is_by_user() const { return predictor_.schema().events && !is_by_item_; }
  // "user" or "item" for a model of events, and then the copied columns.
  std::vector<std::string> text_columns() const;

  // A table in memory has no texts but the users'.
  void embed(const RowSource& rows, const Take& take, const ReadProgress& progress = {}) const;

 private:
  std::vector<float> vectors_of(const Samples& samples) const;
  void embed_files(const std::vector<std::string>& paths, const Take& take,
                   const ReadProgress& progress) const;

  bool is_by_item_;
  Predictor predictor_;
  std::vector<std::string> copied_;
};

}  // namespace lockstep::evaluation
