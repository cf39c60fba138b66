#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "data/cache/text_file.h"
#include "data/dataset.h"
#include "data/row_error.h"
#include "data/tokens/tokenizer.h"

namespace lockstep::data::cache {

using TakeBytes = std::function<void(std::string_view)>;

// Reads files of one format as a model's schema says, and hands them over as the units of a TextWriter.
class TextSource {
 public:
  struct Setup {
    const Schema& schema;
    std::string format;
    tokens::Tokenizer* tokenizer = nullptr;  // For the text of a model of tokens.
    bool skips_bad_lines = false;
    const ReadProgress& progress;
    std::vector<FileWarning>& notes;
  };

  explicit TextSource(Setup setup) : setup_(std::move(setup)) {}

  Unit unit() const;
  // Warnings count files from `first_file`.
  void read(const std::vector<std::string>& paths, std::uint64_t first_file, const TakeBytes& take) const;
  void make_synthetic(std::uint64_t units, std::uint64_t seed, const TakeBytes& take) const;

 private:
  void read_bytes(const std::string& path, const TakeBytes& take) const;
  void pass_on(std::span<const std::uint32_t> ids, const Origin& where, const TakeBytes& take) const;

  Setup setup_;
};

}  // namespace lockstep::data::cache
