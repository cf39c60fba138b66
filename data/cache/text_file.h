#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "data/files/file.h"
#include "data/samples.h"

// The cache's file for a text: its bytes as they are, which are cut into samples only when they are read.
namespace lockstep::data::cache {

class TextWriter {
 public:
  TextWriter(const std::string& folder, std::uint64_t context);

  void add(std::string_view bytes);
  std::uint64_t bytes() const { return bytes_; }
  // Gives the file the name of its digest.
  Hash128 finish();

 private:
  std::string folder_;
  files::File file_;
  std::uint64_t context_;
  std::uint64_t bytes_ = 0;
  Hasher hasher_;
};

// Reads the whole file. False if it is not a text's, too.
bool is_intact_text(const files::File& file, const Hash128& digest);
// Null unless `content` has a text's header and size.
std::shared_ptr<const Samples> open_text(const std::string& path, const Bytes& content);

}  // namespace lockstep::data::cache
