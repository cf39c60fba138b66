#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/spec.h"
#include "data/values/cells.h"
#include "data/values/value.h"

namespace lockstep::data::schema {

// Turns a value into a feature, the same by whatever route it came. Stored models depend on every answer, so
// a change needs a new version. A text that is returned may lie in `room`.
class ValueRule {
 public:
  ValueRule() = default;
  ValueRule(RuleVersion version, const std::optional<std::vector<std::string>>& missing);

  RuleVersion version() const { return version_; }
  bool is_first() const { return version_ == RuleVersion::kFirst; }
  const values::MissingTexts& missing() const { return missing_; }
  // Whether data.missing has numbers, which match in any spelling.
  bool has_missing_numbers() const { return !missing_numbers_.empty(); }

  values::Number number(const values::CellValue& value, values::NumberStyle style) const;
  // The same for a text that is trimmed.
  values::Number number_in_cell(std::string_view text, values::NumberStyle style) const;
  // The text that its id is hashed from, which is empty if it is missing.
  std::string_view category(const values::CellValue& value, std::string& room) const;
  // For a label or a message.
  std::string_view text(const values::CellValue& value, std::string& room) const;
  // Whether it would be the id of other values too.
  bool is_rounded_id(const values::CellValue& value) const;

  static auto fields(auto& self) { return std::tie(self.version_, self.missing_, self.missing_numbers_); }

 private:
  values::Number unless_missing(double number) const;

  RuleVersion version_ = RuleVersion::kLatest;
  values::MissingTexts missing_;
  std::vector<double> missing_numbers_;
};

}  // namespace lockstep::data::schema
