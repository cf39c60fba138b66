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
  if (role == schema::ColumnRole::kVector) return "data.vectors";
  if (role == schema::ColumnRole::kTime) return "data.time";
  if (role == schema::ColumnRole::kWeight) return "data.weight";
  if (role == schema::ColumnRole::kLabel) return "data.label";
  return role == schema::ColumnRole::kNumber     ? "data.numbers"
         : role == schema::ColumnRole::kCategory ? "data.categories"
                                                 : "data.ignore";
}

void expect_tasks(const Schema& earlier, const DataSpec& spec) {
  if (std::max<std::size_t>(spec.label.size(), 1) != earlier.tasks.size())
    throw contradiction(spec, "data.label", counted(earlier.tasks.size(), "label"));
  for (std::size_t place = 0; place < earlier.tasks.size(); ++place) {
    const LearningTask& task = earlier.tasks[place];
    if (earlier.tasks.size() > 1 && values::name_key(spec.label[place]) != values::name_key(task.label))
      throw contradiction(spec, "data.label", "other labels, or another order of them");
    const schema::LabelSpec given(spec, place);
    if (given.task.value_or(task.kind) != task.kind)
      throw contradiction(spec, given.task_key, "another task");
    for (const std::string& name : given.positive) {
      if (task.kind != TaskKind::kBinary ||
          schema::LabelCoder(task).code(schema::label_key(name)).value_or(0) == 0)
        throw contradiction(spec, given.positive_key, "no positive label " + quoted_text(name));
    }
  }
}

void carry_lists(const Schema& earlier, DataSpec& spec) {
  for (const BagColumn& bag : earlier.bags) {
    const auto carry = [&](Dividers& rules, const std::string& text) {
      if (std::ranges::count(rules, values::name_key(bag.name),
                             [](const auto& rule) { return values::name_key(rule.first); }) == 0)
        rules.emplace_back(bag.name, text);
    };
    carry(bag.sequence.empty() ? spec.bags : spec.sequences, bag.divider);
    if (!bag.weight_divider.empty()) carry(spec.bag_weights, bag.weight_divider);
    if (!bag.sequence.empty()) carry(spec.sides, bag.sequence == bag.name ? "" : bag.sequence);
    if (bag.items == ItemKind::kNumbers) spec.numbers.push_back(bag.name);
  }
  for (const VectorColumn& vector : earlier.vectors) spec.vectors.push_back(vector.name);
}

}  // namespace

DataSpec with_settings_of(const Schema& earlier, DataSpec spec) {
  if (spec.label.empty() && earlier.format == InputKind::kTable && !spec.is_synthetic() && !earlier.events)
    std::ranges::transform(earlier.tasks, std::back_inserter(spec.label), &LearningTask::label);
  expect_tasks(earlier, spec);
  if (spec.has_context() != (earlier.context > 0) || spec.is_text() != (earlier.format == InputKind::kText) ||
      spec.is_event_log() != earlier.events.has_value())
    throw contradiction(spec, "data.train", "another kind of data");
  if (spec.has_context() && spec.context == 0) spec.context = earlier.context;
  if (spec.shared.empty()) spec.shared = earlier.shared;
  spec.rule_of_init = earlier.rule;
  if (!spec.dialect.encoding) spec.dialect.encoding = earlier.dialect.encoding;
  if (spec.vocabulary == 0) spec.vocabulary = earlier.task().vocabulary;
  if (spec.is_synthetic() || spec.is_text()) return spec;
  if (!spec.missing) spec.missing = earlier.missing;
  if (earlier.format != InputKind::kTable) return spec;
  if (!spec.time && earlier.time) spec.time = earlier.time->name;
  if (spec.context == 0) spec.context = earlier.longest;
  if (spec.columns.empty()) spec.columns = earlier.columns;
  if (!earlier.events) carry_lists(earlier, spec);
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
    if (column.role == schema::ColumnRole::kGroup || column.role == schema::ColumnRole::kSplit ||
        column.role == schema::ColumnRole::kOrder)
      continue;
    // It may be a feature in another way too.
    if (column.role == schema::ColumnRole::kTime && earlier.time) {
      ++features;
      continue;
    }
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
    if (was->role == schema::ColumnRole::kVector) column.length = was->length;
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

Schema with_labels_of(const Schema& earlier, Schema schema, const DataSpec& spec) {
  for (std::size_t i = 0; i < schema.tasks.size(); ++i) {
    const LearningTask& was = earlier.tasks[i];
    schema.tasks[i] = {.kind = was.kind,
                       .label = schema.tasks[i].label,
                       .classes = was.classes,
                       .positive = was.positive,
                       .negative = was.negative,
                       .weight = schema::LabelSpec(spec, i).weight};
  }
  return schema;
}

Schema continued(const Schema& earlier, const Schema& now, const DataSpec& spec) {
  if (now.is_of_tokens() != earlier.is_of_tokens())
    throw contradiction(spec, "data.train", "bytes, not tokens");
  if (now.is_of_tokens()) return now;
  const Schema was = earlier.canonical();
  const Schema is = now.canonical();
  const auto form_of = [](const BagColumn& bag) { return std::tie(bag.name, bag.sequence, bag.items); };
  if (is.shared != was.shared) throw contradiction(spec, "tables.shared", "other shared columns");
  if (is.longest != was.longest || is.context != was.context || is.vector_width != was.vector_width)
    throw contradiction(spec, "model.context", "sequences of another shape");
  if (is.format != was.format || is.categories != was.categories ||
      !std::ranges::equal(is.bags, was.bags, {}, form_of, form_of) ||
      !std::ranges::equal(is.numbers, was.numbers, {}, &NumberColumn::name, &NumberColumn::name))
    throw contradiction(spec, "data.train", "other columns");
  if (is.format == InputKind::kLibsvm && !spec.scale.empty() && is.entry_scaling != was.entry_scaling)
    throw contradiction(spec, "data.scale", "another scaling");
  Schema schema = earlier;
  if (spec.edition > kFirstEdition) wake_constant_columns(schema, now);
  for (std::size_t i = 0; i < schema.tasks.size(); ++i)
    std::tie(schema.tasks[i].label, schema.tasks[i].weight) =
        std::tie(now.tasks[i].label, now.tasks[i].weight);
  std::tie(schema.bags, schema.weight, schema.group, schema.events) =
      std::tie(now.bags, now.weight, now.group, now.events);
  std::tie(schema.missing, schema.columns, schema.decimal) = std::tie(now.missing, now.columns, now.decimal);
  schema.dialect = now.dialect;
  if (!now.dialect.separator) schema.dialect.separator = earlier.dialect.separator;
  schema.allows_unseen = now.allows_unseen;
  return schema;
}

}  // namespace lockstep::data::statistics
