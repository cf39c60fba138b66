#include "data/formats/parquet/module.h"

#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/column_writer.h>
#include <parquet/file_reader.h>
#include <parquet/file_writer.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace lockstep::data {
namespace {

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class Value>
Value checked(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// Arrow's own pools keep what is freed.
arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

class ArrowFile final : public ParquetFile {
 public:
  ArrowFile(const std::string& path, Int96 times) {
    // A page at a time, however large a row group is.
    parquet::ReaderProperties pages(pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(std::int64_t{1} << 16U);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrays(false);
    arrays.set_pre_buffer(false);
    arrays.set_arrow_extensions_enabled(true);
    if (times == Int96::kMicroseconds) arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path, false, pages));
    reader_ = checked(builder.memory_pool(pool())->properties(arrays)->Build());
  }

  void describe(ArrowSchema& all_columns) const override {
    std::shared_ptr<arrow::Schema> schema;
    check(reader_->GetSchema(&schema));
    check(arrow::ExportSchema(*schema, &all_columns));
  }

  std::uint64_t rows() const override { return static_cast<std::uint64_t>(metadata().num_rows()); }

  void select(const std::vector<std::size_t>& positions) override {
    std::vector<int> leaves;
    for (const std::size_t position : positions) add_leaves(fields().at(position), leaves);
    std::vector<int> groups(static_cast<std::size_t>(metadata().num_row_groups()));
    std::iota(groups.begin(), groups.end(), 0);
    reader_->set_batch_size(rows_at_once(leaves));
    batches_ = checked(reader_->GetRecordBatchReader(groups, leaves));
  }

  bool next(ArrowSchema& schema, ArrowArray& batch) override {
    std::shared_ptr<arrow::RecordBatch> read;
    do {
      check(batches_->ReadNext(&read));
    } while (read && read->num_rows() == 0);
    if (!read && read_ != rows()) throw std::runtime_error("it has not as many rows as its footer says");
    if (!read) return false;
    read_ += static_cast<std::uint64_t>(read->num_rows());
    check(read->Validate());
    check(arrow::ExportRecordBatch(*read, &batch, &schema));
    return true;
  }

 private:
  const parquet::FileMetaData& metadata() const { return *reader_->parquet_reader()->metadata(); }
  const std::vector<parquet::arrow::SchemaField>& fields() const { return reader_->manifest().schema_fields; }

  // About a mebibyte, where the rows are largest.
  std::int64_t rows_at_once(const std::vector<int>& leaves) const {
    constexpr double kBatchBytes = 1 << 20;
    constexpr double kValueBytes = 8;
    auto row_bytes = static_cast<double>(fields().size());
    for (int number = 0; number < metadata().num_row_groups(); ++number) {
      const auto group = metadata().RowGroup(number);
      double bytes = 0;
      for (const int leaf : leaves) {
        const auto chunk = group->ColumnChunk(leaf);
        bytes += std::max(static_cast<double>(chunk->total_uncompressed_size()),
                          kValueBytes * static_cast<double>(chunk->num_values()));
      }
      if (group->num_rows() > 0)
        row_bytes = std::max(row_bytes, bytes / static_cast<double>(group->num_rows()));
    }
    return std::clamp<std::int64_t>(std::llround(kBatchBytes / row_bytes), 1, 16384);
  }

  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::uint64_t read_ = 0;
};

std::shared_ptr<parquet::schema::GroupNode> table_schema(bool with_texts) {
  using parquet::LogicalType;
  using parquet::Repetition;
  using parquet::schema::GroupNode;
  using parquet::schema::PrimitiveNode;
  parquet::schema::NodeVector fields{
      PrimitiveNode::Make("id", Repetition::REQUIRED, LogicalType::Int(64, false), parquet::Type::INT64)};
  for (const char* name : {"column", "text"}) {
    if (with_texts)
      fields.push_back(
          PrimitiveNode::Make(name, Repetition::OPTIONAL, LogicalType::String(), parquet::Type::BYTE_ARRAY));
  }
  const auto floats =
      GroupNode::Make("list", Repetition::REPEATED,
                      {PrimitiveNode::Make("element", Repetition::REQUIRED, parquet::Type::FLOAT)});
  fields.push_back(GroupNode::Make("row", Repetition::REQUIRED, {floats}, LogicalType::List()));
  return std::static_pointer_cast<GroupNode>(GroupNode::Make("schema", Repetition::REQUIRED, fields));
}

class TableWriter final : public ParquetWriter {
 public:
  TableWriter(const std::string& path, std::size_t dim, bool with_texts)
      : dim_(dim), with_texts_(with_texts), file_(checked(arrow::io::FileOutputStream::Open(path))) {
    parquet::WriterProperties::Builder settings;
    settings.memory_pool(pool())->compression(parquet::Compression::SNAPPY)->enable_page_checksum();
    settings.disable_dictionary()->enable_dictionary("column");
    writer_ = parquet::ParquetFileWriter::Open(file_, table_schema(with_texts), settings.build());
  }

