#pragma once

#include <string>
#include <vector>

#include "data/row_error.h"
#include "data/tokens/token_file.h"
#include "data/tokens/tokenizer.h"

namespace lockstep::data::tokens {

// Added to the id of a token that is read but not learnt, such as a prompt's.
inline constexpr std::uint32_t kUnlearnt = std::uint32_t{1} << 31U;

// Turns files of text into one stream of tokens.
class Documents {
 public:
  Documents(Tokenizer& tokenizer, const Schema& schema, TakeIds take)
      : tokenizer_(tokenizer), schema_(schema), take_(std::move(take)) {}

  // The file is one document, and the end token parts it from the one before.
  void add_text(const std::string& path, const ReadProgress& progress);
  // Each line is a document, or a prompt and its answer, and the end token follows it. A pair begins a new
  // window unless it fits in the last. Returns warnings, with their lines.
  std::vector<FileWarning> add_json_lines(const std::string& path, bool skips_bad_lines,
                                          const ReadProgress& progress);
  // With tokens that are not learnt.
  void fill_window();

 private:
  struct Line {
    std::uint64_t number = 0;
    bool is_pair = false;  // Then it has two passages.
  };

  void emit(const Ids& ids);
  void pack(const std::vector<Line>& lines, const std::vector<Passage>& passages);

  Tokenizer& tokenizer_;
  const Schema& schema_;
  TakeIds take_;
  std::uint64_t emitted_ = 0;
  std::vector<std::uint64_t> long_pairs_;  // Their lines, in the latest file.
};

}  // namespace lockstep::data::tokens
