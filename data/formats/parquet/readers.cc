// The file formats that Arrow's library decodes.
#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/formats/parquet/library.h"

namespace lockstep::data::formats {
namespace {

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

class ParquetReader final : public BatchReader {
 public:
  ParquetReader(const std::string& path, Int96 times) {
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

  double fraction() const override {
    return static_cast<double>(read_) / static_cast<double>(std::max({rows(), read_, std::uint64_t{1}}));
  }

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
  std::uint64_t rows() const { return static_cast<std::uint64_t>(metadata().num_rows()); }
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

// Arrow IPC, as a file or as a stream. It holds one of the file's batches at a time, and gives it in slices.
class IpcReader final : public BatchReader {
 public:
  explicit IpcReader(const std::string& path)
      : file_(checked(arrow::io::ReadableFile::Open(path, pool()))), size_(checked(file_->GetSize())) {
    open({});
  }

  void describe(ArrowSchema& all_columns) const override {
    check(arrow::ExportSchema(stream_ ? *stream_->schema() : *indexed_->schema(), &all_columns));
  }

  double fraction() const override {
    if (stream_) return static_cast<double>(file_->Tell().ValueOr(size_)) / static_cast<double>(size_);
    return static_cast<double>(batches_read_) / std::max(indexed_->num_record_batches(), 1);
  }

  void select(const std::vector<std::size_t>& positions) override {
    open({positions.begin(), positions.end()});
  }

  bool next(ArrowSchema& schema, ArrowArray& batch) override {
    constexpr std::int64_t kRowsAtOnce = 8192;
    for (; !whole_ || given_ >= whole_->num_rows(); given_ = 0) {
      whole_ = read_batch();
      if (!whole_) return false;
      // The bytes are used as they are, so every offset in them must be checked.
      check(whole_->ValidateFull());
    }
    check(arrow::ExportRecordBatch(*whole_->Slice(given_, kRowsAtOnce), &batch, &schema));
    given_ += kRowsAtOnce;
    return true;
  }

 private:
  std::string bytes_at(std::int64_t offset, std::int64_t count) const {
    return checked(file_->ReadAt(offset, count))->ToString();
  }

  // With no columns named, it reads them all.
  void open(std::vector<int> columns) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = pool();
    options.use_threads = false;
    options.ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment;
    options.included_fields = std::move(columns);
    if (bytes_at(0, 1) == "A") {
      indexed_ = checked(arrow::ipc::RecordBatchFileReader::Open(file_, options));
      return;
    }
    check(file_->Seek(0));
    stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
  }

  // Null at the end.
  std::shared_ptr<arrow::RecordBatch> read_batch() {
    if (indexed_) {
      if (batches_read_ == indexed_->num_record_batches()) return nullptr;
      return checked(indexed_->ReadRecordBatch(batches_read_++));
    }
    // The library takes a stream that stops between two batches, or goes on past its end, for a whole one.
    constexpr std::string_view kEnd("\xFF\xFF\xFF\xFF\0\0\0\0", 8);
    const std::int64_t start = checked(file_->Tell());
    std::shared_ptr<arrow::RecordBatch> batch = checked(stream_->Next());
    if (batch) return batch;
    if (start == size_ || bytes_at(checked(file_->Tell()) - std::ssize(kEnd), std::ssize(kEnd)) != kEnd)
      throw std::runtime_error("its stream has no end mark, so it may have been cut short");
    if (checked(file_->Tell()) != size_) throw std::runtime_error("more bytes follow the end of its stream");
    return nullptr;
  }

  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::int64_t size_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;  // One of these two is null.
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  int batches_read_ = 0;
  std::shared_ptr<arrow::RecordBatch> whole_;
  std::int64_t given_ = 0;  // Of its rows.
};

}  // namespace

std::unique_ptr<BatchReader> open_reader(std::string_view format, const std::string& path, Int96 times) {
  if (format == "parquet") return std::make_unique<ParquetReader>(path, times);
  if (format == "arrow") return std::make_unique<IpcReader>(path);
  throw std::runtime_error("the module has no reader for its format");
}

}  // namespace lockstep::data::formats
