#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace lockstep::service {

// A line of a daemon's log.
struct Note {
  std::string message;  // Its level comes from how it starts, as on a terminal: "warning: ".
  std::uint64_t job = 0;
  std::string node;
  std::optional<std::uint64_t> step;

  Json as_json() const;
  static Note from(const Json& json);
  // With the time in front, and a line end.
  std::string as_text() const;
};

// Writes one JSON object to standard error.
void write_log(const Note& note);
// From now on, log_line() does too.
void structure_the_log(const std::string& node = {});

}  // namespace lockstep::service
