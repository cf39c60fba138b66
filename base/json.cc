#include "base/json.h"

namespace lockstep {

// It counts the depth itself: given a callback, the library's parser is quadratic in an array's objects.
Json parse_json(std::string_view text, const Origin& where) {
  constexpr int kDeepest = 32;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\\') ++at;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if ((letter == '[' || letter == '{') && ++depth > kDeepest)
      throw bad_input(where, "its JSON is nested too deeply");
  }
  return Json::parse(text);
}

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json as_json(const Error& error) {
  return {{"bad_input", error.kind() == Error::Kind::kBadInput},
          {"file", error.where().file},
          {"line", error.where().line},
          {"cause", error.cause()},
          {"remedy", error.remedy()}};
}

Error error_from(const Json& json) {
  return {json.at("bad_input").get<bool>() ? Error::Kind::kBadInput : Error::Kind::kFailure,
          {json.at("file"), json.at("line")},
          json.at("cause"),
          json.at("remedy")};
}

}  // namespace lockstep
