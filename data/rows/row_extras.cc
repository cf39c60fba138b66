// The part of RowParser that reads a cell at a time: lists, times, weights and groups.
#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "base/hash.h"
#include "base/text.h"
#include "data/rows/row_parser.h"
#include "data/rows/sequences.h"
#include "data/values/bag_items.h"
#include "data/values/spelling.h"
#include "data/values/times.h"

namespace lockstep::data::rows {
namespace {

RowError abridged_list(const schema::Column& column, Place place) {
  return {place,
          fmt::format("a list in column {} has \"...\" in place of some items", quoted_text(column.name)),
          "save the arrays as lists, or the table as Parquet"};
}

std::optional<RowError> wrong_width(const schema::Column& column, std::size_t width, Place place) {
  const bool is_too_long = width > kMaxVectorWidth;
  if (!is_too_long && (column.length == 0 || width == column.length)) return std::nullopt;
  return RowError{place,
                  fmt::format("the vector in column {} has {}, {} {}", quoted_text(column.name),
                              counted(width, "element"),
                              is_too_long ? "and the limit is" : "but those in that column have",
                              with_commas(is_too_long ? kMaxVectorWidth : column.length)),
                  kMendOrSkip};
}

// A comma comes last, since it may be the decimal mark.
std::string_view divider_of_vector(const values::CellValue& cell) {
  const auto* text = std::get_if<std::string_view>(&cell);
  for (const std::string_view divider : {"|", ";", ","}) {
    if (text == nullptr || text->find(divider) != std::string_view::npos) return divider;
  }
  return " ";
}

}  // namespace

// A category's id is that of its text, so "007" would not be row 7.
std::optional<RowError> RowParser::check_index(const schema::Column& column, const values::CellValue& cell,
                                               Place place) const {
  if (column.indices == 0) return std::nullopt;
  std::string room;
  const std::string_view text = plan_.rule.category(cell, room);
  std::uint64_t index = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), index);
  if (error == std::errc() && end == text.data() + text.size() && index < column.indices &&
      (text.size() == 1 || text[0] != '0'))
    return std::nullopt;
  return RowError{
      place,
      fmt::format("the model takes column {} as indices from 0 to {}, and {} is none of them",
                  quoted_text(column.name), column.indices - 1, quoted_text(sighting(cell, place).text)),
      kMendOrSkip};
}

std::optional<RowError> RowParser::check_indices(const schema::RowRun& run) const {
  for (const Feature& feature : features_) {
    const schema::Column& column = feature.reader.column();
    for (std::size_t row = 0; column.indices > 0 && row < run.rows(); ++row) {
      if (auto fault = check_index(column, run.value(row, feature.reader.position()), run.place(row)))
        return fault;
    }
  }
  return std::nullopt;
}

std::optional<RowError> RowParser::add_bag(const Feature& feature, const values::CellValue& cell, Place place,
                                           ParsedChunk& out) const {
  const schema::Column& column = feature.reader.column();
  values::BagItems items(cell, column.divider, plan_.rule.version());
  std::string weighted_room;
  std::string room;
  while (std::optional<values::CellValue> item = items.next()) {
    values::Number weight{values::Number::Kind::kFinite, 1};
    const std::string_view text = column.weight_divider.empty() ? "" : plan_.rule.text(*item, weighted_room);
    if (const std::size_t at = text.rfind(column.weight_divider);
        !text.empty() && at != std::string_view::npos) {
      weight = values::read_plain_number(values::trim_cell(text.substr(at + column.weight_divider.size())),
                                         layout_.style.decimal);
      item = text.substr(0, at);
    }
    if (!weight.is_finite()) {
      return RowError{place,
                      fmt::format("the weight of {} in column {} is not a finite number", quoted_text(text),
                                  quoted_text(column.name)),
                      kMendOrSkip};
    }
    const std::string_view category = plan_.rule.category(*item, room);
    if (category.empty()) continue;
    if (auto fault = check_index(column, *item, place)) return fault;
    if (plan_.rule.is_rounded_id(*item)) return schema::rounded_id_fault(column, sighting(*item, place));
    out.rows.items.push_back(hash64(category, feature.reader.seed()));
    if (plan_.keep_text)
      out.texts.add({out.rows.items.back(), feature.index, place.line, category}, out.rows);
    out.rows.values.push_back(static_cast<float>(weight.value));
  }
  if (items.is_abridged()) return abridged_list(column, place);
  out.rows.ends.push_back(static_cast<std::uint32_t>(out.rows.items.size()));
  return std::nullopt;
}

