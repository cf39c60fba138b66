#include "data/formats/libsvm.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>

#include "base/text.h"
#include "data/values/cells.h"

namespace lockstep::data::formats {
namespace {

constexpr int kLinesForDetection = 20;

std::string_view take_word(std::string_view& text) {
  const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
  const auto* first = std::ranges::find_if_not(text, is_space);
  const auto* last = std::find_if(first, text.end(), is_space);
  text = {last, text.end()};
  return {first, last};
}

}  // namespace

std::optional<std::string> LibsvmLine::add_entry(std::string_view word) {
  constexpr unsigned kIndexBits = 48;
  std::string_view rest = word;
  std::array<std::uint64_t, 2> keys{};  // The field and the index.
  const auto malformed = [&] {
    return quoted_text(word) + (has_fields ? " is not FIELD:INDEX:VALUE" : " is not INDEX:VALUE");
  };
  for (std::uint64_t& key : std::span(keys).last(has_fields ? 2 : 1)) {
    const auto [colon, code] = std::from_chars(rest.begin(), rest.end(), key);
    if (code == std::errc::result_out_of_range)
      return "the index of " + quoted_text(word) + " needs over 64 bits";
    if (code != std::errc{} || colon == rest.end() || *colon != ':') return malformed();
    rest = {colon + 1, rest.end()};
  }
  if (has_fields && (keys[0] >> (64 - kIndexBits) != 0 || keys[1] >> kIndexBits != 0))
    return "the field of " + quoted_text(word) + " needs over 16 bits, or its index over 48";
  const values::Number number = values::read_plain_number(rest);
  if (number.kind == values::Number::Kind::kInfinite)
    return "the value of " + quoted_text(word) + " is infinite or too large";
  if (!number.is_finite()) return malformed();
  entries.emplace_back(keys[0] << kIndexBits | keys[1], static_cast<float>(number.value));
  return std::nullopt;
}

std::optional<std::string> LibsvmLine::parse(std::string_view text) {
  text = values::trim_cell(text.substr(0, text.find('#')));
  is_blank = text.empty();
  entries.clear();
  std::string_view word = take_word(text);
  label = word.find(':') == std::string_view::npos ? std::exchange(word, take_word(text)) : "";
  query = word.starts_with("qid:") ? std::exchange(word, take_word(text)).substr(4) : "";
  for (; !word.empty(); word = take_word(text)) {
    if (auto problem = add_entry(word)) return problem;
  }
  if (entries.empty() && !label.empty() && !values::read_plain_number(label).is_finite()) {
    return quoted_text(label) + " is not a libsvm row";
  }
  if (!std::ranges::is_sorted(entries)) std::ranges::sort(entries);
  return std::nullopt;
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(text.size(), line.size() + 1));
  return line;
}

std::string_view format_of_text(std::string_view head) {
  LibsvmLine line;
  for (int seen = 0; seen < kLinesForDetection && !head.empty(); seen += line.is_blank ? 0 : 1) {
    const std::string_view text = take_line(head);
    bool is_sound = false;
    for (const std::string_view format : {kLibsvm, kLibffm}) {
      // One good entry is enough, so that a line that goes wrong later is reported in this format.
      line.has_fields = format == kLibffm;
      is_sound = !line.parse(text);
      if (!line.entries.empty() && (line.label.empty() || values::read_plain_number(line.label).is_finite()))
        return format;
    }
    // After a header, a time of day is no entry.
    if (!is_sound && text.find_first_of("\t,;|") != std::string_view::npos &&
        text.find(':') == std::string_view::npos)
      break;
  }
  return kCsv;
}

void describe_libsvm(FileLayout& layout, std::string_view head, const LayoutHints& /*hints*/) {
  LibsvmLine line;
  while (line.is_blank && !head.empty()) line.parse(take_line(head));
  if (!line.query.empty()) layout.names = {kQueryId};
}

}  // namespace lockstep::data::formats
