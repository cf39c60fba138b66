#include "base/json.h"

namespace lockstep {

Json parse_json(std::string_view text, const Origin& where) {
  return Json::parse(text, [&](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) throw bad_input(where, "its JSON is nested too deeply");
    return true;
  });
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