// As line_up() takes it.
std::optional<RowError> RowParser::add_item(const Feature& feature, const values::CellValue& item,
                                            Place place, ParsedChunk& out) const {
  const schema::Column& column = feature.reader.column();
  std::string room;
  const std::string_view category = plan_.rule.category(item, room);
  std::uint64_t& id = out.rows.items.emplace_back(hash64(category, feature.reader.seed()));
  out.rows.values.push_back(category.empty() ? NAN : 1);
  if (category.empty()) return std::nullopt;
  if (column.items == ItemKind::kTimes) {
    std::int64_t time = 0;
    std::optional<RowError> fault = read_time(column, item, place, time);
    id = static_cast<std::uint64_t>(time);
    return fault;
  }
  if (column.items == ItemKind::kNumbers) {
    const values::Number number = plan_.rule.number(item, layout_.style);
    if (!number.is_finite() && number.kind != values::Number::Kind::kBoolean)
      return schema::number_fault(column, sighting(item, place));
    id = id_of_number(number.value, feature.reader.seed());
    return std::nullopt;
  }
  if (plan_.rule.is_rounded_id(item)) return schema::rounded_id_fault(column, sighting(item, place));
  if (plan_.keep_text) out.texts.add({id, feature.index, place.line, category}, out.rows);
  return std::nullopt;
}

std::optional<RowError> RowParser::add_sequence(const Feature& feature, const values::CellValue& cell,
                                                Place place, ParsedChunk& out) const {
  const schema::Column& column = feature.reader.column();
  std::string room;
  const std::size_t items_before = out.rows.items.size();
  // A cell such as "NA" is an empty list, and not a list of one missing item.
  const bool is_missing =
      std::holds_alternative<std::string_view>(cell) && plan_.rule.category(cell, room).empty();
  values::BagItems items(is_missing ? values::CellValue() : cell, column.divider, plan_.rule.version());
  while (const std::optional<values::CellValue> item = items.next()) {
    if (items.is_abridged()) return abridged_list(column, place);
    if (auto fault = add_item(feature, *item, place, out)) return fault;
  }
  // What ends such a text may be a missing item, or nothing. line_up() takes it as whichever fits.
  const auto* text = std::get_if<std::string_view>(&cell);
  if (!items.is_list() &&
      (out.rows.items.size() == items_before || (text != nullptr && text->ends_with(column.divider)))) {
    if (auto fault = add_item(feature, {}, place, out)) return fault;
  }
  out.rows.ends.push_back(static_cast<std::uint32_t>(out.rows.items.size()));
  return std::nullopt;
}

std::optional<RowError> RowParser::add_vector(const schema::Column& column, const values::CellValue& cell,
                                              Place place, ParsedChunk& out) const {
  std::vector<float>& elements = out.rows.vectors;
  const std::size_t first = elements.size();
  const auto* text = std::get_if<std::string_view>(&cell);
  const bool is_missing =
      text != nullptr && plan_.rule.number(cell, layout_.style).kind == values::Number::Kind::kMissing;
  const std::string_view divider = divider_of_vector(cell);
  values::BagItems items(is_missing ? values::CellValue() : cell,
                         divider == " " && text->starts_with('[') ? "," : divider, plan_.rule.version());
  while (const std::optional<values::CellValue> item = items.next()) {
    if (items.is_abridged()) return abridged_list(column, place);
    const auto* word = std::get_if<std::string_view>(&*item);
    if (word != nullptr && word->empty() && divider == " " && !items.is_list()) continue;
    if (auto fault = check_index(column, *item, place)) return fault;
    if (const auto* single = std::get_if<float>(&*item); single != nullptr && std::isfinite(*single)) {
      elements.push_back(*single + 0.0F);
      continue;
    }
    const values::Number number =
        plan_.rule.number(*item, {divider == "," || items.is_list() ? '.' : layout_.style.decimal});
    if (!number.is_finite()) {
      return RowError{place,
                      fmt::format("element {} of the vector in column {} is {}, and not a finite number",
                                  elements.size() - first + 1, quoted_text(column.name),
                                  quoted_text(sighting(*item, place).text)),
                      kMendOrSkip};
    }
    elements.push_back(static_cast<float>(number.value));
  }
  const std::size_t width = elements.size() - first;
  elements.resize(first + column.length);
  if (column.length == 0 && out.vector_width == 0 && width <= kMaxVectorWidth) out.vector_width = width;
  return width == 0 ? check_index(column, {}, place) : wrong_width(column, width, place);
}

