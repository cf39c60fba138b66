#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"

namespace lockstep {

enum class TaskKind : std::uint8_t { kBinary, kMulticlass, kRegression, kNextByte, kNextItem, kNextToken };
// What a sample is made of: a table's row in any file format, libsvm's entries, or a text.
enum class InputKind : std::uint8_t { kTable, kLibsvm, kText };
enum class Synthetic : std::uint8_t { kNone, kClicks, kSequences, kBytes };
enum class Scaling : std::uint8_t { kNone, kStandard, kLog };
enum class Split : std::uint8_t { kTail, kRandom, kGroup, kTime, kLast };

// Which values are one feature (docs/reference/data.md). A model keeps the version that it was trained with.
enum class RuleVersion : std::uint8_t { kFirst = 1, kLatest = 2 };

inline constexpr std::string_view kPlainText = "text";
inline constexpr std::string_view kTokenIds = "tokens";
inline constexpr std::string_view kJsonLines = "jsonl";

inline constexpr std::uint64_t kMaxVocabulary = std::uint64_t{1} << 20;

enum class TokenType : std::uint8_t { kU16, kU32 };

// How the files of a model of tokens are written, as far as a job says.
struct TokenFiles {
  std::optional<TokenType> type;  // Of a file of ids that has no header.
  // The keys of JSON Lines.
  std::optional<std::string> text;
  std::optional<std::string> prompt;
  std::optional<std::string> answer;

  static auto fields(auto& self) { return std::tie(self.type, self.text, self.prompt, self.answer); }
};

// How text files are written, as far as a job says.
struct Dialect {
  std::optional<std::string> encoding;  // Of those that are not UTF-8.
  std::optional<std::string> separator;
  std::optional<std::string> quote;  // These two are one character, or empty for none.
  std::optional<std::string> escape;

  static auto fields(auto& self) { return std::tie(self.encoding, self.separator, self.quote, self.escape); }
};

// A sequence is thousands of numbers, so there are fewer of them.
constexpr std::uint64_t default_samples(Synthetic kind) {
  return kind == Synthetic::kSequences ? 2048 : 131072;
}

// Defaults change by editions, so that a run can keep those that it began with.
inline constexpr std::uint64_t kFirstEdition = 1;
inline constexpr std::uint64_t kLatestEdition = 2;

// Asks for a slice of the training rows, if their count is within these bounds.
struct SliceWanted {
  std::uint64_t fewest_rows = 0;
  std::uint64_t most_rows = ~std::uint64_t{0};

  static auto fields(auto& self) { return std::tie(self.fewest_rows, self.most_rows); }
};

// The samples that are measured while training: files, a fraction of the rows, or a slice that we choose.
struct Validation {
  std::vector<std::string> files;
  double fraction = 0;
  std::optional<SliceWanted> slice;
};

// For some columns, by name or glob, the text that divides their cells.
using Dividers = std::vector<std::pair<std::string, std::string>>;

// [model.tasks.NAME]
struct TaskSpec {
  std::string name;
  std::optional<TaskKind> task;
  std::optional<double> weight;
  std::vector<std::string> positive;

  static auto fields(auto& self) { return std::tie(self.name, self.task, self.weight, self.positive); }
};

// A column that an imported program reads, and takes as it is.
struct ProgramColumn {
  enum class Kind : std::uint8_t { kNumber, kCategory, kVector, kBag };

  std::string name;
  Kind kind = Kind::kNumber;
  std::uint64_t width = 0;    // Of a vector.
  std::uint64_t indices = 0;  // Unless it is 0, the values are whole numbers below it.

