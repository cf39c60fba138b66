#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/error.h"

namespace lockstep {

using Json = nlohmann::ordered_json;

// Throws Json::exception on bad syntax, and bad_input on nesting so deep that walking it could overflow the
// stack.
Json parse_json(std::string_view text, const Origin& where);

// Text that is not UTF-8 comes out with replacement characters.
std::string json_text(const Json& value, int indent = -1);

Json as_json(const Error& error);
Error error_from(const Json& json);

}  // namespace lockstep
