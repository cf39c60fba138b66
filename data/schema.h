#pragma once

#include <cstdint>
#include <map>
#include <memory>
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

// What the items of a sequence are. Numbers and times become the ids of their buckets.
enum class ItemKind : std::uint8_t { kIds, kNumbers, kTimes };

struct BagColumn {
  std::string name;
  std::string divider = "|";
  std::string weight_divider;  // Empty if its items have no weights.
  // For a sequence, the one that it lines up with, which may be itself. A plain bag has none.
  std::string sequence;
  ItemKind items = ItemKind::kIds;
};

inline constexpr std::size_t kMaxSequences = 64;
inline constexpr std::size_t kMaxVectorWidth = 16'384;

struct VectorColumn {
  std::string name;
  std::size_t width = 0;
  float factor = 1;  // Of every element.
};

// A column of times. In a table it gives a flag for each hour and each weekday in UTC, and then its age.
struct TimeColumn {
  static constexpr std::size_t kFeatures = 24 + 7 + 1;

  std::string name;
  std::int64_t earliest = 0;  // In the training samples, in microseconds since 1970.
  std::int64_t latest = 0;
};

// A log of events. Its samples have the user as their one category, and the user's items as their first bag.
struct EventLog {
  std::uint64_t items = 0;  // How many distinct ones the training files have.
  bool in_windows = false;
};

struct LabelClass {
  std::string name;
  std::uint64_t count = 0;  // In the training samples.
};

// One thing that a model predicts.
struct LearningTask {
  TaskKind kind = TaskKind::kBinary;
  std::string label;
  std::vector<LabelClass> classes;  // By number; for binary, the negative then the positive.
  double mean = 0;                  // For regression.
  double deviation = 1;             // Always above 0.
  // For binary, every spelling of each class.
  std::vector<std::string> positive;
  std::vector<std::string> negative;
  bool is_centred = false;     // Whether samples hold each label less the mean.
  double weight = 1;           // Of its loss, among several.
  std::size_t vocabulary = 0;  // For the next token, which has no classes.

  // What a regression's label exceeds its sample's by. A float alone would round 1.7e9 to the nearest 128.
  double origin() const { return is_centred ? mean : 0; }
  // How many scores it takes for each sample, or for each position of a text.
  std::size_t scores() const {
    if (kind == TaskKind::kNextToken) return vocabulary;
    return kind == TaskKind::kMulticlass || kind == TaskKind::kNextByte ? classes.size() : 1;
  }
};

// How rows become samples. It is stored in the model, and is all that reading more data needs.
struct Schema {
  // libsvm rows have entries, and no numbers, categories or bags.
  InputKind format = InputKind::kTable;
  std::vector<LearningTask> tasks = {LearningTask()};
  std::vector<NumberColumn> numbers;  // Sorted by name, with n2 before n10; so are the categories.
  std::vector<std::string> categories;
  // Text and sequences have no columns. Their numbers are `context` bytes or tokens, or as many vectors.
  std::size_t context = 0;
  std::size_t vector_width = 0;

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
  bool allows_unseen = false;
  RuleVersion rule = RuleVersion::kLatest;

  std::size_t longest = 0;            // How many of a sequence's last items are read.
  std::vector<VectorColumn> vectors;  // Sorted by name.
  std::optional<TimeColumn> time;
  std::optional<EventLog> events;
  // By name, the columns whose values must be whole numbers below a bound.
  std::map<std::string, std::uint64_t> indices;

  // Of a model of tokens.
  std::shared_ptr<const std::string> tokenizer;  // The content of a tokenizer.json, if it has one.
  std::vector<std::uint32_t> end_tokens;         // Each ends a text. Documents are given the first.
  TokenFiles token_files;

  bool is_of_tokens() const { return task().kind == TaskKind::kNextToken; }
  // The only task, or the first of several.
  LearningTask& task() { return tasks.front(); }
  const LearningTask& task() const { return tasks.front(); }
  // A model of the first rule predicts as it always has.
  bool refuses_misspelt_ids() const { return !allows_unseen && rule != RuleVersion::kFirst; }
  // As a model stores it: without what tells only how the files were spelled, such as a name's letter case.
  Schema canonical() const;

  // The width of Batch::numbers: a feature for each number, the flags of those that have one, the vectors,
  // and those of the time.
  // With a context, the bytes, the tokens or the vectors.
  std::size_t number_features() const;

  // The places among the bags of the sequences that line up with no other.
  std::vector<std::size_t> sequences() const;

  // Holds no path, so the same samples give the same text wherever they lie.
  std::string to_json() const;
  static Schema from_json(std::string_view text, const Origin& where);
};

// The table id of one category of one column, from the cell's text as it stands in a file.
// Every missing cell has the id of the empty text.
std::uint64_t category_id(std::string_view column, std::string_view text,
                          RuleVersion rule = RuleVersion::kLatest);

}  // namespace lockstep
