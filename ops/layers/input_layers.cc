// The layers that have no input: those that read the batch, and weights and constants.

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "ops/layers/catalogue.h"

namespace lockstep::layers {
namespace {

constexpr double kDefaultInit = 0.05;

Shape shape_of_numbers(const Declaration& layer) {
  const Features& features = layer.features();
  if (features.numbers == 0) throw layer.mistake("the data has no number columns");
  return ir::vectors_of(features.positions, features.numbers / features.positions);
}

Value all_numbers(Declaration& layer) { return ir::dense_features(layer.graph(), shape_of_numbers(layer)); }

Value numbers(Declaration& layer) {
  const Value all = all_numbers(layer);
  const std::vector<std::string>& names = layer.features().number_names;
  std::vector<std::pair<size_t, size_t>> runs;
  for (const std::string& name : layer.texts("columns")) {
    const auto place = static_cast<size_t>(std::ranges::find(names, lower(name), lower) - names.begin());
    if (place == names.size())
      throw layer.mistake(fmt::format("no number column is named {}", quoted_text(name)),
                          suggest(name, names));
    if (runs.empty() || runs.back().second != place) runs.emplace_back(place, place);
    ++runs.back().second;
  }
  if (runs.empty()) layer.note_numbers(0, all.width());
  for (const auto& [first, end] : runs) layer.note_numbers(first, end);
  Values parts(runs.size());
  std::ranges::transform(runs, parts.begin(),
                         [&](auto run) { return ir::slice(all, 0, run.first, run.second); });
  return parts.empty() ? all : parts.size() == 1 ? parts[0] : ir::concat(parts, 0);
}

Value label(Declaration& layer) {
  if (layer.head().items || !layer.head().tasks.empty())
    throw layer.mistake("label needs a model with one label");
  return ir::labels(layer.graph(), layer.head().positions);
}

// The category columns that `patterns` name, in that order, each once; with no pattern, all of them.
IdList chosen_columns(const Declaration& layer, const std::vector<std::string>& patterns) {
  const std::vector<std::string>& names = layer.features().categories;
  IdList chosen;
  for (const std::string& pattern : patterns) {
    bool matched = false;
    for (std::uint32_t column = 0; column < names.size(); ++column) {
      if (lower(pattern) != lower(names[column]) &&
          fnmatch(pattern.c_str(), names[column].c_str(), FNM_CASEFOLD) != 0)
        continue;
      matched = true;
      if (std::ranges::find(chosen, column) == chosen.end()) chosen.push_back(column);
    }
    if (!matched) {
      throw layer.mistake(fmt::format("no category column matches {}", quoted_text(pattern)),
                          suggest(pattern, names));
    }
  }
  if (patterns.empty()) {
    chosen.resize(names.size());
    std::iota(chosen.begin(), chosen.end(), 0);
  }
  return chosen;
}

IdList category_columns(Declaration& layer) {
  if (layer.features().categories.empty()) {
    throw layer.mistake("the data has no category columns",
                        layer.features().entries ? "read libsvm entries with op = \"bag\"" : "");
  }
  return chosen_columns(layer, layer.texts("columns"));
}

kernel::Reduction chosen_reduction(Declaration& layer) {
  return static_cast<kernel::Reduction>(layer.choice("reduce", {"sum", "mean", "max"}));
}

// If one column holds bags, every cell is pooled, a plain one as a bag of one.
Value embedding(Declaration& layer) {
  const IdList columns = category_columns(layer);
  const ir::LookupShape shape = layer.table(columns, columns.size());
  const bool has_bags =
      std::ranges::max(columns) >= layer.features().categories.size() - layer.features().bags;
  return ir::lookup(ir::table_input(layer.graph()), shape,
                    has_bags ? ir::Ids::kBagPerColumn : ir::Ids::kOnePerColumn, chosen_reduction(layer));
}

Value sequence(Declaration& layer) {
  const Features& features = layer.features();
  const std::string name = layer.text("column");
  std::vector<std::string> names;
  for (const auto [column, number] : features.sequences) {
    if (lower(names.emplace_back(features.categories[column])) != lower(name)) continue;
    ir::LookupShape shape = layer.table({column}, 1);
    shape.level = ir::level_of_sequence(number);
    return ir::lookup(ir::table_input(layer.graph()), shape, ir::Ids::kOnePerColumn, kernel::Reduction::kSum);
  }
  throw layer.mistake(fmt::format("no column of sequences is named {}", quoted_text(name)),
                      names.empty() ? "name it in data.sequences" : suggest(name, names));
}

Value vector(Declaration& layer) {
  const std::string name = layer.text("column");
  std::vector<std::string> names;
  for (const auto& [column, first, width] : layer.features().vectors) {
    if (lower(names.emplace_back(column)) != lower(name)) continue;
    layer.note_numbers(first, first + width);
    return ir::slice(all_numbers(layer), 0, first, first + width);
  }
  throw layer.mistake(fmt::format("no column of vectors is named {}", quoted_text(name)),
                      names.empty() ? "name it in data.vectors" : suggest(name, names));
}

Value buckets(Declaration& layer) {
  IdList columns(ir::count_of(shape_of_numbers(layer)));
  std::iota(columns.begin(), columns.end(), layer.features().categories.size());
  const ir::LookupShape shape = layer.table(columns, columns.size());
  return ir::lookup(ir::table_input(layer.graph()), shape, ir::Ids::kOnePerColumn, kernel::Reduction::kSum);
}

Value bag(Declaration& layer) {
  if (!layer.features().entries) {
    throw layer.mistake("only libsvm data has entries",
                        "read columns of categories or bags with op = \"embedding\"");
  }
  const kernel::Reduction reduction = chosen_reduction(layer);
  const bool pairs = layer.flag("pairs", false);
  if (pairs && reduction != kernel::Reduction::kSum) throw layer.mistake(R"(pairs needs reduce = "sum")");
  const ir::LookupShape shape = layer.table({}, pairs ? 2 : 1);
  return ir::lookup(ir::table_input(layer.graph()), shape, ir::Ids::kEntries,
                    pairs ? kernel::Reduction::kSumAndPairs : reduction);
}

Value weight(Declaration& layer) {
  enum : std::uint8_t { kLearnt, kFrozen, kRunningAverage };
  const Shape shape = layer.counts("shape");
  if (layer.has("value") && layer.has("init"))
    throw layer.mistake("a weight starts at value, or at random within init, but not both");
  const Value made = layer.has("value") ? layer.weight(shape, 0, layer.real("value"))
                                        : layer.weight(shape, layer.init(kDefaultInit));
  if (layer.has("tie")) return made;
  Parameter& parameter = layer.last_parameter();
  if (layer.has("key")) parameter.name = layer.text("key");
  const size_t update = layer.choice("update", {"learnt", "frozen", "running_average"});
  parameter.is_frozen = update == kFrozen;
  parameter.is_running_average = update == kRunningAverage;
  return made;
}

Value constant(Declaration& layer) {
  const Shape shape = layer.has("shape") ? layer.counts("shape") : Shape{1};
  return ir::fill(layer.graph(), {shape}, layer.real("value"));
}

Value range(Declaration& layer) { return ir::iota(layer.graph(), layer.count("count")); }

}  // namespace

std::vector<LayerKind> input_layers() {
  constexpr auto kSource = LayerKind::Role::kSource;
  return {{"numbers", numbers, kSource}, {"embedding", embedding, kSource}, {"buckets", buckets, kSource},
          {"bag", bag, kSource},         {"weight", weight, kSource},       {"constant", constant, kSource},
          {"range", range, kSource},     {"sequence", sequence, kSource},   {"vector", vector, kSource},
          {"label", label, kSource}};
}

}  // namespace lockstep::layers
