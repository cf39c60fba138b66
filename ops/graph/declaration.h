#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/graph/layer.h"
#include "ops/graph/op.h"
#include "ops/graph/weights.h"

namespace lockstep {

inline constexpr std::size_t kMaxLayerWidth = std::size_t{1} << 20;  // Of one vector.
inline constexpr std::size_t kMaxValueWidth = std::size_t{1} << 30;  // Of all of a sample's.
inline constexpr std::size_t kMaxDenseWeights = std::size_t{1} << 32;

// A layer as its op's constructor sees it. Every mistake in the layer becomes an error at its line.
class Declaration {
 public:
  struct Context {
    const Features& features;
    std::uint64_t seed = 0;
    WeightLayout& layout;
    std::function<Op&(const std::string& name)> earlier_layer;
  };

  // `start` is what the model should answer before it has learnt anything; only the last layer has it.
  Declaration(Context context, const Layer& layer, std::vector<Shape> inputs, std::vector<float> start)
      : context_(std::move(context)), layer_(layer), inputs_(std::move(inputs)), start_(std::move(start)) {}

  const Features& features() const { return context_.features; }
  std::uint64_t stream(const std::string& purpose) const;

  Shape only_input() const;
  std::span<const Shape> inputs(std::size_t at_least) const;

  // A setting with no fallback is required.
  std::size_t count(const std::string& key, std::optional<std::size_t> fallback = {}, std::size_t least = 1);
  // In [0, limit).
  double number(const std::string& key, std::optional<double> fallback, double limit);
  bool flag(const std::string& key, bool fallback);
  std::vector<std::string> texts(const std::string& key);

  // Each returns where the new weights are: an offset in the flat vector, or a table's number.
  std::size_t add_parameter(const std::string& suffix, std::vector<std::size_t> shape, float init_scale);
  std::size_t add_bias(std::size_t width, float init_scale);
  std::size_t add_gain(std::size_t width);  // A weight that starts at 1.
  // Shares the weight of the layer that the setting `tie` names, if there is that setting.
  std::optional<std::size_t> tied_weight(std::size_t rows, std::size_t width);
  std::size_t add_table(std::size_t width, float init_scale, const IdSource& source);
  bool has_weights() const { return has_weights_; }

  Error mistake(const std::string& cause, std::string remedy = {}) const;
  // Call it last: a setting that the op never asked for is a mistake.
  void refuse_unread_settings() const;

 private:
  const LayerSetting* find(const std::string& key, bool required);

  Context context_;
  const Layer& layer_;
  std::vector<Shape> inputs_;
  std::vector<float> start_;
  bool has_weights_ = false;
  std::vector<std::string> asked_ = {"name", "op", "input"};
};

}  // namespace lockstep
