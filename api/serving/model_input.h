#pragma once

#include <vector>

#include <lockstep/model.h>
#include "data/loading/row_stream.h"

// What callers hand to Model::predict(), as typed columns. No value is copied, so those must outlive the
// table.
namespace lockstep::serving {

data::loading::TypedTable table_of(const std::vector<Model::Column>& columns);
data::loading::TypedTable table_of(ArrowArrayStream& batches);

}  // namespace lockstep::serving
