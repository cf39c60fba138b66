#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/graph/graph.h"
#include "ops/layers/build_model.h"

namespace lockstep::layers {

using ir::Shape;
using ir::Value;
using ir::Values;
using std::size_t;

inline constexpr size_t kMaxValueWidth = size_t{1} << 30;  // Of one sample's value.
inline constexpr size_t kMaxRank = 8;
inline constexpr size_t kMaxDenseWeights = size_t{1} << 32;

// An error at the layer's line.
Error mistake_in(const Layer& layer, const std::string& cause, std::string remedy = {});

// A layer, as the function that adds its nodes sees it: its inputs, its checked settings, and new weights.
class Declaration {
 public:
  struct Context {
    ir::Graph& graph;
    const Features& features;
    const Head& head;
    std::uint64_t seed = 0;
    WeightLayout& layout;
    // The weight of an earlier layer, which is absent if it has none.
    std::function<Value(const std::string& name)> weight_of;
  };

  Declaration(const Context& context, const Layer& layer, Values inputs, bool gives_scores)
      : context_(context), layer_(layer), inputs_(std::move(inputs)), gives_scores_(gives_scores) {}

  ir::Graph& graph() const { return context_.graph; }
  const Features& features() const { return context_.features; }
  const Head& head() const { return context_.head; }
  std::uint64_t stream(const std::string& purpose) const;

  // The only input, as floats.
  Value input() const;
  // These leave integers as they are.
  const Values& inputs(size_t count) const;
  const Values& inputs_from(size_t at_least) const;

  bool has(const std::string& key);
  // A setting with no fallback is required.
  size_t count(const std::string& key, std::optional<size_t> fallback = {}, size_t least = 1);
  // In [0, limit).
  double number(const std::string& key, std::optional<double> fallback, double limit);
  // Any that a float can hold.
  float real(const std::string& key, std::optional<float> fallback = {});
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key);
  std::vector<std::string> texts(const std::string& key);
  std::vector<size_t> counts(const std::string& key, size_t least = 1);
  // The dimension of x that the key `axis` names. One below 0 counts from the end.
  size_t axis(Value x, std::optional<std::int64_t> fallback = {});
  // How far from zero its weights may start.
  float init(double fallback);

  Value parameter(const std::string& suffix, const Shape& shape, float init_scale);
  // A new parameter, or the weight of the layer that the key `tie` names. With `start`, all of it starts
  // there.
  Value weight(const Shape& shape, float init_scale, std::optional<float> start = {});
  // In the layer that gives the scores, it starts at the task's best constant answer.
  Value bias(size_t width, float init_scale);
  // Returns the new table's number.
  size_t table(size_t width, float init_scale, const IdSource& source);

  Error mistake(const std::string& cause, std::string remedy = {}) const {
    return mistake_in(layer_, cause, std::move(remedy));
  }
  // Throws unless x is as wide as the task's scores.
  void expect_scores(Value x, const std::string& what) const;

  // These two are for after the layer's function. A setting that it never asked for is a mistake.
  void refuse_unread_settings() const;
  Value weight() const { return weight_; }

 private:
  const LayerSetting* find(const std::string& key, bool required);

  const Context& context_;
  const Layer& layer_;
  Values inputs_;
  bool gives_scores_;
  Value weight_;
  std::vector<std::string> asked_ = {"name", "op", "input"};
};

Value floats(Value x);

}  // namespace lockstep::layers
