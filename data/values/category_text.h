#pragma once

#include <string_view>

namespace lockstep::data::values {

// What an id was hashed from: it is category_id(column, text).
struct CategoryText {
  std::string_view column;
  std::string_view text;
};

}  // namespace lockstep::data::values
