#include <arrow/io/file.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <algorithm>

#include "data/formats/parquet/library.h"

namespace lockstep::data::formats {
namespace {

std::shared_ptr<parquet::schema::GroupNode> table_schema(const ParquetWriter::Columns& columns) {
  using parquet::LogicalType;
  using parquet::Repetition;
  using parquet::schema::GroupNode;
  using parquet::schema::PrimitiveNode;
  parquet::schema::NodeVector fields;
  if (columns.has_ids)
    fields.push_back(
        PrimitiveNode::Make("id", Repetition::REQUIRED, LogicalType::Int(64, false), parquet::Type::INT64));
  for (const std::string& name : columns.texts) {
    fields.push_back(
        PrimitiveNode::Make(name, Repetition::OPTIONAL, LogicalType::String(), parquet::Type::BYTE_ARRAY));
  }
  const auto floats =
      GroupNode::Make("list", Repetition::REPEATED,
                      {PrimitiveNode::Make("element", Repetition::REQUIRED, parquet::Type::FLOAT)});
  fields.push_back(GroupNode::Make(columns.vector, Repetition::REQUIRED, {floats}, LogicalType::List()));
  return std::static_pointer_cast<GroupNode>(GroupNode::Make("schema", Repetition::REQUIRED, fields));
}

class TableWriter final : public ParquetWriter {
 public:
  TableWriter(const std::string& path, const ParquetWriter::Columns& columns)
      : dim_(columns.dim),
        has_ids_(columns.has_ids),
        texts_(columns.texts.size()),
        file_(checked(arrow::io::FileOutputStream::Open(path))) {
    parquet::WriterProperties::Builder settings;
    settings.memory_pool(pool())->compression(parquet::Compression::SNAPPY)->enable_page_checksum();
    settings.disable_dictionary()->enable_dictionary("column");
    writer_ = parquet::ParquetFileWriter::Open(file_, table_schema(columns), settings.build());
  }

  void add(std::span<const std::uint64_t> ids, std::span<const Text> texts,
           std::span<const float> vectors) override {
    const std::size_t rows = dim_ == 0 ? 0 : vectors.size() / dim_;
    if (vectors.size() != rows * dim_ || texts.size() != rows * texts_ || ids.size() != (has_ids_ ? rows : 0))
      throw std::runtime_error("the columns differ in length");
    const std::size_t at_once = kFloatsAtOnce / std::max<std::size_t>(dim_, 1) + 1;
    for (std::size_t first = 0; first < rows; first += at_once) {
      const std::size_t count = std::min(at_once, rows - first);
      write(has_ids_ ? ids.subspan(first, count) : ids, texts.subspan(first * texts_, count * texts_),
            vectors.subspan(first * dim_, count * dim_));
    }
  }

  void finish() override {
    writer_->Close();
    check(file_->Close());
  }

 private:
  static constexpr std::size_t kFloatsAtOnce = std::size_t{1} << 18U;
  static constexpr std::size_t kGroupBytes = std::size_t{64} << 20U;

  template <class Writer, class T>
  void put(int column, std::size_t count, const std::int16_t* defined, const std::int16_t* repeated,
           const T* values) {
    static_cast<Writer*>(group_->column(column))
        ->WriteBatch(static_cast<std::int64_t>(count), defined, repeated, values);
  }

  void write_texts(int column, std::span<const Text> texts, std::size_t first) {
    std::vector<std::int16_t> defined;
    std::vector<parquet::ByteArray> values;
    for (std::size_t at = first; at < texts.size(); at += texts_) {
      const Text& text = texts[at];
      defined.push_back(text ? 1 : 0);
      if (!text) continue;
      values.emplace_back(*text);
      group_bytes_ += text->size();
    }
    put<parquet::ByteArrayWriter>(column, defined.size(), defined.data(), nullptr, values.data());
  }

  void write(std::span<const std::uint64_t> ids, std::span<const Text> texts,
             std::span<const float> vectors) {
    if (group_ == nullptr || group_bytes_ >= kGroupBytes) {
      group_ = writer_->AppendBufferedRowGroup();
      group_bytes_ = 0;
    }
    int column = 0;
    if (has_ids_)
      put<parquet::Int64Writer>(column++, ids.size(), nullptr, nullptr,
                                reinterpret_cast<const std::int64_t*>(ids.data()));
    for (std::size_t text = 0; text < texts_; ++text) write_texts(column++, texts, text);
    const std::vector<std::int16_t> defined(vectors.size(), 1);
    std::vector<std::int16_t> repeated = defined;
    for (std::size_t first = 0; first < vectors.size(); first += dim_) repeated[first] = 0;
    put<parquet::FloatWriter>(column, vectors.size(), defined.data(), repeated.data(), vectors.data());
    group_bytes_ += ids.size_bytes() + vectors.size_bytes();
  }

  std::size_t dim_;
  bool has_ids_;
  std::size_t texts_;
  std::shared_ptr<arrow::io::FileOutputStream> file_;
  std::unique_ptr<parquet::ParquetFileWriter> writer_;
  parquet::RowGroupWriter* group_ = nullptr;
  std::size_t group_bytes_ = 0;
};

}  // namespace

std::unique_ptr<ParquetWriter> create_writer(const std::string& path, const ParquetWriter::Columns& columns) {
  return std::make_unique<TableWriter>(path, columns);
}

}  // namespace lockstep::data::formats
