#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "data/row_error.h"
#include "data/schema.h"
#include "data/spec.h"
#include "data/values/cells.h"

namespace lockstep::data::schema {

// A label before the task is known: a number's bits, or a NaN that holds the hash of a lower-cased text.
// So "1", "+1" and "1.0" are one label, and so are "Yes" and "yes".
using LabelKey = std::uint64_t;

// Where one of several tasks has no label. No text has this key.
inline constexpr LabelKey kMissingLabel = 0x7FF8000000000000U;

LabelKey label_key(const values::Number& number, std::string_view text);
LabelKey label_key(std::string_view name);

// The labels that some rows hold.
struct LabelSurvey {
  struct Seen {
    std::uint64_t count = 0;
    QuotedCell first;

    static auto fields(auto& self) { return std::tie(self.count, self.first); }
  };

  std::unordered_map<LabelKey, Seen> values;  // Incomplete once there are too many to be classes.
  std::uint64_t numbers = 0;
  std::uint64_t texts = 0;
  std::optional<QuotedCell> first_text;

  void add(LabelKey key, std::string_view text, Place place);
  // `later` covers rows after all of these.
  void merge(const LabelSurvey& later);
  static auto fields(auto& self) { return std::tie(self.values, self.numbers, self.texts, self.first_text); }
};

// What a job says of one task.
struct LabelSpec {
  // That of the label at this place in data.label.
  LabelSpec(const DataSpec& spec, std::size_t place);

  std::optional<TaskKind> task;
  std::vector<std::string> positive;
  double weight = 1;
  std::uint64_t edition = kLatestEdition;
  std::uint64_t classes = 0;  // As in DataSpec.
  // For messages.
  std::string task_key = "model.task";
  std::string positive_key = "data.positive";
  Origin positive_origin;
  std::string of_column;  // Among several, such as ` in column "click"`.
};

// The first label that does not belong with the rest: text among numbers, or a rare third value.
std::optional<RowError> stray_label(const LabelSurvey& survey, const LabelSpec& spec);

// Sets the task's kind and classes, from all labels but the strays. `source` is where they come from.
void infer_task(const LabelSurvey& survey, const LabelSpec& spec, const Origin& source, LearningTask& task);

bool has_numbered_classes(const LearningTask& task);
// The remedy for a class that training lacks: `usual`, after the other task if the classes are numbers.
std::string remedy_for_class(const LearningTask& task, const std::string& usual);

// Turns labels into what a model trains on.
class LabelCoder {
 public:
  LabelCoder() = default;
  explicit LabelCoder(const LearningTask& task);

  // Nothing for a label that the task does not know, and a NaN for a missing one.
  std::optional<float> code(LabelKey key) const;
  RowError unknown(const QuotedCell& label) const;
  static auto fields(auto& self) {
    return std::tie(self.is_regression_, self.origin_, self.classes_, self.remedy_);
  }

 private:
  bool is_regression_ = false;
  double origin_ = 0;
  std::unordered_map<LabelKey, float> classes_;
  std::string remedy_;
};

// One for each task.
std::vector<LabelCoder> coders_of(const Schema& schema);

}  // namespace lockstep::data::schema
