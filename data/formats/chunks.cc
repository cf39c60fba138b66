#include "data/formats/chunks.h"

#include <algorithm>

#include "devices/thread_pool.h"

namespace lockstep::data::formats {
namespace {

class TextChunks final : public ChunkSource {
 public:
  explicit TextChunks(const FileLayout& file)
      : reader_(file.path, file.encoding), skipped_lines_(file.lines_before_rows) {
    if (file.format == kCsv) dialect_ = file.dialect;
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

}  // namespace

std::unique_ptr<ChunkSource> ChunkSource::open(const FileLayout& file,
                                               const std::vector<std::size_t>& positions, RuleVersion rule) {
  return file_format(file.format).open(file, positions, rule);
}

std::unique_ptr<ChunkSource> open_lines(const FileLayout& file, const std::vector<std::size_t>& /*positions*/,
                                        RuleVersion /*rule*/) {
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

}  // namespace lockstep::data::formats
