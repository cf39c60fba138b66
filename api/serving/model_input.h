#pragma once

#include <vector>

#include <lockstep/model.h>
#include "data/loading/row_stream.h"

// What callers hand to Model::predict(), as typed columns. No value is copied.
namespace lockstep {

TypedTable table_of(const std::vector<Model::Column>& columns);
TypedTable table_of(ArrowArrayStream& batches);

}  // namespace lockstep
