#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <tuple>

#include "base/error.h"

namespace lockstep::data {

// A line of one of a list of files. It holds no path, so it stays true in the cache when files move.
struct Place {
  std::uint64_t file = 0;
  std::uint64_t line = 0;

  auto operator<=>(const Place&) const = default;
  Origin origin(std::span<const std::string> paths) const { return {paths[file], line}; }
  static auto fields(auto& self) { return std::tie(self.file, self.line); }
};

// A cell that a message may have to quote.
struct QuotedCell {
  Place place;
  std::string text;

  static auto fields(auto& self) { return std::tie(self.place, self.text); }
};

// Something wrong with a row.
struct RowError {
  Place place;
  std::string cause;
  std::string remedy;

  Error error(std::span<const std::string> paths) const {
    return bad_input(place.origin(paths), cause, remedy);
  }
  static auto fields(auto& self) { return std::tie(self.place, self.cause, self.remedy); }
};

// A warning about a place in the training files, or in the test and then the validation files, which are
// numbered after them.
struct FileWarning {
  Place place;
  std::string text;
};

template <class Placed>
void keep_earlier(std::optional<Placed>& kept, const std::optional<Placed>& other) {
  if (other && (!kept || other->place < kept->place)) kept = other;
}

}  // namespace lockstep::data