  static auto fields(auto& self) { return std::tie(self.name, self.kind, self.width, self.indices); }
};

// The [data] table of a job, as the user wrote it. What is empty is inferred.
struct DataSpec {
  // Paths, with globs resolved; but with `follow`, the folders and globs to watch.
  std::vector<std::string> train;
  bool follow = false;
  std::optional<std::string> replay;  // The folder of a run's record of arrivals.
  bool follows_on = false;            // After those arrivals, since they are this run's own so far.
  // If it is set, it throws for a followed file that is out of bounds.
  std::function<void(const std::string& path)> admit;
  std::vector<std::string> test;
  double holdout = 0;
  Validation valid;
  Split split = Split::kTail;
  std::string split_column;           // For Split::kGroup.
  std::optional<std::string> format;  // The name of a FileFormat.
  Dialect dialect;
  std::optional<char> decimal;     // '.' or ','.
  std::vector<std::string> label;  // Several make several tasks.
  std::vector<std::string> positive;
  std::vector<std::string> numbers;  // Names or globs, in any letter case; so are the next three.
  std::vector<std::string> categories;
  std::vector<std::string> ignore;
  std::vector<std::pair<std::string, Scaling>> scale;
  std::optional<std::vector<std::string>> missing;
  std::vector<std::string> columns;
  std::optional<std::string> weight;
  std::optional<std::string> group;
  Dividers bags;         // Between a bag's items.
  Dividers bag_weights;  // Between an item and its weight.
  Dividers sequences;    // Between the items of a bag that keeps its order.
  std::vector<std::pair<std::string, std::string>>
      sides;  // The sequence that each lines up with, or "" for none.
  std::vector<std::string> vectors;
  std::optional<std::string> time;
  std::optional<std::string> event_user;
  std::optional<std::string> event_item;
  std::optional<std::string> tokenizer;  // The path of a tokenizer.json.
  std::optional<std::string> end_token;
  TokenFiles token_files;
  bool keep_text = false;
  bool shuffle = true;
  bool skip_bad_rows = false;
  bool names_a_folder = false;  // Which its paths no longer show.
  bool allows_unseen = false;   // Even ids that seem to be known ones in another spelling.
  Synthetic synthetic = Synthetic::kNone;
  std::uint64_t samples = 0;  // How many synthetic ones.

  std::optional<TaskKind> task;  // model.task
  std::uint64_t context = 0;  // model.context: the positions in a sample of text, or the most in a sequence.
  std::uint64_t vocabulary = 0;  // model.vocab
  bool is_for_language_model = false;
  std::vector<TaskSpec> tasks;
  bool in_windows = false;         // Whether a sample of events is a run of them, each of which is learnt.
  std::uint64_t vector_width = 0;  // The floats at each position of a synthetic sequence.
  std::uint64_t seed = 0;
  std::uint64_t edition = kLatestEdition;
  std::optional<RuleVersion> rule_of_init;
  std::vector<std::vector<std::string>> shared;  // tables.shared
  // With model.program, these are the only features. The label is then taken as it is too, so one that is a
  // number is its class's number, below `classes`.
  std::vector<ProgramColumn> program_columns;
  std::uint64_t classes = 0;

  // Where each key was set, by its full name ("data.label"); "" is the job file itself.
  std::map<std::string, Origin> origins;

  RuleVersion rule() const {
    return rule_of_init.value_or(edition == kFirstEdition ? RuleVersion::kFirst : RuleVersion::kLatest);
  }
  bool is_synthetic() const { return synthetic != Synthetic::kNone; }
  bool is_text() const {
    if (is_synthetic()) return synthetic == Synthetic::kBytes;
    return format == kPlainText || format == kTokenIds || (format == kJsonLines && is_for_language_model);
  }
  bool has_context() const { return is_text() || synthetic == Synthetic::kSequences; }
  bool is_event_log() const { return event_user || event_item; }
  bool has_sequences() const { return is_event_log() || !sequences.empty(); }
  bool is_split() const { return holdout > 0 || valid.fraction > 0; }

  Origin origin_of(const std::string& key) const {
    auto found = origins.find(key);
    if (found == origins.end()) found = origins.find("");
    return found == origins.end() ? Origin{} : found->second;
  }
};

}  // namespace lockstep
