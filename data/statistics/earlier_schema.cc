#include "data/statistics/earlier_schema.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <functional>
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

bool is_same_name(const std::string& one, const std::string& other) {
  return values::name_key(one) == values::name_key(other);
}

// Dropping one column and adding another would lose what the model knows of it, with no error.
void refuse_renamed(std::span<const schema::Column> known, const formats::FileLayout& file,
                    std::span<const schema::Column> columns) {
  std::vector<std::string> unnamed;
  for (const schema::Column& column : columns) {
    if (column.is_open) unnamed.push_back(column.name);
  }
  for (const schema::Column& was : known) {
    const auto is_it = [&](const std::string& name) { return is_same_name(name, was.name); };
    if (unnamed.empty() || std::ranges::any_of(file.names, is_it)) continue;
    if (const std::string guess = suggest(was.name, unnamed); guess.starts_with("did you mean")) {
      throw bad_input(
          file.header(),
          fmt::format("there is no column {}, which the model of model.init reads", quoted_text(was.name)),
          guess + " If that is another column, name it in data.numbers or data.categories");
    }
  }
}

void follow_column(const Schema& earlier, const DataSpec& spec, const schema::Column& was, std::size_t place,
                   schema::Column& column) {
  if (!std::exchange(column.is_open, false) && column.role != was.role) {
    if (column.role == schema::ColumnRole::kIgnored) return;
    throw contradiction(spec, role_key(column.role),
                        fmt::format("column {} in {}", quoted_text(column.name), role_key(was.role)));
  }
  column.role = was.role;
  column.id_space = was.hashed_as();
  if (was.role == schema::ColumnRole::kVector) column.length = was.length;
  if (was.role != schema::ColumnRole::kNumber) return;
  const Scaling scaling = earlier.numbers[place].scaling;
  if (column.scaling.value_or(scaling) != scaling)
    throw contradiction(spec, "data.scale", "another scaling of " + quoted_text(column.name));
  column.scaling = scaling;
}

// Those of `now`, but each that the earlier model has as it was there.
template <class Column, class Name>
std::vector<Column> carried(const std::vector<Column>& earlier, std::vector<Column> now,
                            const Name& name_of) {
  std::map<std::string, const Column*> known;
  for (const Column& column : earlier) known[values::name_key(std::invoke(name_of, column))] = &column;
  for (Column& column : now) {
    if (const auto was = known.find(values::name_key(std::invoke(name_of, column))); was != known.end())
      column = *was->second;
  }
  return now;
}

void expect_lasting_columns(Schema was, Schema is, const DataSpec& spec) {
  const auto form_of = [](const BagColumn& bag) { return std::tie(bag.name, bag.sequence, bag.items); };
  if (is.format != was.format ||
      (was.events &&
       (is.categories != was.categories ||
        !std::ranges::equal(is.numbers, was.numbers, {}, &NumberColumn::name, &NumberColumn::name))))
    throw contradiction(spec, "data.train", "other columns");
  for (Schema* schema : {&was, &is})
    std::erase_if(schema->bags, [](const BagColumn& bag) { return bag.sequence.empty(); });
  if (!std::ranges::equal(is.bags, was.bags, {}, form_of, form_of))
    throw contradiction(spec, was.events ? "data.train" : "data.sequences",
                        was.events ? "other columns" : "other sequences");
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
  if (!spec.time && earlier.time && (earlier.events || spec.split == Split::kTime))
    spec.time = earlier.time->name;
  if (spec.context == 0) spec.context = earlier.longest;
  if (spec.columns.empty()) spec.columns = earlier.columns;
  return spec;
}

DataSpec with_lists_of(const Schema& earlier, DataSpec spec, const formats::FileLayout& file) {
  const auto is_read = [&](const std::string& name) {
    const std::string key = values::name_key(name);
    const auto ignores = [&](const std::string& pattern) {
      return is_same_name(pattern, name) || ::fnmatch(values::name_key(pattern).c_str(), key.c_str(), 0) == 0;
    };
    return std::ranges::count(file.names, key, values::name_key) > 0 &&
           std::ranges::none_of(spec.ignore, ignores);
  };
  for (const BagColumn& bag : earlier.bags) {
    if (bag.sequence.empty() && !is_read(bag.name)) continue;
    const auto carry = [&](Dividers& rules, const std::string& text) {
      if (std::ranges::none_of(rules, [&](const auto& rule) { return is_same_name(rule.first, bag.name); }))
        rules.emplace_back(bag.name, text);
    };
    carry(bag.sequence.empty() ? spec.bags : spec.sequences, bag.divider);
    if (!bag.weight_divider.empty()) carry(spec.bag_weights, bag.weight_divider);
    if (!bag.sequence.empty()) carry(spec.sides, bag.sequence == bag.name ? "" : bag.sequence);
    if (bag.items == ItemKind::kNumbers) spec.numbers.push_back(bag.name);
  }
  for (const VectorColumn& vector : earlier.vectors) {
    if (is_read(vector.name)) spec.vectors.push_back(vector.name);
  }
  if (!spec.time && earlier.time && is_read(earlier.time->name)) spec.time = earlier.time->name;
  return spec;
}

void follow_columns(const Schema& earlier, const DataSpec& spec, const formats::FileLayout& file,
                    std::span<schema::Column> columns) {
  using enum schema::ColumnRole;
  if (earlier.format != InputKind::kTable) return;
  const std::vector<schema::Column> known = schema::model_columns(earlier, false);
  std::map<std::string, std::size_t> places;
  for (std::size_t place = 0; place < known.size(); ++place)
    places.emplace(values::name_key(known[place].name), place);

  for (schema::Column& column : columns) {
    // With these roles it may be a feature in another way too.
    if (column.role == kGroup || column.role == kSplit || column.role == kOrder || column.role == kTime)
      continue;
    if (const auto place = places.find(values::name_key(column.name)); place != places.end()) {
      follow_column(earlier, spec, known[place->second], place->second, column);
    } else if (column.is_open && !column.name.empty() &&
               (is_same_name(column.name, earlier.weight) || is_same_name(column.name, earlier.group) ||
                is_same_name(column.name, earlier.task().label))) {
      column.is_open = false;
      column.left_out_because = "the model of model.init had it for another purpose";
    }
  }
  refuse_renamed(known, file, columns);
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
  if (is.shared != was.shared) throw contradiction(spec, "tables.shared", "other shared columns");
  if (is.longest != was.longest || is.context != was.context || is.vector_width != was.vector_width)
    throw contradiction(spec, "model.context", "sequences of another shape");
  expect_lasting_columns(was, is, spec);
  if (is.format == InputKind::kLibsvm && !spec.scale.empty() && is.entry_scaling != was.entry_scaling)
    throw contradiction(spec, "data.scale", "another scaling");
  Schema schema = earlier;
  schema.numbers = carried(earlier.numbers, now.numbers, &NumberColumn::name);
  schema.categories = carried(earlier.categories, now.categories, std::identity());
  schema.vectors = carried(earlier.vectors, now.vectors, &VectorColumn::name);
  if (!earlier.events && (!earlier.time || !now.time)) schema.time = now.time;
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
