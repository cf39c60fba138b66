#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "data/formats/layout.h"
#include "data/formats/text_reader.h"
#include "data/row_error.h"

namespace lockstep::data::formats {

// A file's rows, cut into chunks.
class ChunkSource {
 public:
  // A file of columns reads only those at `positions`.
  static std::unique_ptr<ChunkSource> open(const FileLayout& file, const std::vector<std::size_t>& positions,
                                           RuleVersion rule);
  virtual ~ChunkSource() = default;

  // Nothing at the end. A fault is thrown only after all the rows before it were returned.
  virtual std::optional<Chunk> next() = 0;
  virtual double fraction() const = 0;
};

// For the formats of text, whose chunks are whole records.
std::unique_ptr<ChunkSource> open_lines(const FileLayout& file, const std::vector<std::size_t>& positions,
                                        RuleVersion rule);

// Works on the chunks of one file side by side, and takes the results in order.
class ChunkPipeline {
 public:
  // Takes a chunk's result, and returns whether to go on.
  using Take = std::function<bool()>;
  using Work = std::function<Take(Chunk&)>;

  // `file` is the number in a fault's place.
  ChunkPipeline(std::unique_ptr<ChunkSource> source, std::uint64_t file, Work work)
      : source_(std::move(source)), file_(file), work_(std::move(work)) {}

  // Reads up to `chunks` more, works on those read before, and takes those before them, all at once.
  void advance(std::size_t chunks);
  bool is_done() const { return stopped_ || (!source_ && read_.empty() && worked_.empty()); }
  double fraction() const { return source_ ? source_->fraction() : 1; }
  // What is wrong with the file after the last chunk.
  const std::optional<RowError>& fault() const { return fault_; }

 private:
  std::vector<Chunk> read(std::size_t most);

  std::unique_ptr<ChunkSource> source_;  // Null once it has ended.
  std::uint64_t file_;
  Work work_;
  std::vector<Chunk> read_;
  std::vector<Take> worked_;
  std::optional<RowError> fault_;
  bool stopped_ = false;
};

}  // namespace lockstep::data::formats