  void add(std::span<const std::uint64_t> ids, std::span<const float> rows,
           std::span<const std::optional<CategoryText>> texts) override {
    if (dim_ == 0 || rows.size() != ids.size() * dim_ || texts.size() != (with_texts_ ? ids.size() : 0))
      throw std::runtime_error("the rows or the texts do not fit the ids");
    const std::size_t at_once = kFloatsAtOnce / dim_ + 1;
    for (std::size_t first = 0; first < ids.size(); first += at_once) {
      const std::size_t count = std::min(at_once, ids.size() - first);
      write(ids.subspan(first, count), rows.subspan(first * dim_, count * dim_),
            with_texts_ ? texts.subspan(first, count) : texts);
    }
  }

  void finish() override {
    writer_->Close();
    check(file_->Close());
  }

 private:
  static constexpr std::size_t kFloatsAtOnce = std::size_t{1} << 18U;
  static constexpr std::size_t kGroupBytes = std::size_t{64} << 20U;

  template <class Writer, class Value>
  void put(int column, std::size_t count, const std::int16_t* defined, const std::int16_t* repeated,
           const Value* values) {
    static_cast<Writer*>(group_->column(column))
        ->WriteBatch(static_cast<std::int64_t>(count), defined, repeated, values);
  }

  void write_texts(int column, std::span<const std::optional<CategoryText>> texts,
                   std::string_view CategoryText::* member) {
    std::vector<std::int16_t> defined;
    std::vector<parquet::ByteArray> values;
    defined.reserve(texts.size());
    for (const std::optional<CategoryText>& text : texts) {
      defined.push_back(text ? 1 : 0);
      if (!text) continue;
      values.emplace_back((*text).*member);
      group_bytes_ += values.back().len;
    }
    put<parquet::ByteArrayWriter>(column, texts.size(), defined.data(), nullptr, values.data());
  }

  void write(std::span<const std::uint64_t> ids, std::span<const float> rows,
             std::span<const std::optional<CategoryText>> texts) {
    if (group_ == nullptr || group_bytes_ >= kGroupBytes) {
      group_ = writer_->AppendBufferedRowGroup();
      group_bytes_ = 0;
    }
    put<parquet::Int64Writer>(0, ids.size(), nullptr, nullptr,
                              reinterpret_cast<const std::int64_t*>(ids.data()));
    if (with_texts_) {
      write_texts(1, texts, &CategoryText::column);
      write_texts(2, texts, &CategoryText::text);
    }
    const std::vector<std::int16_t> defined(rows.size(), 1);
    std::vector<std::int16_t> repeated = defined;
    for (std::size_t first = 0; first < rows.size(); first += dim_) repeated[first] = 0;
    put<parquet::FloatWriter>(with_texts_ ? 3 : 1, rows.size(), defined.data(), repeated.data(), rows.data());
    group_bytes_ += ids.size_bytes() + rows.size_bytes();
  }

  std::size_t dim_;
  bool with_texts_;
  std::shared_ptr<arrow::io::FileOutputStream> file_;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
  parquet::RowGroupWriter* group_ = nullptr;
  std::size_t group_bytes_ = 0;
};

}  // namespace
}  // namespace lockstep::data

constexpr lockstep::data::ParquetModule lockstep_parquet_2{
    [](const std::string& path, lockstep::data::Int96 times) -> std::unique_ptr<lockstep::data::ParquetFile> {
      return std::make_unique<lockstep::data::ArrowFile>(path, times);
    },
    [](const std::string& path, std::size_t dim,
       bool with_texts) -> std::unique_ptr<lockstep::ParquetWriter> {
      return std::make_unique<lockstep::data::TableWriter>(path, dim, with_texts);
    }};