std::optional<RowError> RowParser::read_time(const schema::Column& column, const values::CellValue& cell,
                                             Place place, std::int64_t& time) const {
  std::string room;
  time = kNoTime;
  if (plan_.rule.category(cell, room).empty()) {
    if (!column.is_required) return std::nullopt;
    return RowError{place, fmt::format("the time in column {} is missing", quoted_text(column.name)),
                    kMendOrSkip};
  }
  time = values::moment_of(cell, layout_.style.decimal).value_or(kNoTime);
  if (time != kNoTime) return std::nullopt;
  return RowError{
      place,
      fmt::format("{} in column {} cannot be read as a time", quoted_text(sighting(cell, place).text),
                  quoted_text(column.name)),
      "write it as in 2024-01-31 09:30:00, or as seconds since 1970; or set data.bad_rows = \"skip\""};
}

std::optional<RowError> RowParser::add_weight(const schema::Column& column, const values::CellValue& cell,
                                              Place place, RowBlock& rows) const {
  const values::Number weight = plan_.rule.number(cell, layout_.style);
  if (weight.kind == values::Number::Kind::kUnclear)
    return schema::number_fault(column, sighting(cell, place));
  if ((!weight.is_finite() && weight.kind != values::Number::Kind::kBoolean) || weight.value < 0) {
    return RowError{place,
                    fmt::format("the weight {} in column {} is not a finite number of 0 or more",
                                quoted_text(sighting(cell, place).text), quoted_text(column.name)),
                    kMendOrSkip};
  }
  rows.weights.push_back(static_cast<float>(weight.value));
  return std::nullopt;
}

std::optional<RowError> RowParser::add_extra(const Feature& feature, const values::CellValue& cell,
                                             Place place, ParsedChunk& out) const {
  const schema::Column& column = feature.reader.column();
  if (column.role == schema::ColumnRole::kBag)
    return column.sequence.empty() ? add_bag(feature, cell, place, out)
                                   : add_sequence(feature, cell, place, out);
  if (column.role == schema::ColumnRole::kVector) return add_vector(column, cell, place, out);
  if (column.role == schema::ColumnRole::kTime || column.role == schema::ColumnRole::kOrder)
    return read_time(column, cell, place, out.rows.times.emplace_back());
  if (column.role == schema::ColumnRole::kWeight) return add_weight(column, cell, place, out.rows);
  std::string room;
  if (column.role == schema::ColumnRole::kCopied) {
    const std::string_view text = values::written(cell, plan_.rule.version(), room);
    out.copied.push_back(room.empty() ? text : out.spare.emplace_back(text));
    return std::nullopt;
  }
  if (plan_.rule.is_rounded_id(cell)) return schema::rounded_id_fault(column, sighting(cell, place));
  (column.role == schema::ColumnRole::kGroup ? out.rows.groups : out.rows.split_groups)
      .push_back(hash64(plan_.rule.category(cell, room), 0));
  return std::nullopt;
}

std::optional<RowError> RowParser::add_extras(const schema::RowRun& run, ParsedChunk& out) const {
  for (std::size_t row = 0; !extras_.empty() && row < run.rows(); ++row) {
    for (const Feature& extra : extras_) {
      if (auto fault = add_extra(extra, run.value(row, extra.reader.position()), run.place(row), out))
        return fault;
    }
    if (bags_.empty()) continue;
    const bool has_time = count_of(schema::ColumnRole::kTime) > 0 && out.rows.times.back() != kNoTime;
    if (auto cause = line_up(bags_, plan_.rule.version(),
                             has_time ? std::optional(out.rows.times.back()) : std::nullopt, out.rows)) {
      return RowError{run.place(row), *cause,
                      "mend the row; or if they are two sequences, set the first to \"\" in data.sides"};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::data::rows
