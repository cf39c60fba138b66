#include "ops/graph/declaration.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/numeric/philox.h"
#include "base/text.h"

namespace lockstep {

std::uint64_t Declaration::stream(const std::string& purpose) const {
  return stream_key(context_.seed, purpose + "/" + layer_.name);
}

Shape Declaration::only_input() const {
  if (inputs_.size() != 1) {
    throw mistake(fmt::format("{} takes one input, not {}", layer_.op, inputs_.size()),
                  inputs_.empty() ? "name one with input = \"...\"" : "join them with a concat layer first");
  }
  return inputs_[0];
}

std::span<const Shape> Declaration::inputs(std::size_t at_least) const {
  if (inputs_.size() < at_least) {
    throw mistake(fmt::format("{} takes at least {}", layer_.op, counted(at_least, "input")),
                  "list them with input = [\"a\", \"b\"]");
  }
  return inputs_;
}

const LayerSetting* Declaration::find(const std::string& key, bool required) {
  asked_.push_back(key);
  if (const auto found = layer_.settings.find(key); found != layer_.settings.end()) return &found->second;
  if (!required) return nullptr;
  // It is more likely misspelt than forgotten.
  for (const auto& [other, value] : layer_.settings) {
    const std::string remedy = suggest(other, std::span(&key, 1));
    if (remedy.ends_with('?')) throw mistake(fmt::format("unknown key {}", quoted_text(other)), remedy);
  }
  throw mistake(fmt::format("{} needs the key {}", layer_.op, quoted_text(key)));
}

std::size_t Declaration::count(const std::string& key, std::optional<std::size_t> fallback,
                               std::size_t least) {
  const LayerSetting* setting = find(key, !fallback);
  if (setting == nullptr) return fallback.value_or(0);
  const auto* value = std::get_if<std::int64_t>(setting);
  if (value == nullptr || std::cmp_less(*value, least) || std::cmp_greater(*value, kMaxLayerWidth)) {
    throw mistake(
        fmt::format("{} must be a whole number from {} to {}", key, least, with_commas(kMaxLayerWidth)));
  }
  return static_cast<std::size_t>(*value);
}

double Declaration::number(const std::string& key, std::optional<double> fallback, double limit) {
  const LayerSetting* setting = find(key, !fallback);
  if (setting == nullptr) return fallback.value_or(0);
  double value = -1;
  if (const auto* real = std::get_if<double>(setting)) value = *real;
  if (const auto* whole = std::get_if<std::int64_t>(setting)) value = static_cast<double>(*whole);
  if (value >= 0 && value < limit) return value;
  throw mistake(fmt::format("{} must be a number from 0 to below {}", key, limit));
}

bool Declaration::flag(const std::string& key, bool fallback) {
  const LayerSetting* setting = find(key, false);
  if (setting == nullptr) return fallback;
  if (const auto* value = std::get_if<bool>(setting)) return *value;
  throw mistake(key + " must be true or false");
}

std::vector<std::string> Declaration::texts(const std::string& key) {
  const LayerSetting* setting = find(key, false);
  if (setting == nullptr) return {};
  if (const auto* one = std::get_if<std::string>(setting)) return {*one};
  const auto* many = std::get_if<std::vector<std::string>>(setting);
  if (many == nullptr || many->empty()) throw mistake(key + " must be a name or a list of names");
  return *many;
}

std::size_t Declaration::add_parameter(const std::string& suffix, std::vector<std::size_t> shape,
                                       float init_scale) {
  WeightLayout& layout = context_.layout;
  const std::size_t size = std::reduce(shape.begin(), shape.end(), std::size_t{1}, std::multiplies());
  const std::size_t offset = layout.dense_size;
  layout.dense_size += round_up(size, kDenseBlock);
  if (layout.dense_size > kMaxDenseWeights) {
    throw mistake(fmt::format("the model has more than {} dense weights", with_commas(kMaxDenseWeights)),
                  "use narrower layers");
  }
  has_weights_ = true;
  layout.parameters.push_back({layer_.name + "." + suffix, std::move(shape), init_scale, {}, offset, size});
  return offset;
}

std::size_t Declaration::add_bias(std::size_t width, float init_scale) {
  const std::size_t offset = add_parameter("bias", {width}, init_scale);
  if (start_.size() == width) context_.layout.parameters.back().start = start_;
  return offset;
}

std::size_t Declaration::add_gain(std::size_t width) {
  const std::size_t offset = add_parameter("weight", {width}, 0);
  context_.layout.parameters.back().start.assign(width, 1);
  return offset;
}

std::optional<std::size_t> Declaration::tied_weight(std::size_t rows, std::size_t width) {
  const std::vector<std::string> names = texts("tie");
  if (names.empty()) return std::nullopt;
  const std::optional<std::size_t> offset =
      names.size() == 1 ? context_.earlier_layer(names[0]).lend_weights(rows, width) : std::nullopt;
  if (!offset) {
    throw mistake(fmt::format(
        "tie must name one tokens layer, of {} tokens and dim = {}, to which no other layer is tied", rows,
        width));
  }
  has_weights_ = true;
  return offset;
}

std::size_t Declaration::add_table(std::size_t width, float init_scale, const IdSource& source) {
  std::vector<IdSource>& sources = context_.layout.sources;
  const auto number = static_cast<std::size_t>(std::ranges::find(sources, source) - sources.begin());
  if (number == sources.size()) sources.push_back(source);
  has_weights_ = true;
  context_.layout.tables.push_back({layer_.name, width, init_scale, number});
  return context_.layout.tables.size() - 1;
}

Error Declaration::mistake(const std::string& cause, std::string remedy) const {
  return bad_input(layer_.where, fmt::format("layer {}: {}", quoted_text(layer_.name), cause),
                   std::move(remedy));
}

void Declaration::refuse_unread_settings() const {
  for (const auto& [key, value] : layer_.settings) {
    if (std::ranges::find(asked_, key) != asked_.end()) continue;
    throw mistake(fmt::format("{} has no key {}", layer_.op, quoted_text(key)), suggest(key, asked_));
  }
}

}  // namespace lockstep
