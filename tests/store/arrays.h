#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/scratch.h"

namespace lockstep {

using Ids = std::vector<std::uint64_t>;
using Floats = std::vector<float>;

template <class T>
std::vector<T> listed(const Array<T>& array) {
  return {array.begin(), array.end()};
}

inline Array<std::uint64_t> array_of(const Ids& ids) { return Array<std::uint64_t>::copy_of(ids); }

}  // namespace lockstep
