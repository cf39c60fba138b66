#pragma once

#include "tests/data/fixture.h"

namespace lockstep::testing {

using Ids = std::vector<std::uint64_t>;
using Texts = std::vector<std::string>;

inline Ids ids_of(std::string_view column, const Texts& texts) {
  Ids ids;
  ids.reserve(texts.size());
  for (const std::string& text : texts) ids.push_back(category_id(column, text));
  return ids;
}

}  // namespace lockstep::testing
