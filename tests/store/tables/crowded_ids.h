#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "store/tables/placement.h"
#include "tests/support/scratch.h"

namespace lockstep {

// The extremes, and ids that crowd into their slots and the next.
inline std::vector<std::uint64_t> crowded_ids() {
  std::vector<std::uint64_t> ids{0, std::uint64_t{1} << 63, UINT64_MAX};
  const std::set<std::size_t> slots{tables::slot_of(ids[0]), tables::slot_of(ids[1]), tables::slot_of(ids[2]),
                                    1, tables::kSlots - 1};
  for (std::uint64_t id = 1; ids.size() < 80; ++id) {
    if (slots.contains(tables::slot_of(id))) ids.push_back(id);
  }
  return ids;
}

}  // namespace lockstep
