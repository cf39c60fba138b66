#include "data/schema.h"

#include <algorithm>

#include "base/text.h"
#include "data/values/cells.h"

namespace lockstep {

std::size_t Schema::number_features() const {
  if (context > 0) return context * std::max<std::size_t>(vector_width, 1);
  return numbers.size() +
         static_cast<std::size_t>(std::ranges::count_if(numbers, &NumberColumn::flags_missing));
}

// The names of several classes stay as they are, because predictions show them.
Schema Schema::canonical() const {
  Schema plain = *this;
  plain.decimal.reset();
  const auto store = [this](std::string& name) { name = data::values::stored_name(name, rule); };
  for (std::string* name : {&plain.label, &plain.weight, &plain.group}) store(*name);
  for (NumberColumn& number : plain.numbers) store(number.name);
  for (BagColumn& bag : plain.bags) store(bag.name);
  for (auto* names : {&plain.categories, &plain.columns}) std::ranges::for_each(*names, store);
  for (std::vector<std::string>& list : plain.shared) std::ranges::for_each(list, store);
  for (auto* labels : {&plain.positive, &plain.negative})
    std::ranges::transform(*labels, labels->begin(), lower);
  for (LabelClass& each : plain.classes) {
    if (task == TaskKind::kBinary) each.name = lower(each.name);
  }
  return plain;
}

}  // namespace lockstep
