#include "data/formats/chunks.h"

#include <algorithm>

#include "data/formats/arrow.h"
#include "data/formats/arrow_module.h"
#include "devices/thread_pool.h"

namespace lockstep::data {
namespace {

class TextChunks final : public ChunkSource {
 public:
  explicit TextChunks(const Layout& file)
      : reader_(file.path, file.encoding), skipped_lines_(file.lines_before_rows) {
    if (file.format == Format::kCsv) dialect_ = file.dialect;
  }

  std::optional<Chunk> next() override {
    if (skipped_lines_ > 0) reader_.skip_lines(std::exchange(skipped_lines_, 0));
    return reader_.next(dialect_);
  }
  double fraction() const override { return reader_.fraction(); }

 private:
  TextReader reader_;
  std::uint64_t skipped_lines_;
  std::optional<CsvDialect> dialect_;
};

// Its lines are its rows, from 1.
class ParquetChunks final : public ChunkSource {
 public:
  ParquetChunks(const Layout& file, std::vector<std::size_t> positions, RuleVersion rule)
      : path_(file.path),
        file_(open_parquet(path_,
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
      TypedColumns read = arrow_columns(schema, batch);
      Chunk chunk{{}, rows_ + 1, TypedColumns(width_), static_cast<std::size_t>(batch->length)};
      for (std::size_t at = 0; at < positions_.size(); ++at) {
        if (!read.at(at)) throw std::runtime_error("a column has changed its type");
        chunk.typed[positions_[at]] = std::move(read[at]);
      }
      rows_ += chunk.typed_rows;
      return chunk;
    } catch (const std::exception& cause) {
      throw parquet_damage({path_, rows_ + 1}, cause);
    }
  }
  double fraction() const override {
    return static_cast<double>(rows_) /
           static_cast<double>(std::max({file_->rows(), rows_, std::uint64_t{1}}));
  }

 private:
  std::string path_;
  std::unique_ptr<ParquetFile> file_;
  std::size_t width_;
  std::vector<std::size_t> positions_;
  std::uint64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<ChunkSource> ChunkSource::open(const Layout& file, const std::vector<std::size_t>& positions,
                                               RuleVersion rule) {
  if (file.format == Format::kParquet) return std::make_unique<ParquetChunks>(file, positions, rule);
  return std::make_unique<TextChunks>(file);
}

std::vector<Chunk> ChunkPipeline::read(std::size_t most) {
  std::vector<Chunk> chunks;
  try {
    // Very long rows make long chunks, and so fewer of them.
    for (std::size_t bytes = 0; source_ && chunks.size() < most && bytes < 2 * most * kChunkBytes;) {
      if (std::optional<Chunk> chunk = source_->next()) {
        bytes += chunk->text.size();
        chunks.push_back(std::move(*chunk));
      } else {
        source_.reset();
      }
    }
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kBadInput) throw;
    fault_ = {{file_, error.where().line}, error.cause(), error.remedy()};
    source_.reset();
  }
  return chunks;
}

void ChunkPipeline::advance(std::size_t chunks) {
  std::vector<Chunk> fresh;
  std::vector<Take> worked(read_.size());
  parallel_for(worked.size() + 2, [&](std::size_t task) {
    if (task == 0) fresh = read(chunks);
    if (task == 1) stopped_ = !std::ranges::all_of(worked_, [](const Take& take) { return take(); });
    if (task >= 2) worked[task - 2] = work_(read_[task - 2]);
  });
  read_ = std::move(fresh);
  worked_ = std::move(worked);
}

}  // namespace lockstep::data
