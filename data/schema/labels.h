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

// The first label that does not belong with the rest: text among numbers, or a rare third value.
std::optional<RowError> stray_label(const LabelSurvey& survey, const DataSpec& spec);

// Sets the schema's task and classes, from all labels but the strays. `source` is where they come from.
void infer_task(const LabelSurvey& survey, const DataSpec& spec, const Origin& source, Schema& schema);

bool has_numbered_classes(const Schema& schema);
// The remedy for a class that training lacks: `usual`, after the other task if the classes are numbers.
std::string remedy_for_class(const Schema& schema, const std::string& usual);

// Turns labels into what a model trains on.
class LabelCoder {
 public:
  LabelCoder() = default;
  explicit LabelCoder(const Schema& schema);

  // Nothing for a label that the schema does not know.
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

}  // namespace lockstep::data::schema
