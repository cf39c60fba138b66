#include "data/schema.h"

#include <algorithm>

#include "base/text.h"
#include "data/values/cells.h"

namespace lockstep {

std::size_t Schema::number_features() const {
  if (context > 0) return context * std::max<std::size_t>(vector_width, 1);
  std::size_t count = numbers.size() + (time && !events ? TimeColumn::kFeatures : 0);
  for (const NumberColumn& number : numbers) count += number.flags_missing ? 1 : 0;
  for (const VectorColumn& vector : vectors) count += vector.width;
  return count;
}

std::vector<std::size_t> Schema::sequences() const {
  std::vector<std::size_t> places;
  for (std::size_t place = 0; place < bags.size(); ++place) {
    if (!bags[place].sequence.empty() && bags[place].sequence == bags[place].name) places.push_back(place);
  }
  return places;
}

// The names of several tasks and of several classes stay as they are, because predictions show them.
Schema Schema::canonical() const {
  Schema plain = *this;
  plain.decimal.reset();
  const auto store = [this](std::string& name) { name = data::values::stored_name(name, rule); };
  for (std::string* name : {&plain.weight, &plain.group}) store(*name);
  for (NumberColumn& number : plain.numbers) store(number.name);
  for (BagColumn& bag : plain.bags) {
    store(bag.name);
    store(bag.sequence);
  }
  for (VectorColumn& vector : plain.vectors) store(vector.name);
  if (plain.time) store(plain.time->name);
  for (auto* names : {&plain.categories, &plain.columns}) std::ranges::for_each(*names, store);
  for (std::vector<std::string>& list : plain.shared) std::ranges::for_each(list, store);
  if (tasks.size() == 1) store(plain.task().label);
  for (LearningTask& each : plain.tasks) {
    for (auto* labels : {&each.positive, &each.negative})
      std::ranges::transform(*labels, labels->begin(), lower);
    for (LabelClass& label : each.classes) {
      if (each.kind == TaskKind::kBinary) label.name = lower(label.name);
    }
  }
  return plain;
}

}  // namespace lockstep
