#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace lockstep {

// Standard error, shared by log lines and one status line that stays below them. Safe from any thread.
void log_line(std::string_view text);
// A log line that shows only when LOCKSTEP_LOG=debug.
void log_debug(std::string_view text);
// Draws the status line over the last one; empty text clears it. Use it only if shows_status().
void show_status(std::string_view text);
bool shows_status();
// Sends log lines to `sink` instead, one at a time.
void divert_log(std::function<void(std::string_view)> sink);

// The text of every warning that a slower way has taken the place of a fast one. Scripts search for it.
inline std::string falling_back(const std::string& cause, const std::string& substitute) {
  return cause + "; falling back to " + substitute;
}

}  // namespace lockstep
