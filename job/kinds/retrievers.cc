// The kinds that predict a user's next item. Each ends in the layer "user", whose dot product with a row of
// the table "item" is that item's score.
#include <fmt/format.h>

#include <cmath>

#include "job/kinds/designer.h"

namespace lockstep::kinds {
namespace {

constexpr double kItemScale = 0.035;

// A vector for each event so far: its item's row, plus one for each of its other columns. Rows start small,
// so that all items score alike, and are scaled up to weigh with the layers after them.
std::string events(Designer& design, std::size_t dim) {
  Names parts;
  for (const BagColumn& bag : design.schema.bags) {
    const std::string name = parts.empty() ? "item" : fmt::format("sides.{}", parts.size() - 1);
    design.add(name, "sequence", {}, {{"column", bag.name}, {"dim", whole(dim)}, {"init", kItemScale}});
    parts.push_back(parts.empty() ? design.add("item.scaled", "multiply", {name},
                                               {{"value", std::sqrt(static_cast<double>(dim))}})
                                  : name);
  }
  return design.joined("events", "add", parts);
}

std::string placed_events(Designer& design) {
  return design.dropped("positions",
                        design.add("positions", "positions", {events(design, design.model.width)}));
}

std::string hstu_block(Designer& design, const std::string& block, const std::string& x) {
  const ModelSettings& model = design.model;
  const std::size_t inner = model.heads * model.head_dim;
  const std::string normed = design.add(block + "norm1", "layer_norm", {x});
  const auto projected = [&](const std::string& name, std::size_t width) {
    return design.add(name + ".silu", "silu", {design.linear(name, normed, width, {{"bias", false}})});
  };
  const std::string gate = projected(block + "gate", inner);
  const std::string mixed =
      design.add(block + "attention", "pointwise_attention", {projected(block + "qkv", 3 * inner)},
                 {{"heads", whole(model.heads)}});
  const std::string gated =
      design.add(block + "gated", "multiply", {design.add(block + "norm2", "layer_norm", {mixed}), gate});
  return design.add(block + "attended", "add",
                    {x, design.linear(block + "out", design.dropped(block + "gated", gated), model.width)});
}

}  // namespace

void two_tower(Designer& design) {
  const std::size_t dim = design.model.dim;
  const std::string history = events(design, dim);
  const Names parts{design.add("history", "pool", {history}, {{"reduce", std::string("mean")}}),
                    design.add("latest", "pool", {history}, {{"reduce", std::string("last")}}),
                    design.table("user_id", dim, kItemScale, {{"columns", design.schema.categories}})};
  const std::string features = design.dropped("features", design.add("features", "concat", parts));
  design.linear("user", design.tower("hidden", features, design.model.hidden), dim);
}

void sasrec(Designer& design) {
  std::string x = placed_events(design);
  for (std::size_t i = 0; i < design.model.blocks; ++i)
    x = design.causal_block(fmt::format("blocks.{}.", i), x);
  design.add("user", "layer_norm", {x});
}

void hstu(Designer& design) {
  const std::string events = placed_events(design);
  std::string x = events;
  for (std::size_t i = 0; i < design.model.blocks; ++i)
    x = hstu_block(design, fmt::format("blocks.{}.", i), x);
  // Gated blocks pass little of a rare item's own row, so earlier events also reach the end as they are.
  design.add("user", "layer_norm",
             {design.add("both", "add", {x, design.add("earlier", "convolution", {events})})});
}

}  // namespace lockstep::kinds
