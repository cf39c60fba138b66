#include "coordinator/directory/settling.h"

#include <algorithm>

namespace lockstep::servers {

Settlement find_settlement(std::span<const Listed> tensors, std::span<const Holdings> reports) {
  Settlement settlement;
  std::vector<std::map<TensorId, const Holdings::Tensor*>> by_id(reports.size());
  for (std::size_t r = 0; r < reports.size(); ++r) {
    for (const Holdings::Tensor& tensor : reports[r].tensors) by_id[r][tensor.id] = &tensor;
    SlotSet& keep = settlement.keep.emplace_back();
    if (!tensors.empty()) keep.set();
    for (const Listed& listed : tensors)
      keep &= by_id[r].contains(listed.id) ? as_set(by_id[r][listed.id]->held) : SlotSet();
  }
  for (const Listed& listed : tensors) {
    std::uint64_t applied = 0;
    std::uint64_t common = UINT64_MAX;
    for (std::size_t r = 0; r < reports.size(); ++r) {
      if (settlement.keep[r].none()) continue;
      applied = std::max(applied, by_id[r][listed.id]->step);
      common = std::min(common, by_id[r][listed.id]->reach);
    }
    const bool stepped = listed.spec.stepped();
    const std::uint64_t step = stepped && common != UINT64_MAX ? std::max(applied, common) : applied;
    settlement.steps[listed.id] = step;
    for (std::size_t r = 0; r < reports.size() && stepped; ++r) {
      if (settlement.keep[r].any() && by_id[r][listed.id]->reach < step) settlement.keep[r].reset();
    }
  }
  return settlement;
}

}  // namespace lockstep::servers
