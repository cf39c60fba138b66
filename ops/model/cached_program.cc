#include "ops/model/cached_program.h"

#include <fmt/format.h>

#include "ops/compiler/plan_cache.h"

namespace lockstep {

std::shared_ptr<const Program> cached_program(std::string_view model,
                                              const std::shared_ptr<const ModelGraph>& graph,
                                              const std::shared_ptr<Kernels>& kernels, std::size_t lane_rows,
                                              Purpose purpose, Precision wanted) {
  // A program keeps its kernels alive, so no others can come to have their address.
  const std::string key = fmt::format("program {} {} {} {} {:d}{:d} {}", fmt::ptr(kernels.get()), lane_rows,
                                      static_cast<int>(purpose), static_cast<int>(wanted), graph->recomputes,
                                      graph->streams, model);
  return PlanCache::shared().get<Program>(
      key, [&] { return std::make_shared<Program>(graph, kernels, lane_rows, purpose, wanted); });
}

}  // namespace lockstep
