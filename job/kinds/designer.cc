#include "job/kinds/designer.h"

#include <fmt/format.h>

#include <cmath>

namespace lockstep::kinds {

Designer::Designer(const Job& job, const Schema& data, Sums sums, const ModelSpec* init)
    : model(job.model),
      schema(data),
      earlier(init),
      damped(sums == Sums::kDamped),
      where(job.origin_of("model.kind")),
      outputs(output_count(data)),
      numbers(data.number_features()),
      categories(data.categories.size() + data.bags.size()),
      entries(data.format == InputKind::kLibsvm) {}

std::string Designer::add(const std::string& name, const char* op, Names inputs, Settings settings) {
  layers.push_back({name, op, std::move(inputs), std::move(settings), where});
  return name;
}

std::string Designer::linear(const std::string& name, const std::string& input, std::size_t width,
                             Settings settings) {
  settings["width"] = whole(width);
  return add(name, "linear", {input}, std::move(settings));
}

std::string Designer::each(const std::string& name, const std::string& input, std::size_t width,
                           Settings settings) {
  settings["each"] = true;
  return linear(name, input, width, std::move(settings));
}

std::string Designer::rectified(const std::string& name, const std::string& input, std::size_t width) {
  if (!model.batch_norm) return add(name + ".relu", "relu", {linear(name, input, width)});
  return add(name + ".relu", "relu",
             {add(name + ".norm", "batch_norm", {linear(name, input, width, {{"bias", false}})})});
}

std::string Designer::joined(const std::string& name, const char* op, const Names& parts) {
  return parts.size() == 1 ? parts[0] : add(name, op, parts);
}

std::string Designer::dropped(const std::string& name, const std::string& input) {
  return model.dropout > 0 ? add(name + ".dropout", "dropout", {input}, {{"rate", model.dropout}}) : input;
}

std::string Designer::tower(const std::string& prefix, std::string input,
                            const std::vector<std::uint64_t>& widths) {
  for (std::size_t i = 0; i < widths.size(); ++i) {
    const std::string name = fmt::format("{}.{}", prefix, i);
    input = dropped(name, rectified(name, input, widths[i]));
  }
  return input;
}

std::string Designer::table(const std::string& name, std::size_t dim, double scale, Settings settings) {
  settings.insert({{"dim", whole(dim)}, {"init", scale}});
  return add(name, entries ? "bag" : "embedding", {}, std::move(settings));
}

std::string Designer::flat_features() {
  Names parts;
  if (categories > 0 || entries) parts.push_back(table("embedding", model.dim, kFactorScale));
  if (numbers > 0) parts.emplace_back("numbers");
  return joined("features", "concat", parts);
}

std::string Designer::attention(const std::string& block, const std::string& input, bool causal) {
  return add(block + "attention", "attention", {each(block + "qkv", input, 3 * model.heads * model.head_dim)},
             {{"heads", whole(model.heads)}, {"causal", causal}});
}

std::string Designer::norm(const std::string& name, const char* op, const std::string& input) {
  const bool is_usual = model.norm_epsilon == ModelSettings().norm_epsilon;
  return add(name, op, {input}, is_usual ? Settings() : Settings{{"epsilon", model.norm_epsilon}});
}

// It starts small, so that the sum over blocks does not grow with the depth.
std::string Designer::residual(const std::string& name, const std::string& input, std::size_t inputs,
                               Settings settings) {
  settings["init"] = 1 / std::sqrt(static_cast<double>(2 * model.blocks * inputs));
  return dropped(name, each(name, input, model.width, std::move(settings)));
}

std::string Designer::causal_block(const std::string& block, std::string x) {
  const std::string mixed = attention(block, norm(block + "norm1", "layer_norm", x), true);
  x = add(block + "attended", "add", {x, residual(block + "out", mixed, model.heads * model.head_dim)});
  const std::string up = each(block + "up", norm(block + "norm2", "layer_norm", x), model.feed);
  return add(block + "fed", "add",
             {x, residual(block + "down", add(block + "up.gelu", "gelu", {up}), model.feed)});
}

const Layer* Designer::earlier_layer(const std::string& name) const {
  if (earlier == nullptr) return nullptr;
  const auto found = std::ranges::find(earlier->layers, name, &Layer::name);
  return found == earlier->layers.end() ? nullptr : &*found;
}

void Designer::expect_columns(const char* need) const {
  if (!entries) return;
  throw bad_input(where, fmt::format("{}, and libsvm data has none", need),
                  R"(use kind = "deepfm", "fm", "mlp" or "linear")");
}

}  // namespace lockstep::kinds
