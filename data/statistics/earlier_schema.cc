#include "data/statistics/earlier_schema.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "data/schema/labels.h"
#include "data/statistics/statistics.h"

namespace lockstep::data::statistics {
namespace {

Error contradiction(const DataSpec& spec, const std::string& key, const std::string& what) {
  return bad_input(spec.origin_of(key), "the model of model.init was trained with " + what,
                   "leave " + key + " as it was, or remove model.init");
}

std::string role_key(schema::ColumnRole role) {
  if (role == schema::ColumnRole::kBag) return "data.bags";
  if (role == schema::ColumnRole::kWeight) return "data.weight";
  if (role == schema::ColumnRole::kLabel) return "data.label";
  return role == schema::ColumnRole::kNumber     ? "data.numbers"
         : role == schema::ColumnRole::kCategory ? "data.categories"
                                                 : "data.ignore";
}

void expect_positives(const Schema& earlier, const DataSpec& spec) {
  const schema::LabelCoder coder(earlier);
  for (const std::string& name : spec.positive) {
    if (earlier.task != TaskKind::kBinary || coder.code(schema::label_key(name)).value_or(0) == 0)
      throw contradiction(spec, "data.positive", "no positive label " + quoted_text(name));
  }
}

}  // namespace

DataSpec with_settings_of(const Schema& earlier, DataSpec spec) {
  if (spec.task.value_or(earlier.task) != earlier.task)
    throw contradiction(spec, "model.task", "another task");
  if (spec.has_context() != (earlier.context > 0) || spec.is_text() != (earlier.format == InputKind::kText))
    throw contradiction(spec, "data.train", "another kind of data");
  if (spec.has_context() && spec.context == 0) spec.context = earlier.context;
  if (spec.shared.empty()) spec.shared = earlier.shared;
  spec.rule_of_init = earlier.rule;
  if (!spec.dialect.encoding) spec.dialect.encoding = earlier.dialect.encoding;
  if (spec.is_synthetic() || spec.is_text()) return spec;
  expect_positives(earlier, spec);
  if (!spec.missing) spec.missing = earlier.missing;
  if (earlier.format != InputKind::kTable) return spec;
  if (!spec.label) spec.label = earlier.label;
  if (spec.columns.empty()) spec.columns = earlier.columns;
  for (const BagColumn& bag : earlier.bags) {
    const auto names_it = [&](const auto& rule) {
      return values::name_key(rule.first) == values::name_key(bag.name);
    };
    if (std::ranges::none_of(spec.bags, names_it)) spec.bags.emplace_back(bag.name, bag.divider);
    if (std::ranges::none_of(spec.bag_weights, names_it) && !bag.weight_divider.empty())
      spec.bag_weights.emplace_back(bag.name, bag.weight_divider);
  }
  return spec;
}

void follow_columns(const Schema& earlier, const DataSpec& spec, const formats::FileLayout& file,
                    std::span<schema::Column> columns) {
  if (earlier.format != InputKind::kTable) return;
  const std::vector<schema::Column> known = schema::model_columns(earlier, false);
  schema::find_columns(known, file);
  std::map<std::string, std::size_t> places;
  for (const schema::Column& column : known) places.emplace(values::name_key(column.name), places.size());
  std::size_t features = 0;
  for (schema::Column& column : columns) {
    if (column.role == schema::ColumnRole::kGroup || column.role == schema::ColumnRole::kSplit) continue;
    const auto place = places.find(values::name_key(column.name));
    const bool is_open = std::exchange(column.is_open, false);
    if (place == places.end()) {
      if (column.is_feature())
        throw contradiction(spec, role_key(column.role), "no feature " + quoted_text(column.name));
      if (is_open) column.left_out_because = "the model of model.init does not read it";
      continue;
    }
    const schema::Column* const was = &known[place->second];
    if (!is_open && column.role != was->role) {
      throw contradiction(spec, role_key(column.role),
                          fmt::format("column {} in {}", quoted_text(column.name), role_key(was->role)));
    }
    column.role = was->role;
    column.id_space = was->hashed_as();
    if (was->role == schema::ColumnRole::kNumber) {
      const Scaling scaling = earlier.numbers[place->second].scaling;
      if (column.scaling.value_or(scaling) != scaling)
        throw contradiction(spec, "data.scale", "another scaling of " + quoted_text(column.name));
      column.scaling = scaling;
    }
    ++features;
  }
  if (features != known.size()) {
    throw bad_input(spec.origin_of("data.group"), "the model of model.init reads data.group as a feature",
                    "name it in data.categories or data.numbers too");
  }
}

Schema with_labels_of(const Schema& earlier, Schema schema) {
  schema.task = earlier.task;
  schema.classes = earlier.classes;
  schema.positive = earlier.positive;
  schema.negative = earlier.negative;
  return schema;
}

Schema continued(const Schema& earlier, const Schema& now, const DataSpec& spec) {
  const Schema was = earlier.canonical();
  const Schema is = now.canonical();
  if (is.shared != was.shared) throw contradiction(spec, "tables.shared", "other shared columns");
  if (is.context != was.context || is.vector_width != was.vector_width)
    throw contradiction(spec, "model.context", "sequences of another shape");
  if (is.format != was.format || is.categories != was.categories ||
      !std::ranges::equal(is.numbers, was.numbers, {}, &NumberColumn::name, &NumberColumn::name))
    throw contradiction(spec, "data.train", "other columns");
  if (is.format == InputKind::kLibsvm && !spec.scale.empty() && is.entry_scaling != was.entry_scaling)
    throw contradiction(spec, "data.scale", "another scaling");
  Schema schema = earlier;
  if (spec.edition > kFirstEdition) wake_constant_columns(schema, now);
  std::tie(schema.label, schema.bags, schema.weight, schema.group) =
      std::tie(now.label, now.bags, now.weight, now.group);
  std::tie(schema.missing, schema.columns, schema.decimal) = std::tie(now.missing, now.columns, now.decimal);
  schema.dialect = now.dialect;
  if (!now.dialect.separator) schema.dialect.separator = earlier.dialect.separator;
  schema.allows_unseen = now.allows_unseen;
  return schema;
}

}  // namespace lockstep::data::statistics
