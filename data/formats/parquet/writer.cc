#include <arrow/io/file.h>
#include <parquet/column_writer.h>
#include <parquet/file_writer.h>

#include <algorithm>

#include "data/formats/parquet/library.h"

namespace lockstep::data::formats {
namespace {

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
           std::span<const std::optional<values::CategoryText>> texts) override {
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

  template <class Writer, class T>
  void put(int column, std::size_t count, const std::int16_t* defined, const std::int16_t* repeated,
           const T* values) {
    static_cast<Writer*>(group_->column(column))
        ->WriteBatch(static_cast<std::int64_t>(count), defined, repeated, values);
  }

  void write_texts(int column, std::span<const std::optional<values::CategoryText>> texts,
                   std::string_view values::CategoryText::* member) {
    std::vector<std::int16_t> defined;
    std::vector<parquet::ByteArray> values;
    defined.reserve(texts.size());
    for (const std::optional<values::CategoryText>& text : texts) {
      defined.push_back(text ? 1 : 0);
      if (!text) continue;
      values.emplace_back((*text).*member);
      group_bytes_ += values.back().len;
    }
    put<parquet::ByteArrayWriter>(column, texts.size(), defined.data(), nullptr, values.data());
  }

  void write(std::span<const std::uint64_t> ids, std::span<const float> rows,
             std::span<const std::optional<values::CategoryText>> texts) {
    if (group_ == nullptr || group_bytes_ >= kGroupBytes) {
      group_ = writer_->AppendBufferedRowGroup();
      group_bytes_ = 0;
    }
    put<parquet::Int64Writer>(0, ids.size(), nullptr, nullptr,
                              reinterpret_cast<const std::int64_t*>(ids.data()));
    if (with_texts_) {
      write_texts(1, texts, &values::CategoryText::column);
      write_texts(2, texts, &values::CategoryText::text);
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

std::unique_ptr<ParquetWriter> create_writer(const std::string& path, std::size_t dim, bool with_texts) {
  return std::make_unique<TableWriter>(path, dim, with_texts);
}

}  // namespace lockstep::data::formats
