#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ops/fused/fused.h"
#include "ops/graph/graph.h"
#include "ops/layers/build_model.h"

namespace lockstep::layers {

using ir::Shape;
using ir::Value;
using ir::Values;
using std::size_t;

inline constexpr size_t kMaxValueWidth = size_t{1} << 30;  // Of one sample's value.
inline constexpr size_t kMaxRank = 8;
inline constexpr size_t kMaxDenseWeights = size_t{1} << 40;
inline constexpr size_t kMaxParameterSize = size_t{1} << 32;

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
    WeightLayout& layout;  // Until the model is whole, each table has a source of its own.
    // The weight of an earlier layer, which is absent if it has none.
    std::function<Value(const std::string& name)> weight_of;
    std::function<std::optional<size_t>(const std::string& name)> table_of;
    std::map<std::tuple<ir::Rotary, size_t, size_t>, Value> angles;  // By their arguments.
    size_t cache_floats = 0;
  };

  Declaration(Context& context, const Layer& layer, Values inputs, bool gives_scores)
      : context_(context), layer_(layer), inputs_(std::move(inputs)), gives_scores_(gives_scores) {}

  ir::Graph& graph() const { return context_.graph; }
  const Features& features() const { return context_.features; }
  const Head& head() const { return context_.head; }
  std::uint64_t stream(const std::string& purpose) const;

  // The only input, as floats.
  Value input() const;
  // The same, which must have a value for each position of a sequence.
  Value ragged_input() const;
  // Some layers take `weight` layers as further inputs, in place of making their own weights.
  bool has_given_weights() const;
  // The input before at most so many of those, as floats.
  Value input_before_weights(size_t most) const;
  // It is absent if the inputs end before `place`.
  Value given_weight(size_t place, const Shape& shape) const;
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
  // The place of its word among these. It is the first unless the key is set.
  size_t choice(const std::string& key, const std::vector<std::string>& words);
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
  // The parameter that the layer made last.
  Parameter& last_parameter() const { return context_.layout.parameters.back(); }
  // In the layer that gives the scores, it starts at the task's best constant answer.
  Value bias(size_t width, float init_scale);
  // A parameter that follows a statistic of the batches.
  Value running_average(const std::string& suffix, const Shape& shape, float start);
  // Reads these ids from a new table, or from that of the layer that the key `tie` names. The rows' width and
  // their start come from the keys `dim` and `init`.
  ir::LookupShape table(const IdList& ids, size_t vectors);

  // Notes that it reads these of the number features next.
  void note_numbers(size_t first, size_t end);
  // Layers that ask for the same share them.
  Value rotary_angles(const ir::Rotary& rotary, size_t positions, size_t head_dim) const;
  // Returns where they begin in the feed's cache.
  size_t reserve_cache(size_t floats) const {
    return std::exchange(context_.cache_floats, context_.cache_floats + floats);
  }

  Error mistake(const std::string& cause, std::string remedy = {}) const {
    return mistake_in(layer_, cause, std::move(remedy));
  }
  // Each sample's loss, for scores that `what` names in a mistake.
  Value loss_of(Value scores, const std::string& what) const;

  // These two are for after the layer's function. A setting that it never asked for is a mistake.
  void refuse_unread_settings() const;
  Value weight() const { return weight_; }
  std::optional<size_t> table() const { return table_; }
  const IdList& columns() const { return columns_; }

 private:
  const LayerSetting* find(const std::string& key, bool required);

  Context& context_;
  const Layer& layer_;
  Values inputs_;
  bool gives_scores_;
  Value weight_;
  std::optional<size_t> table_;
  IdList columns_;
  std::vector<std::string> asked_ = {"name", "op", "input"};
};

Value floats(Value x);

// A sample's sum of `weight` times the cross-entropy of each vector of scores whose label is a class.
Value labelled_loss(Value scores, Value labels, const std::function<Value(Value is_class)>& weight);

inline Value silu(Value x) { return x * ir::map(kernel::Function::kSigmoid, x); }

// A sample's value at its last position, or zeros if it has none. Any other value stays as it is.
Value at_last_position(Value x);

// Adds a list to the ids of a table.
ir::LookupShape read_table(WeightLayout& layout, size_t table, const IdList& ids, size_t vectors);

}  // namespace lockstep::layers
