#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/evaluation/recommender.h"
#include "api/evaluation/table_predictor.h"
#include "api/export/model_version.h"
#include "api/server/inference_response.h"

namespace lockstep::server {

// One version of a model, ready to answer. It never changes, and is safe from any thread.
class ServedModel {
 public:
  struct Result {
    std::vector<OutputTensor> outputs;
    std::vector<evaluation::UnseenIds::Count> ids;
  };

  // Throws for a model that reads no columns. `source` names it in that error.
  ServedModel(exports::Version version, const Origin& source);
  ServedModel(const ServedModel&) = delete;
  ServedModel& operator=(const ServedModel&) = delete;

  const std::string& version() const { return version_; }
  // It then ranks all items for each request, which takes a while.
  bool recommends() const { return recommender_.has_value(); }
  // The "inputs" and the "outputs" of its metadata.
  Json signature() const;

  Result answer(const InferenceRequest& request) const;

 private:
  Result predict(const InferenceRequest& request) const;
  Result recommend(const InferenceRequest& request) const;

  std::string version_;
  evaluation::Predictor predictor_;
  evaluation::TablePredictor of_tables_{predictor_};
  evaluation::UnseenIds unseen_{predictor_.model()};
  std::optional<evaluation::Recommender> recommender_;
};

}  // namespace lockstep::server
