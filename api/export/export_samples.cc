#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "api/export/export.h"
#include "data/loading/row_stream.h"
#include "data/schema/columns.h"
#include "data/statistics/entry_scaling.h"
#include "data/values/cells.h"

namespace lockstep::exports {
namespace {

struct EnoughRows : std::exception {};

// Json's own insertion searches the keys, which is quadratic in the columns.
Json object_of(const std::vector<std::string>& columns, Json values) {
  Json::object_t object;
  object.reserve(columns.size());
  for (std::size_t i = 0; i < columns.size(); ++i) object.emplace_back(columns[i], std::move(values[i]));
  return object;
}

// The answers are for the inputs as they are written here, so a number need not be read just as training did.
Json values_of_row(const Schema& schema, std::span<const std::string_view> cells) {
  const data::values::MissingTexts missing(schema.missing);
  Json input = Json::array();
  for (std::size_t i = 0; i < cells.size(); ++i) {
    Json& value = input.emplace_back();
    if (missing.has(cells[i])) continue;
    if (i >= schema.numbers.size()) {
      value = cells[i];
    } else if (const data::values::Number number =
                   data::values::read_number(cells[i], {schema.decimal.value_or('.'), true});
               number.is_finite()) {
      value = number.value;
    }
  }
  return input;
}

Json index_in(const data::schema::Column& column, std::uint64_t index) {
  if (column.role == data::schema::ColumnRole::kNumber) return index;
  return json_text(column.role == data::schema::ColumnRole::kVector ? Json(column.length, index)
                                                                    : Json(index));
}

// One with nothing in it, and one of numbers far out and categories that training will not have seen.
void add_made_up_rows(const Schema& schema, Json& rows) {
  using data::schema::ColumnRole;
  constexpr const char* kLeapDay = "2020-02-29";
  Json strange = Json::array();
  Json empty = Json::array();
  for (const data::schema::Column& column : data::schema::model_columns(schema, false)) {
    empty.push_back(column.indices > 0 ? index_in(column, 0) : Json());
    if (column.indices > 0) {
      strange.push_back(index_in(column, column.indices - 1));
    } else if (column.role == ColumnRole::kNumber) {
      strange.push_back(strange.size() % 2 == 0 ? 12.5 : -0.75);
    } else if (column.role == ColumnRole::kVector) {
      strange.push_back(json_text(Json(column.length, 0.25)));
    } else {
      const bool is_time = column.role == ColumnRole::kTime || column.items == ItemKind::kTimes;
      strange.push_back(is_time ? kLeapDay : column.items == ItemKind::kNumbers ? "3" : "never seen");
    }
  }
  rows.push_back(std::move(empty));
  rows.push_back(std::move(strange));
}

Json samples_of_table(const evaluation::Predictor& predictor, Json rows) {
  const Schema& schema = predictor.schema();
  add_made_up_rows(schema, rows);
  const std::vector<std::string> columns = evaluation::columns_read(schema);
  Json samples = Json::array();
  for (const Json& input : rows) {
    std::vector<std::string> texts(columns.size());
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (const Json& value = input.at(i); !value.is_null())
        texts[i] = value.is_string() ? value.get<std::string>() : value.dump();
    }
    const std::vector<std::string_view> cells(texts.begin(), texts.end());
    samples.push_back(
        {{"input", object_of(columns, input)},
         {"output", predictor.answers(*data::loading::samples_of_cells(schema, columns, cells))}});
  }
  return samples;
}

Json sample_of(const evaluation::Predictor& predictor, Json input, const Batch& batch) {
  const Array<float> scores = predictor.score_batch(batch);
  std::vector<double> answers;
  evaluation::append_answers(predictor.schema(), scores.span().last(output_count(predictor.schema())),
                             answers);
  return {{"input", std::move(input)}, {"output", answers}};
}

// From no entries to many, with the lowest indices that the model knows.
Json samples_of_libsvm(const evaluation::Predictor& predictor) {
  const std::vector<model_file::StoredTable>& tables = predictor.model().tables;
  Json samples = Json::array();
  for (const std::size_t most : {0, 1, 4, 16}) {
    const auto ids = Array<std::uint64_t>::allocate(tables.empty() ? 0 : std::min(most, tables[0].size()));
    if (!ids.empty()) model_file::StoredTable::Reader(tables[0]).read(ids.span(), nullptr);
    const Batch batch{.size = 1,
                      .ids = ids,
                      .offsets = Array<std::uint32_t>::filled(2, 0),
                      .values = Array<float>::allocate(ids.size())};
    batch.offsets[1] = static_cast<std::uint32_t>(ids.size());
    Json entries = Json::object();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      batch.values[i] = 1 - static_cast<float>(i % 4) / 4;
      entries[std::to_string(ids[i])] = batch.values[i];
    }
    data::statistics::scale_entries(predictor.schema(), ids.span(), batch.values.span());
    samples.push_back(sample_of(predictor, std::move(entries), batch));
  }
  return samples;
}

