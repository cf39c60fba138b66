#include "api/output/csv.h"

#include <charconv>
#include <cmath>

namespace lockstep::output {
namespace {

bool is_plain_number(std::string_view text) {
  double number = 0;
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && std::isfinite(number);
}

}  // namespace

void append_csv_cell(std::string& line, std::string_view text) {
  const bool quoted = text.find_first_of(",;\t\"\r\n") != std::string_view::npos;
  if (quoted) line += '"';
  if (text.find_first_of("=+-@\t\r") == 0 && !is_plain_number(text)) line += '\'';
  for (const char letter : text) line.append(letter == '"' ? 2 : 1, letter);
  if (quoted) line += '"';
}

}  // namespace lockstep::output
