#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "job/model_spec.h"

namespace lockstep::init {

// Where the weights of an earlier model go in one that reads other columns. A weight that reads an added
// column starts at zero, so that the scores are at first the earlier model's.
struct ColumnChanges {
  static constexpr std::size_t kNone = SIZE_MAX;

  // A parameter, as a matrix: for each row and each column, the earlier one, or kNone.
  struct Parameter {
    std::vector<std::size_t> rows;
    std::vector<std::size_t> columns;
    std::size_t earlier_rows = 0;
    std::size_t earlier_columns = 0;
    bool starts_at_zero = true;  // Otherwise what is new starts as it would without model.init.
  };

  // A table of buckets, whose ids count the number features.
  struct Buckets {
    std::vector<std::size_t> features;  // For each earlier one, its place now, or kNone.
    float factor = 1;                   // For a mean over more or fewer of them.
  };

  // Throws if a layer mixes the columns in a way that it cannot follow.
  ColumnChanges(const ModelSpec& earlier, const ModelSpec& now, const Origin& where);
  ColumnChanges() = default;

  std::vector<std::string> added;
  std::vector<std::string> dropped;
  std::vector<std::string> pooling_layers;      // They pool the columns that changed, with no weight between.
  std::map<std::string, Parameter> parameters;  // By name, those that do not carry over as they are.
  std::map<std::string, Buckets> tables;
};

}  // namespace lockstep::init