// A user who is not known, and has had the items of the lowest ids. The events' other columns have no rows.
Json samples_of_events(const evaluation::Predictor& predictor) {
  const StoredModel& model = predictor.model();
  const model_file::StoredTable& items = model.tables.at(model.graph->item_table.value_or(0));
  const std::size_t count = std::min({std::size_t{3}, items.size(), predictor.schema().longest});
  Batch batch{.size = 1, .ids = Array<std::uint64_t>::filled(1, 0)};
  while (batch.bags.size() < predictor.schema().bags.size()) {
    batch.bags.push_back({Array<std::uint32_t>::filled(2, 0), Array<std::uint64_t>::filled(count, 0),
                          Array<float>::filled(count, 1)});
    batch.bags.back().offsets[1] = static_cast<std::uint32_t>(count);
  }
  model_file::StoredTable::Reader(items).read(batch.bags[0].ids.span(), nullptr);
  Json ids = Json::array();
  for (const std::uint64_t id : batch.bags[0].ids) ids.push_back(std::to_string(id));
  const Array<float> vector = predictor.score_batch(batch);
  return Json::array({{{"input", ids}, {"output", std::vector<float>(vector.begin(), vector.end())}}});
}

Json samples_of_sequence(const evaluation::Predictor& predictor) {
  constexpr std::string_view kText = "the quick brown fox jumps over the lazy dog\n";
  const bool is_text = predictor.schema().format == InputKind::kText;
  const Batch batch{.size = 1, .numbers = Array<float>::allocate(predictor.schema().number_features())};
  Json input = Json::array();
  for (std::size_t i = 0; i < batch.numbers.size(); ++i) {
    const int number = is_text ? kText[i % kText.size()] : static_cast<int>(i % 3) - 1;
    batch.numbers[i] = static_cast<float>(number);
    input.push_back(number);
  }
  return Json::array({sample_of(predictor, std::move(input), batch)});
}

}  // namespace

Json first_rows(const Schema& schema, const std::vector<std::string>& data, std::size_t count) {
  const std::vector<std::string> columns = evaluation::columns_read(schema);
  Json rows = Json::array();
  if (count == 0 || data.empty() || columns.empty()) return rows;
  try {
    data::loading::stream_rows(
        schema, data, columns,
        [&](const Samples& run, std::span<const std::string_view> cells) {
          Json inputs = Json::array();
          for (std::size_t row = 0; row < std::min<std::size_t>(count, run.size()); ++row)
            inputs.push_back(values_of_row(schema, cells.subspan(row * columns.size(), columns.size())));
          return json_text(inputs);
        },
        [&](std::string_view text) {
          for (const Json& input : Json::parse(text)) {
            rows.push_back(input);
            if (rows.size() == count) throw EnoughRows();
          }
        });
  } catch (const EnoughRows&) {
    return rows;
  }
  return rows;
}

Json sample_predictions(const evaluation::Predictor& predictor, Json rows) {
  // One sample's scores would be millions of numbers.
  if (predictor.schema().is_of_tokens()) return Json::array();
  if (predictor.schema().events) return samples_of_events(predictor);
  if (predictor.schema().context > 0) return samples_of_sequence(predictor);
  if (predictor.schema().format == InputKind::kLibsvm) return samples_of_libsvm(predictor);
  return samples_of_table(predictor, std::move(rows));
}

}  // namespace lockstep::exports
