#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "data/files/file.h"
#include "data/samples.h"

// The cache's file for a text: its bytes or tokens end to end, which are cut into samples only when they are
// read.
namespace lockstep::data::cache {

// What a text is made of. Packed tokens may be marked as unlearnt, and their windows never shift.
enum class Unit : char { kByte = '1', kShortToken = '2', kWideToken = '4', kPackedToken = 'P' };

constexpr std::size_t bytes_of(Unit unit) {
  return unit == Unit::kByte ? 1 : unit == Unit::kShortToken ? 2 : 4;
}

class TextWriter {
 public:
  TextWriter(const std::string& folder, std::uint64_t context, Unit unit);

  void add(std::string_view bytes);
  std::uint64_t units() const { return bytes_ / bytes_of(unit_); }
  // Gives the file the name of its digest.
  Hash128 finish();

 private:
  std::string folder_;
  files::File file_;
  std::uint64_t context_;
  Unit unit_;
  std::uint64_t bytes_ = 0;
  Hasher hasher_;
};

// Reads the whole file. False if it is not a text's, too.
bool is_intact_text(const files::File& file, const Hash128& digest);
// Null unless `content` has a text's header and size.
std::shared_ptr<const Samples> open_text(const std::string& path, const Bytes& content);

}  // namespace lockstep::data::cache
