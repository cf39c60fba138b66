// The transformers over columns and over text.
#include <fmt/format.h>

#include "base/text.h"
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

// A model of tokens always says how long a text may be, since it may be measured with another context.
std::string embedded_tokens(Designer& design, Settings settings) {
  const std::size_t context = design.schema.context;
  const std::size_t longest = design.model.positions > 0 ? design.model.positions : context;
  if (longest < context) {
    throw bad_input(
        design.where,
        fmt::format("model.context = {} is more than the model's {}", context, counted(longest, "position")),
        "lower model.context");
  }
  settings["dim"] = whole(design.model.width);
  if (longest != context || design.schema.is_of_tokens()) settings["longest"] = whole(longest);
  return design.dropped("tokens", design.add("tokens", "tokens", {}, std::move(settings)));
}

void add_head(Designer& design, const std::string& x) {
  Settings settings{{"bias", false}};
  if (design.model.tie) settings["tie"] = std::string("tokens");
  design.each("head", x, design.outputs, std::move(settings));
}

std::string llama_block(Designer& design, const std::string& block, std::string x) {
  const ModelSettings& model = design.model;
  const Settings plain{{"bias", false}};
  Settings attention{{"heads", whole(model.heads)},
                     {"kv_heads", whole(model.kv_heads)},
                     {"causal", true},
                     {"rope_base", model.rope_base}};
  if (model.rope_factor != 1)
    attention.insert({{"rope_factor", model.rope_factor}, {"rope_context", whole(model.rope_context)}});
  const std::string qkv = design.each(block + "qkv", design.norm(block + "norm1", "rms_norm", x),
                                      (model.heads + 2 * model.kv_heads) * model.head_dim, plain);
  const std::string mixed = design.add(block + "attention", "attention", {qkv}, std::move(attention));
  x = design.add(block + "attended", "add",
                 {x, design.residual(block + "out", mixed, model.heads * model.head_dim, plain)});
  const std::string up =
      design.each(block + "up", design.norm(block + "norm2", "rms_norm", x), 2 * model.feed, plain);
  const std::string gated = design.add(block + "up.swiglu", "swiglu", {up});
  return design.add(block + "fed", "add", {x, design.residual(block + "down", gated, model.feed, plain)});
}

}  // namespace

void encoder(Designer& design) {
  std::string x = encoder_input(design);
  for (std::size_t i = 0; i < design.model.blocks; ++i)
    x = encoder_block(design, fmt::format("blocks.{}.", i), x);
  design.add("output", "max", {design.each("head", x, design.outputs)});
}

void gpt(Designer& design) {
  std::string x = embedded_tokens(design, {});
  for (std::size_t i = 0; i < design.model.blocks; ++i)
    x = design.causal_block(fmt::format("blocks.{}.", i), x);
  add_head(design, design.norm("norm", "layer_norm", x));
}

void llama(Designer& design) {
  std::string x = embedded_tokens(design, {{"positions", false}});
  for (std::size_t i = 0; i < design.model.blocks; ++i)
    x = llama_block(design, fmt::format("blocks.{}.", i), x);
  add_head(design, design.norm("norm", "rms_norm", x));
}

}  // namespace lockstep::kinds
