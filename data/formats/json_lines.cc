#include "data/formats/json_lines.h"

#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "data/formats/libsvm.h"
#include "data/formats/text_reader.h"
#include "data/values/spelling.h"

namespace lockstep::data::formats {

// Rows mostly have their keys in one order, so the next one is tried before the index.
class KeyPlaces {
 public:
  void add(std::string_view key) {
    keys_.push_back(&places_.try_emplace(std::string(key), keys_.size()).first->first);
  }
  std::size_t size() const { return keys_.size(); }

  std::optional<std::size_t> find(std::string_view key) {
    if (next_ >= keys_.size()) next_ = 0;
    if (next_ < keys_.size() && *keys_[next_] == key) return next_++;
    const auto found = places_.find(std::string(key));
    if (found == places_.end()) return std::nullopt;
    next_ = found->second + 1;
    return found->second;
  }

 private:
  std::unordered_map<std::string, std::size_t> places_;
  std::vector<const std::string*> keys_;
  std::size_t next_ = 0;
};

namespace {

namespace ondemand = simdjson::ondemand;

// Whether the first two marks are `first` and one of `seconds`.
bool opens_with(std::string_view text, char first, std::string_view seconds) {
  text = trim(text);
  return text.starts_with(first) && trim(text.substr(1)).find_first_of(seconds) == 0;
}

// Passes on each field of a line, which has SIMDJSON_PADDING bytes after it. Throws simdjson_error.
template <class Take>
void for_each_field(ondemand::parser& parser, std::string_view line, const Take& take) {
  ondemand::document object =
      parser.iterate(line.data(), line.size(), line.size() + simdjson::SIMDJSON_PADDING);
  for (ondemand::field field : object.get_object()) {
    const std::string_view key = field.unescaped_key(true);
    take(values::trim_cell(key), field.value());
  }
  if (!object.at_end()) throw simdjson::simdjson_error(simdjson::TRAILING_CONTENT);
}

bool is_json_scalar(std::string_view token) {
  return token == "true" || token == "false" ||
         values::read_plain_number(token).kind != values::Number::Kind::kText;
}

void note_field(std::string_view key, ondemand::value& value, KeyPlaces& keys, FileLayout& file) {
  const std::size_t place = keys.find(key).value_or(keys.size());
  if (place == keys.size()) {
    keys.add(key);
    file.names.emplace_back(key);
    file.types.emplace_back();
  }
  const char first = value.raw_json_token()[0];
  if (first == '{') file.types[place] = {values::ColumnType::Kind::kOther, "object"};
  if (first == '[' && opens_with(value.raw_json().value(), '[', "[{"))
    file.types[place] = {values::ColumnType::Kind::kOther, "nested list"};
}

}  // namespace

bool is_json_lines(std::string_view head) {
  if (opens_with(head, '{', "\"}")) return true;
  take_line(head);
  const std::string_view second = trim(take_line(head));
  return opens_with(second, '{', "\"") && second.ends_with('}');
}

bool starts_with_array_of_objects(std::string_view head) { return opens_with(head, '[', "{"); }

void describe_json_lines(FileLayout& file, std::string_view /*head*/, const LayoutHints& /*hints*/) {
  TextReader reader(file.path, file.encoding);
  ondemand::parser parser;
  KeyPlaces keys;
  std::optional<Error> first_fault;
  try {
    while (std::optional<Chunk> chunk = reader.next()) {
      chunk->text.reserve(chunk->text.size() + simdjson::SIMDJSON_PADDING);
      std::string_view lines = chunk->text;
      for (std::uint64_t number = chunk->first_line; !lines.empty() && keys.size() <= kMostColumns;
           ++number) {
        const std::string_view line = values::trim_cell(take_line(lines));
        try {
          if (line.empty()) continue;
          for_each_field(parser, line, [&](std::string_view key, ondemand::value& value) {
            note_field(key, value, keys, file);
          });
        } catch (const simdjson::simdjson_error&) {
          if (!first_fault)
            first_fault = bad_input({file.path, number}, "the line is not a whole JSON object",
                                    "put each row's object on a line of its own");
        }
      }
    }
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kBadInput) throw;
    if (!first_fault) first_fault = error;
  }
  // With columns to go by, reading the rows reports these faults in their turn.
  if (first_fault && file.names.empty()) throw Error(*first_fault);
}

struct JsonRecords::State {
  ondemand::parser parser;
  KeyPlaces keys;
  std::string& strings;
  std::vector<std::uint64_t> last_seen;  // By column, the number of a line.
  std::uint64_t lines = 0;

  // No string grows, so the room that was reserved holds them all.
  std::string_view kept(std::string_view text) {
    std::string room;
    const std::size_t start = strings.size();
    strings += values::written(text, RuleVersion::kLatest, room);
    return std::string_view(strings).substr(start);
  }
};

JsonRecords::JsonRecords(std::string& text, std::span<const std::string> names, SpareTexts& spare)
    : state_(new State{.parser = ondemand::parser(),
                       .strings = spare.emplace_back(),
                       .last_seen = std::vector<std::uint64_t>(names.size())}) {
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  state_->strings.reserve(text.size() + kCellPadding);
  for (const std::string& name : names) state_->keys.add(name);
}

JsonRecords::~JsonRecords() = default;

std::optional<std::string> JsonRecords::cut(std::string_view line, std::span<std::string_view> cells) {
  State& state = *state_;
  ++state.lines;
  std::ranges::fill(cells, line.substr(0, 0));
  std::optional<std::string> problem;
  try {
    for_each_field(state.parser, line, [&](std::string_view key, ondemand::value& value) {
      const std::optional<std::size_t> place = state.keys.find(key);
      if (!place) throw simdjson::simdjson_error(simdjson::NO_SUCH_FIELD);
      if (std::exchange(state.last_seen[*place], state.lines) == state.lines)
        problem = fmt::format("the line has the key {} twice", quoted_text(key));
      const std::string_view token = trim(value.raw_json_token());
      if (token.starts_with('"')) {
        cells[*place] = state.kept(value.get_string(true));
      } else if (token.starts_with('[') || token.starts_with('{')) {
        cells[*place] = trim(value.raw_json().value());
      } else if (token != "null" && token != "NaN") {  // Python writes NaN, though JSON has none.
        cells[*place] = token;
        if (!is_json_scalar(token)) problem = fmt::format("{} is no JSON value", quoted_text(token));
      }
    });
  } catch (const simdjson::simdjson_error&) {
    return "the line is not one whole JSON object";
  }
  return problem;
}

}  // namespace lockstep::data::formats
