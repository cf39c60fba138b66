#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "ops/model/program.h"

namespace lockstep {

// A Program from the process's plan cache. `model` is all that the graph was built from, its seed included.
std::shared_ptr<const Program> cached_program(std::string_view model,
                                              const std::shared_ptr<const ModelGraph>& graph,
                                              const std::shared_ptr<Kernels>& kernels, std::size_t lane_rows,
                                              Purpose purpose, Precision wanted = Precision::kFp32);

}  // namespace lockstep
