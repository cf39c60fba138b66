#include "data/formats/arrow_module.h"

#include <fmt/format.h>

#include "base/arrow_module.h"
#include "base/text.h"
#include "data/files/file.h"
#include "data/files/unicode.h"
#include "data/formats/arrow.h"
#include "data/formats/module_interface.h"

namespace lockstep::data::formats {
namespace {

const ArrowModule& arrow_module() {
  static const auto* const kModule =
      static_cast<const ArrowModule*>(arrow_module_entry("lockstep_parquet_4"));
  return *kModule;
}

// The library's words may quote the file's bytes.
std::string printable_cause(const std::exception& cause) {
  constexpr std::size_t kLongest = 200;
  std::string text(trim(std::string_view(cause.what()).substr(0, kLongest)));
  for (char& letter : text) {
    if (letter < ' ' || letter > '~') letter = ' ';
  }
  return text;
}

// Gives the module's exceptions the file's name.
class NamedWriter final : public ParquetWriter {
 public:
  NamedWriter(std::string path, const ParquetWriter::Columns& columns) : path_(std::move(path)) {
    const ArrowModule& module = arrow_module();
    attempt([&] { writer_ = module.create(path_, columns); });
  }

  void add(std::span<const std::uint64_t> ids, std::span<const Text> texts,
           std::span<const float> vectors) override {
    attempt([&] { writer_->add(ids, texts, vectors); });
  }
  void finish() override {
    attempt([&] { writer_->finish(); });
  }

 private:
  void attempt(const std::function<void()>& action) const {
    try {
      action();
    } catch (const std::exception& cause) {
      throw Error(Error::Kind::kFailure, {path_}, "cannot write it: " + printable_cause(cause), {});
    }
  }

  std::string path_;
  std::unique_ptr<ParquetWriter> writer_;
};

Error damaged_file(const FileLayout& file, std::uint64_t row, const std::exception& cause) {
  return bad_input(
      {file.path, row},
      fmt::format("the {} file cannot be read: {}", file_format(file.format).title, printable_cause(cause)),
      "copy or write it again");
}

std::unique_ptr<BatchReader> open_batches(const FileLayout& file, Int96 times) {
  const ArrowModule& module = arrow_module();
  const files::File opened = files::File::open(file.path);
  try {
    return module.open(file.format, opened.path_for_a_library(), times);
  } catch (const std::exception& cause) {
    throw damaged_file(file, 0, cause);
  }
}

// Its lines are its rows, from 1.
class ArrowChunks final : public ChunkSource {
 public:
  ArrowChunks(const FileLayout& file, std::vector<std::size_t> positions, RuleVersion rule)
      : layout_(file),
        file_(open_batches(file,
                           rule == RuleVersion::kFirst ? Int96::kWrappedNanoseconds : Int96::kMicroseconds)),
        width_(file.own_columns()),
        positions_(std::move(positions)) {
    std::erase_if(positions_, [this](std::size_t position) { return position >= width_; });
  }

  std::optional<Chunk> next() override {
    try {
      if (rows_ == 0) file_->select(positions_);
      Released<ArrowSchema> schema;
      const auto batch = std::make_shared<Released<ArrowArray>>();
      if (!file_->next(schema, *batch)) return std::nullopt;
      values::TypedColumns read = arrow_columns(schema, batch);
      Chunk chunk{{}, rows_ + 1, values::TypedColumns(width_), static_cast<std::size_t>(batch->length)};
      for (std::size_t at = 0; at < positions_.size(); ++at) {
        if (!read.at(at)) throw std::runtime_error("a column has changed its type");
        chunk.typed[positions_[at]] = std::move(read[at]);
      }
      rows_ += chunk.typed_rows;
      return chunk;
    } catch (const std::exception& cause) {
      throw damaged_file(layout_, rows_ + 1, cause);
    }
  }
  double fraction() const override { return file_->fraction(); }

 private:
  FileLayout layout_;
  std::unique_ptr<BatchReader> file_;
  std::size_t width_;
  std::vector<std::size_t> positions_;
  std::uint64_t rows_ = 0;
};

}  // namespace

void describe_with_arrow(FileLayout& layout, std::string_view /*head*/, const LayoutHints& /*hints*/) {
  const std::unique_ptr<BatchReader> file = open_batches(layout, Int96::kMicroseconds);
  Released<ArrowSchema> schema;
  try {
    file->describe(schema);
  } catch (const std::exception& cause) {
    throw damaged_file(layout, 0, cause);
  }
  for (const ArrowSchema* column : std::span(schema.children, static_cast<std::size_t>(schema.n_children))) {
    if (!files::is_utf8(column->name))
      throw bad_input({layout.path}, fmt::format("the name {} is not UTF-8", quoted_text(column->name)));
    layout.names.emplace_back(values::trim_cell(column->name));
    layout.types.push_back(type_of(*column));
  }
}

std::unique_ptr<ChunkSource> open_with_arrow(const FileLayout& layout,
                                             const std::vector<std::size_t>& positions, RuleVersion rule) {
  return std::make_unique<ArrowChunks>(layout, positions, rule);
}

std::unique_ptr<ParquetWriter> ParquetWriter::create(const std::string& path,
                                                     const ParquetWriter::Columns& columns) {
  return std::make_unique<NamedWriter>(path, columns);
}

}  // namespace lockstep::data::formats
