#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/spec.h"

namespace lockstep {

inline constexpr std::size_t kByteValues = 256;

struct NumberColumn {
  std::string name;
  Scaling scaling = Scaling::kStandard;
  float shift = 0;  // A feature is (transformed value - shift) * factor.
  float factor = 1;
  bool flags_missing = false;  // Whether a second feature says that the cell was empty.
};

// A libsvm index whose values are scaled as a column's are.
struct ScaledIndex {
  std::uint64_t id = 0;
  NumberColumn rule;
};

struct BagColumn {
  std::string name;
  std::string divider = "|";
  std::string weight_divider;  // Empty if its items have no weights.
};

struct LabelClass {
  std::string name;
  std::uint64_t count = 0;  // In the training samples.
};

// How rows become samples. It is stored in the model, and is all that reading more data needs.
struct Schema {
  // libsvm rows have entries, and no numbers, categories or bags.
  InputKind format = InputKind::kTable;
  TaskKind task = TaskKind::kBinary;
  std::string label;
  std::vector<LabelClass> classes;    // By number; for binary, the negative then the positive.
  double label_mean = 0;              // For regression.
  double label_deviation = 1;         // Always above 0.
  std::vector<NumberColumn> numbers;  // Sorted by name, with n2 before n10; so are the categories.
  std::vector<std::string> categories;
  // Text and sequences have no columns. Their numbers are `context` bytes, or as many vectors.
  std::size_t context = 0;
  std::size_t vector_width = 0;

  // For binary, every spelling of each class.
  std::vector<std::string> positive;
  std::vector<std::string> negative;
  std::optional<std::vector<std::string>> missing;  // data.missing
  std::vector<std::string> columns;                 // data.columns
  Dialect dialect;                                  // Its separator is tried before the usual ones.
  std::optional<char> decimal;                      // For a file whose own numbers do not tell.

  std::vector<BagColumn> bags;  // Sorted by name.
  // Lists of categories and bags whose ids are all hashed with the first one's name.
  std::vector<std::vector<std::string>> shared;
  std::string weight;                       // The column of sample weights, if there is one.
  std::string group;                        // The column of groups, if there is one.
  bool has_fields = false;                  // Whether entries are written as libffm's.
  Scaling entry_scaling = Scaling::kNone;   // See data/statistics/entry_scaling.h.
  std::vector<ScaledIndex> scaled_indices;  // By id.
  bool centres_labels = false;              // Whether samples hold each label less the mean.
  bool allows_unseen = false;
  RuleVersion rule = RuleVersion::kLatest;

  // What a regression's label exceeds its sample's by. A float alone would round 1.7e9 to the nearest 128.
  double label_origin() const { return centres_labels ? label_mean : 0; }

  // A model of the first rule predicts as it always has.
  bool refuses_misspelt_ids() const { return !allows_unseen && rule != RuleVersion::kFirst; }
  // As a model stores it: without what tells only how the files were spelled, such as a name's letter case.
  Schema canonical() const;

  // The width of Batch::numbers: a feature for each number, then the flags of those that have one.
  // With a context, the bytes or the vectors.
  std::size_t number_features() const;

  // Holds no path, so the same samples give the same text wherever they lie.
  std::string to_json() const;
  static Schema from_json(std::string_view text, const Origin& where);
};

// The table id of one category of one column, from the cell's text as it stands in a file.
// Every missing cell has the id of the empty text.
std::uint64_t category_id(std::string_view column, std::string_view text,
                          RuleVersion rule = RuleVersion::kLatest);

}  // namespace lockstep
