#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.h"

namespace lockstep {

// Whole blocks of the flat dense vector, from its element `first`.
struct DensePiece {
  std::uint64_t first = 0;
  Array<float> values;
};

// Distinct ids, in the host's memory, and a row for each.
struct TableRows {
  Array<std::uint64_t> ids;
  Array<float> values;
  // Only for bounded tables: each is on the host, and is empty or has a number for each id.
  Array<std::uint32_t> counts;  // How often it was seen. None means once.
  Array<std::uint32_t> ages;    // The steps since it was last seen. None means 0.
};

// Part of a model's weights, of its state or of a gradient. Stores keep it, and messages carry it.
struct ParameterSlice {
  std::vector<DensePiece> dense;
  std::vector<TableRows> tables;
};

// The slice with `change` made to each array of floats, such as a move to or from a device.
template <class Change>
ParameterSlice with_floats(ParameterSlice slice, const Change& change) {
  for (DensePiece& piece : slice.dense) piece.values = change(piece.values);
  for (TableRows& rows : slice.tables) rows.values = change(rows.values);
  return slice;
}

}  // namespace lockstep
