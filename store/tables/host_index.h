#pragma once

#include <memory>

#include "store/tables/table_index.h"

namespace lockstep::tables {

std::unique_ptr<TableIndex> host_index(const TableOptions& bounds);

}  // namespace lockstep::tables
