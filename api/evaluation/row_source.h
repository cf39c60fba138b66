#pragma once

#include <string>
#include <variant>
#include <vector>

#include "api/evaluation/predictor.h"
#include "data/loading/row_stream.h"

namespace lockstep::evaluation {

// Files, or a table in memory.
using RowSource = std::variant<std::vector<std::string>, data::loading::TypedTable>;

// Throws for a model that cannot read a table in memory.
void expect_columns(const Schema& schema);

// These two throw if the model knows the ids in another spelling.
std::shared_ptr<const Samples> samples_for(const StoredModel& model, const data::loading::TypedTable& table);
data::loading::UserHistories histories_for(const StoredModel& model, const RowSource& events,
                                           const ReadProgress& progress = {});

}  // namespace lockstep::evaluation
