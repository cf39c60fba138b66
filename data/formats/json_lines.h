#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/layout.h"

// A table with a JSON object on each line. Its keys are the columns, and one that a line lacks is missing.
namespace lockstep::data::formats {

// Its second line counts too, so that a stray first one is reported as such.
bool is_json_lines(std::string_view head);
bool starts_with_array_of_objects(std::string_view head);

// Sets the names and the types. Any line may bring a new key, so it reads them all.
void describe_json_lines(FileLayout& file, std::string_view head, const LayoutHints& hints);

// Cuts the lines of one chunk into cells: a string's text, or any other value as it is written.
class JsonRecords {
 public:
  // The cells lie in `text`, to which it adds room, and in `spare`.
  JsonRecords(std::string& text, std::span<const std::string> names, SpareTexts& spare);
  ~JsonRecords();

  // For a line of the text. Returns what is wrong with it, if anything is.
  std::optional<std::string> cut(std::string_view line, std::span<std::string_view> cells);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::data::formats
