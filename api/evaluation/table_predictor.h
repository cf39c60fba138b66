#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "api/evaluation/predictor.h"
#include "api/evaluation/unseen_ids.h"
#include "data/loading/row_stream.h"

namespace lockstep::evaluation {

// Answers for tables in memory, which may be as small as one row. Safe from any thread. It needs the
// predictor for as long as it lives.
class TablePredictor {
 public:
  struct Answers {
    std::vector<double> values;  // As append_answers() gives them, for each row.
    std::vector<UnseenIds::Count> ids;
  };

  explicit TablePredictor(const Predictor& predictor) : predictor_(predictor), unseen_(predictor.model()) {}

  // Throws if the model knows the ids in another spelling.
  Answers predict(const data::loading::TypedTable& table) const;

 private:
  Answers predict(const Samples& samples) const;

  const Predictor& predictor_;
  UnseenIds unseen_;
  // Callers send the same columns each time.
  mutable std::atomic<std::shared_ptr<const data::loading::TableReader>> reader_;
};

}  // namespace lockstep::evaluation
