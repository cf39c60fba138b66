#include "job/keys/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "job/keys/toml.h"

namespace lockstep::keys {
namespace {

constexpr std::size_t kMaxKeyParts = 16;

// Where the comment or string that starts at `at` ends.
std::size_t skip_quoted(std::string_view text, std::size_t at) {
  if (text[at] == '#') return std::min(text.find('\n', at), text.size());
  const std::string fence(text.substr(at).starts_with(std::string(3, text[at])) ? 3 : 1, text[at]);
  for (at += fence.size(); at < text.size(); ++at) {
    if (fence.size() == 1 && text[at] == '\n') return at;
    if (fence[0] == '"' && text[at] == '\\') {
      ++at;
    } else if (text.substr(at).starts_with(fence)) {
      return fence.size() == 1 ? at + 1 : std::min(text.find_first_not_of(fence[0], at), text.size());
    }
  }
  return text.size();
}

// toml++ bounds the nesting of values but not of dotted keys, and would overflow the stack on a deep one.
void refuse_deep_keys(std::string_view text, const std::string& file) {
  std::size_t dots = 0;
  for (std::size_t at = 0; at < text.size();) {
    const char next = text[at];
    if (next == '\n' || next == ',' || next == '=') dots = 0;
    if (next == '.' && ++dots >= kMaxKeyParts) {
      const auto line = static_cast<std::uint64_t>(std::ranges::count(text.substr(0, at), '\n')) + 1;
      throw bad_input({file, line}, fmt::format("a key has more than {} parts", kMaxKeyParts));
    }
    at = next == '#' || next == '"' || next == '\'' ? skip_quoted(text, at) : at + 1;
  }
}

// Gives every value a place: its line in a file, or the one flag that set it.
class Flattener {
 public:
  Flattener(Document& document, std::string file, bool has_lines, std::string base)
      : document_(document), file_(std::move(file)), has_lines_(has_lines), base_(std::move(base)) {}

  void add(const std::string& key, const toml::node& node) {
    const toml::table* table = node.as_table();
    if (table == nullptr || (table->empty() && !key.empty())) {
      document_.insert_or_assign(key, Entry{converted(node), base_});
      return;
    }
    for (const auto& [name, child] : *table)
      add((key.empty() ? "" : key + ".") + std::string(name.str()), child);
  }

 private:
  TomlValue converted(const toml::node& node) const {
    TomlValue value{.where = {file_, has_lines_ ? node.source().begin.line : 0}};
    if (const auto* flag = node.as_boolean()) value.content = flag->get();
    if (const auto* whole = node.as_integer()) value.content = whole->get();
    if (const auto* real = node.as_floating_point()) value.content = real->get();
    if (const auto* text = node.as_string()) {
      if (text->get().find('\0') != std::string::npos)
        throw bad_input(value.where, "a text holds a NUL character");
      value.content = text->get();
    }
    if (const toml::array* array = node.as_array()) {
      auto& list = value.content.emplace<TomlValue::List>();
      for (const toml::node& item : *array) list.push_back(converted(item));
    }
    if (const toml::table* table = node.as_table()) {
      auto& fields = value.content.emplace<TomlValue::Table>();
      for (const auto& [name, child] : *table) fields.push_back({std::string(name.str()), converted(child)});
    }
    return value;
  }

  Document& document_;
  std::string file_;
  bool has_lines_;
  std::string base_;
};

std::string syntax_remedy(std::string_view text, std::uint64_t line) {
  for (; line > 1 && text.find('\n') != std::string_view::npos; --line)
    text.remove_prefix(text.find('\n') + 1);
  text = text.substr(0, text.find('\n'));
  if (text.find("\u201c") != std::string_view::npos || text.find("\u2018") != std::string_view::npos) {
    return "use plain quotes (\"), not curly ones";
  }
  if (text.find("\u00a0") != std::string_view::npos)
    return "replace the line's non-breaking spaces with plain ones";
  if (text.starts_with("```")) return "remove the Markdown fence";
  if (trim(text).find('\r') != std::string_view::npos) return "save the file with LF or CRLF line ends";
  if (text.find('\\') != std::string_view::npos) return "write a text with backslashes in single quotes";
  const bool bare =
      text.find('=') != std::string_view::npos && text.find_first_of("\"'") == std::string_view::npos;
  return bare ? "a text needs quotes, and a number looks like 1000, 0.5 or 1e-3" : "";
}

}  // namespace

std::string TomlValue::shown() const {
  if (const auto* flag = get<bool>()) return *flag ? "true" : "false";
  if (const auto* whole = get<std::int64_t>()) return std::to_string(*whole);
  if (const auto* real = get<double>()) return fmt::format("{:#}", *real);
  if (const auto* text = get<std::string>()) return quoted_text(*text);
  if (get<List>() != nullptr) return "a list";
  return get<Table>() != nullptr ? "a table" : "a date";
}

Document parse_document(std::string_view text, const std::string& file, const std::string& base) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw bad_input({file, 1}, "the file is saved as UTF-16", "save it as UTF-8, which TOML requires");
  }
  refuse_deep_keys(text, file);
  Document document;
  try {
    Flattener(document, file, true, base).add("", toml::parse(text));
  } catch (const toml::parse_error& error) {
    const std::uint64_t line = error.source().begin.line;
    throw bad_input({file, line}, fmt::format("this is not valid TOML: {}", error.description()),
                    syntax_remedy(text, line));
  }
  return document;
}

std::string assign(Document& document, std::string_view assignment, const Origin& where,
                   const std::string& base) {
  const std::size_t equals = assignment.find('=');
  std::string key(trim(assignment.substr(0, equals)));
  if (equals == std::string_view::npos || key.empty()) {
    throw bad_input(where, "this is not KEY=VALUE", "write it like --set train.batch=512");
  }
  const std::string text(trim(assignment.substr(equals + 1)));
  refuse_deep_keys(
      text.starts_with('{') || text.starts_with('[') || text.find('\n') != std::string::npos ? text : "",
      where.file);
  toml::table parsed;
  try {
    parsed = toml::parse("value = " + text);
  } catch (const toml::parse_error& error) {
    if (text.find_first_of("[{\"'") == 0)
      throw bad_input(where, fmt::format("the value is not valid TOML: {}", error.description()));
  }
  const auto value = parsed["value"];
  if (parsed.size() != 1 || value.is_date() || value.is_time() || value.is_date_time())
    parsed = toml::table{{"value", text}};
  std::erase_if(document, [&](const auto& entry) { return entry.first.starts_with(key + "."); });
  Flattener(document, where.file, false, base).add(key, *parsed.get("value"));
  if (parsed["value"].is_number()) document.at(key).value.spelling = text;
  return key;
}

}  // namespace lockstep::keys
