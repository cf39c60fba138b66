#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep::data::tokens {

using Ids = std::vector<std::uint32_t>;

// A piece of a longer text gets that text's tokens, if it comes with some of what lies around it.
struct Passage {
  std::string before;
  std::string text;
  std::string after;
};

// Throws bad_input if the file cannot be read, or is too large for a model to carry.
std::shared_ptr<const std::string> read_tokenizer(const std::string& path);

// A tokenizer.json. No C or C++ library reads those, so Hugging Face's own runs in a child process: that of
// $LOCKSTEP_PYTHON, or else python3. All texts are UTF-8.
class Tokenizer {
 public:
  // `where` is for errors. `end_token` names the one that ends a document; by default it has a usual name.
  Tokenizer(const std::string& description, Origin where, const std::optional<std::string>& end_token = {});
  ~Tokenizer();

  std::size_t size() const { return size_; }
  // What every document begins with.
  const Ids& opening() const { return opening_; }
  std::optional<std::uint32_t> end() const { return end_; }

  std::vector<Ids> encode(std::span<const Passage> passages);
  // The text that these add to the tokens of all earlier calls. It holds back a part of a character.
  std::string decode(std::span<const std::uint32_t> ids);

 private:
  class Child;

  std::unique_ptr<Child> child_;
  std::size_t size_ = 0;
  Ids opening_;
  std::optional<std::uint32_t> end_;
};

}  // namespace lockstep::data::tokens
