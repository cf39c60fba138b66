// The transformers over columns and over text.
#include <fmt/format.h>

#include "job/kinds/designer.h"

namespace lockstep::kinds {
namespace {

// In a table, each column is a position.
std::string encoder_input(Designer& design) {
  design.expect_columns("an encoder attends over columns");
  if (design.schema.context > 0) return "numbers";
  constexpr double kScale = 0.5;
  Names parts;
  if (design.categories > 0) parts.push_back(design.table("embedding", design.model.width, kScale));
  if (design.numbers > 0) {
    const std::string slopes = design.add("number_vectors", "vectors", {"numbers"},
                                          {{"dim", whole(design.model.width)}, {"init", kScale}});
    parts.push_back(design.add("number_offsets", "bias", {slopes}));
  }
  return design.joined("columns", "concat", parts);
}

std::string encoder_block(Designer& design, const std::string& block, std::string x) {
  const std::string mixed = design.each(block + "out", design.attention(block, x, false), design.model.width);
  x = design.add(block + "attended", "add",
                 {x, design.dropped(block + "norm", design.add(block + "norm", "layer_norm", {mixed}))});
  const std::string up = design.dropped(
      block + "up", design.add(block + "up.relu", "relu", {design.each(block + "up", x, design.model.feed)}));
  return design.add(
      block + "fed", "add",
      {x, design.add(block + "down.relu", "relu", {design.each(block + "down", up, design.model.width)})});
}

}  // namespace

void encoder(Designer& design) {
  std::string x = encoder_input(design);
  for (std::size_t i = 0; i < design.model.blocks; ++i)
    x = encoder_block(design, fmt::format("blocks.{}.", i), x);
  design.add("output", "max", {design.each("head", x, design.outputs)});
}

void gpt(Designer& design) {
  std::string x =
      design.dropped("tokens", design.add("tokens", "tokens", {}, {{"dim", whole(design.model.width)}}));
  for (std::size_t i = 0; i < design.model.blocks; ++i)
    x = design.causal_block(fmt::format("blocks.{}.", i), x);
  design.each("head", design.add("norm", "layer_norm", {x}), design.outputs,
              {{"tie", std::string("tokens")}, {"bias", false}});
}

}  // namespace lockstep::kinds
