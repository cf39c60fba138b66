#include "api/serving/model_input.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "data/files/unicode.h"
#include "data/formats/arrow.h"

namespace lockstep::serving {
namespace {

using data::formats::Released;
using data::values::TypedColumn;

data::values::CellValue value_of(const auto& number) { return number; }
data::values::CellValue value_of(const std::string& text) {
  return data::files::is_utf8(text) ? data::values::CellValue(std::string_view(text))
                                    : data::values::Binary{text};
}
data::values::CellValue value_of(const std::vector<std::byte>& bytes) {
  return data::values::Binary{{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

// One of a caller's columns that is no stream.
class SpanColumn final : public data::values::TypedColumn {
 public:
  explicit SpanColumn(const Model::Column& column) : column_(&column) {}

  data::values::CellValue at(std::size_t row) const override {
    return std::visit([row](const auto& values) { return value_at(values, row); }, column_->values);
  }

 private:
  template <class Item>
  static data::values::CellValue value_at(std::span<const Item> items, std::size_t row) {
    return value_of(items[row]);
  }
  static data::values::CellValue value_at(ArrowArrayStream* /*arrays*/, std::size_t /*row*/) { return {}; }

  const Model::Column* column_;
};

// Arrays end to end.
class ChunkedColumn final : public data::values::TypedColumn {
 public:
  void append(std::shared_ptr<const data::values::TypedColumn> chunk, std::int64_t rows) {
    chunks_.push_back(std::move(chunk));
    starts_.push_back(size() + static_cast<std::size_t>(rows));
  }
  std::size_t size() const { return starts_.back(); }

  data::values::CellValue at(std::size_t row) const override {
    const auto chunk = static_cast<std::size_t>(std::ranges::upper_bound(starts_, row) - starts_.begin()) - 1;
    return chunks_[chunk]->at(row - starts_[chunk]);
  }

 private:
  data::values::TypedColumns chunks_;
  std::vector<std::size_t> starts_{0};
};

class StreamReader {
 public:
  explicit StreamReader(ArrowArrayStream* stream) : stream_(stream) {
    if (stream == nullptr || stream->release == nullptr)
      throw bad_input({}, "the Arrow stream has been released");
    check(stream->get_schema(stream, &schema_));
  }

  const ArrowSchema& schema() const { return schema_; }
  // Null at the end.
  std::shared_ptr<const ArrowArray> next() const {
    auto array = std::make_shared<data::formats::Released<ArrowArray>>();
    check(stream_->get_next(stream_, array.get()));
    return array->release == nullptr ? nullptr : array;
  }

 private:
  void check(int status) const {
    if (status == 0) return;
    const char* const cause = stream_->get_last_error(stream_);
    throw failure(
        fmt::format("the Arrow stream has failed: {}", cause == nullptr ? "it does not say why" : cause));
  }

  ArrowArrayStream* stream_;
  data::formats::Released<ArrowSchema> schema_;
};

// These two finish the table's last column, and return its count of rows.
template <class Item>
std::size_t add_values(std::span<const Item> items, data::loading::TypedTable& table) {
  table.types.emplace_back();
  return items.size();
}

std::size_t add_values(ArrowArrayStream* arrays, data::loading::TypedTable& table) {
  const StreamReader stream(arrays);
  const bool is_readable = table.types.emplace_back(data::formats::type_of(stream.schema())).kind !=
                           data::values::ColumnType::Kind::kOther;
  const auto column = std::make_shared<ChunkedColumn>();
  while (const std::shared_ptr<const ArrowArray> array = stream.next())
    column->append(is_readable ? data::formats::arrow_column(stream.schema(), *array, array) : nullptr,
                   array->length);
  table.columns.back() = column;
  return column->size();
}

}  // namespace

data::loading::TypedTable table_of(const std::vector<Model::Column>& columns) {
  if (columns.empty()) throw bad_input({}, "there are no columns");
  data::loading::TypedTable table;
  table.names.reserve(columns.size());
  table.types.reserve(columns.size());
  table.columns.reserve(columns.size());
  const auto spans = std::make_shared<std::vector<SpanColumn>>(columns.begin(), columns.end());
  for (const Model::Column& column : columns) {
    table.columns.emplace_back(spans, &(*spans)[table.names.size()]);
    const std::size_t rows =
        std::visit([&](const auto& values) { return add_values(values, table); }, column.values);
    if (!table.names.empty() && rows != table.rows) {
      throw bad_input({},
                      fmt::format("column {} has {}, and column {} has {}", quoted_text(columns[0].name),
                                  counted(table.rows, "value"), quoted_text(column.name), with_commas(rows)));
    }
    table.rows = rows;
    table.names.push_back(column.name);
  }
  return table;
}

data::loading::TypedTable table_of(ArrowArrayStream& batches) {
  const StreamReader stream(&batches);
  const ArrowSchema& schema = stream.schema();
  if (std::string_view(schema.format) != "+s")
    throw bad_input({}, "the Arrow stream is one column, and not a table");
  data::loading::TypedTable table;
  std::vector<std::shared_ptr<ChunkedColumn>> columns;
  for (const ArrowSchema* field : std::span(schema.children, static_cast<std::size_t>(schema.n_children))) {
    table.names.emplace_back(field->name == nullptr ? "" : field->name);
    table.types.push_back(data::formats::type_of(*field));
    table.columns.push_back(columns.emplace_back(std::make_shared<ChunkedColumn>()));
  }
  while (const std::shared_ptr<const ArrowArray> batch = stream.next()) {
    data::values::TypedColumns fields = data::formats::arrow_columns(schema, batch);
    for (std::size_t at = 0; at < columns.size(); ++at)
      columns[at]->append(std::move(fields[at]), batch->length);
    table.rows += static_cast<std::size_t>(batch->length);
  }
  return table;
}

}  // namespace lockstep::serving
