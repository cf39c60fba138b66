#include "ops/layers/declaration.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/numeric/philox.h"
#include "base/text.h"
#include "ops/primitives/ops.h"
#include "ops/primitives/primitives.h"

namespace lockstep::layers {
namespace {

// NaN if the setting is no number.
double number_in(const LayerSetting& setting) {
  if (const auto* whole = std::get_if<std::int64_t>(&setting)) return static_cast<double>(*whole);
  const auto* real = std::get_if<double>(&setting);
  return real == nullptr ? NAN : *real;
}

}  // namespace

Error mistake_in(const Layer& layer, const std::string& cause, std::string remedy) {
  return bad_input(layer.where, fmt::format("layer {}: {}", quoted_text(layer.name), cause),
                   std::move(remedy));
}

Value floats(Value x) { return ir::cast(x, ir::ElementType::kFloat32); }

Value at_last_position(Value x) {
  if (!ir::is_ragged(x.level())) return x;
  const Value index = floats(ir::position_index(x.graph(), x.level()));
  const Value length = ir::sum_positions(ir::fill(x.graph(), index.type(), 1));
  return ir::sum_positions(
      ir::where(ir::combine(ir::Operator::kEqual, index + 1, length), x, ir::scalar(x.graph(), 0)));
}

Value labelled_loss(Value scores, Value labels, const std::function<Value(Value is_class)>& weight) {
  using enum ir::Operator;
  const Value is_class =
      ir::combine(kLessEqual, 0, labels) * ir::combine(kLess, labels, static_cast<float>(scores.dim()));
  const Value share = weight(is_class);
  const Value known = ir::where(is_class, labels, ir::scalar(scores.graph(), 0));
  return ir::reshape(ir::sum(ir::cross_entropy(scores, known, is_class * share), 0), {});
}

Value Declaration::rotary_angles(const ir::Rotary& rotary, size_t positions, size_t head_dim) const {
  Value& angles = context_.angles[{rotary, positions, head_dim}];
  if (!angles) angles = ir::rotary_angles(graph(), rotary, positions, head_dim);
  return angles;
}

std::uint64_t Declaration::stream(const std::string& purpose) const {
  return numeric::stream_key(context_.seed, purpose + "/" + layer_.name);
}

Value Declaration::input() const { return floats(inputs(1)[0]); }

Value Declaration::ragged_input() const {
  const Value x = input();
  if (ir::is_ragged(x.level())) return x;
  throw mistake(fmt::format("{} needs an input with a value for each position of a sequence", layer_.op),
                "start from a layer with op = \"sequence\"");
}

bool Declaration::has_given_weights() const {
  const auto is_weight = [&](Value x) { return graph().producer(x.id()).as<ir::Input>() != nullptr; };
  return inputs_.size() > 1 && std::all_of(inputs_.begin() + 1, inputs_.end(), is_weight);
}

Value Declaration::input_before_weights(size_t most) const {
  return has_given_weights() && inputs_.size() <= 1 + most ? floats(inputs_[0]) : input();
}

Value Declaration::given_weight(size_t place, const Shape& shape) const {
  if (place >= inputs_.size()) return {};
  if (inputs_[place].shape() == shape) return inputs_[place];
  throw mistake(fmt::format("its input {} has the shape {}, and should have {}", place + 1,
                            ir::text_of(inputs_[place].shape()), ir::text_of(shape)));
}

const Values& Declaration::inputs(size_t count) const {
  if (inputs_.size() == count) return inputs_;
  throw mistake(fmt::format("{} takes {}, not {}", layer_.op, counted(count, "input"), inputs_.size()),
                count == 1 ? "join them with a concat layer first" : R"(list them with input = ["a", "b"])");
}

const Values& Declaration::inputs_from(size_t at_least) const {
  if (inputs_.size() >= at_least) return inputs_;
  throw mistake(fmt::format("{} takes at least {}", layer_.op, counted(at_least, "input")),
                R"(list them with input = ["a", "b"])");
}

bool Declaration::has(const std::string& key) { return find(key, false) != nullptr; }

const LayerSetting* Declaration::find(const std::string& key, bool required) {
  if (std::ranges::find(asked_, key) == asked_.end()) asked_.push_back(key);
  if (const auto found = layer_.settings.find(key); found != layer_.settings.end()) return &found->second;
  if (!required) return nullptr;
  // It is more likely misspelt than forgotten.
  for (const auto& [other, value] : layer_.settings) {
    const std::string remedy = suggest(other, std::span(&key, 1));
    if (remedy.ends_with('?')) throw mistake(fmt::format("unknown key {}", quoted_text(other)), remedy);
  }
  throw mistake(fmt::format("{} needs the key {}", layer_.op, quoted_text(key)));
}

size_t Declaration::count(const std::string& key, std::optional<size_t> fallback, size_t least) {
  const LayerSetting* setting = find(key, !fallback);
  if (setting == nullptr) return fallback.value_or(0);
  const auto* value = std::get_if<std::int64_t>(setting);
  if (value == nullptr || std::cmp_less(*value, least) || std::cmp_greater(*value, kMaxLayerWidth)) {
    throw mistake(
        fmt::format("{} must be a whole number from {} to {}", key, least, with_commas(kMaxLayerWidth)));
  }
  return static_cast<size_t>(*value);
}

double Declaration::number(const std::string& key, std::optional<double> fallback, double limit) {
  const LayerSetting* setting = find(key, !fallback);
  if (setting == nullptr) return fallback.value_or(0);
  if (const double value = number_in(*setting); value >= 0 && value < limit) return value;
  throw mistake(fmt::format("{} must be a number from 0 to below {}", key, limit));
}

float Declaration::real(const std::string& key, std::optional<float> fallback) {
  const LayerSetting* setting = find(key, !fallback);
  if (setting == nullptr) return fallback.value_or(0);
  if (const double value = number_in(*setting); std::abs(value) <= std::numeric_limits<float>::max())
    return static_cast<float>(value);
  throw mistake(key + " must be a number from -3.4e38 to 3.4e38");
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

std::string Declaration::text(const std::string& key) {
  if (const auto* value = std::get_if<std::string>(find(key, true))) return *value;
  throw mistake(key + " must be a text in quotes");
}

size_t Declaration::choice(const std::string& key, const std::vector<std::string>& words) {
  const std::vector<std::string> given = texts(key);
  const auto found = given.empty() ? words.begin() : std::ranges::find(words, lower(given[0]));
  if (given.size() <= 1 && found != words.end()) return static_cast<size_t>(found - words.begin());
  throw mistake(fmt::format(R"({} must be "{}" or "{}")", key,
                            fmt::join(words.begin(), words.end() - 1, R"(", ")"), words.back()));
}

std::vector<size_t> Declaration::counts(const std::string& key, size_t least) {
  const auto* list = std::get_if<std::vector<std::int64_t>>(find(key, true));
  const auto fits = [&](std::int64_t each) {
    return std::cmp_greater_equal(each, least) && std::cmp_less_equal(each, kMaxLayerWidth);
  };
  if (list != nullptr && list->size() <= kMaxRank && std::ranges::all_of(*list, fits))
    return {list->begin(), list->end()};
  throw mistake(fmt::format("{} must be a list of 1 to {} whole numbers, each from {} to {}", key, kMaxRank,
                            least, with_commas(kMaxLayerWidth)));
}

size_t Declaration::axis(Value x, std::optional<std::int64_t> fallback) {
  const LayerSetting* setting = find("axis", !fallback);
  const LayerSetting given = setting == nullptr ? LayerSetting(fallback.value_or(0)) : *setting;
  const auto* axis = std::get_if<std::int64_t>(&given);
  const auto rank = static_cast<std::int64_t>(x.shape().size());
  if (axis != nullptr && *axis >= -rank && *axis < rank) return static_cast<size_t>((*axis + rank) % rank);
  throw mistake(fmt::format("its input has the shape {}, so axis must be a whole number from {} to {}",
                            ir::text_of(x.shape()), -rank, rank - 1));
}

float Declaration::init(double fallback) {
  constexpr double kLimit = 100;
  return static_cast<float>(number("init", fallback, kLimit));
}

Value Declaration::parameter(const std::string& suffix, const Shape& shape, float init_scale) {
  WeightLayout& layout = context_.layout;
  const size_t size = std::accumulate(shape.begin(), shape.end(), size_t{1}, [](size_t count, size_t extent) {
    return std::min(count, kMaxParameterSize + 1) * extent;
  });
  if (size > kMaxParameterSize) {
    throw mistake(fmt::format("its weight has more than {} elements", with_commas(kMaxParameterSize)),
                  "use narrower layers");
  }
  const size_t offset = layout.dense_size;
  layout.dense_size += round_up(size, kDenseBlock);
  if (layout.dense_size > kMaxDenseWeights) {
    throw mistake(fmt::format("the model has more than {} dense weights", with_commas(kMaxDenseWeights)),
                  "use narrower layers");
  }
  layout.parameters.push_back({layer_.name + "." + suffix, shape, init_scale, {}, offset, size});
  return ir::input(graph(), {shape}, kWeightsBuffer, offset);
}

Value Declaration::weight(const Shape& shape, float init_scale, std::optional<float> start) {
  if (!has("tie")) {
    weight_ = parameter("weight", shape, init_scale);
    if (start) context_.layout.parameters.back().start.assign(weight_.width(), *start);
    return weight_;
  }
  const std::vector<std::string> names = texts("tie");
  if (names.size() > 1) throw mistake("tie must name one layer");
  weight_ = context_.weight_of(names[0]);
  if (weight_ && weight_.shape() == shape) return weight_;
  throw mistake(fmt::format("tie must name a layer whose weight is {}, and {} has {}", ir::text_of(shape),
                            quoted_text(names[0]),
                            weight_ ? "one of " + ir::text_of(weight_.shape()) : "none"));
}

Value Declaration::bias(size_t width, float init_scale) {
  const Value bias = parameter("bias", {width}, init_scale);
  if (gives_scores_ && head().start.size() == width) context_.layout.parameters.back().start = head().start;
  return bias;
}

Value Declaration::running_average(const std::string& suffix, const Shape& shape, float start) {
  const Value average = parameter(suffix, shape, 0);
  context_.layout.parameters.back().start.assign(average.width(), start);
  context_.layout.parameters.back().is_running_average = true;
  return average;
}

ir::LookupShape read_table(WeightLayout& layout, size_t table, const IdList& ids, size_t vectors) {
  IdSource& source = layout.sources[layout.tables[table].source];
  source.push_back(ids);
  return {table, vectors, layout.tables[table].width, source.size() - 1};
}

void Declaration::note_numbers(size_t first, size_t end) {
  for (; first < end; ++first)
    columns_.push_back(static_cast<std::uint32_t>(features().categories.size() + first));
}

ir::LookupShape Declaration::table(const IdList& ids, size_t vectors) {
  columns_ = ids;
  constexpr double kDefaultInit = 0.05;
  WeightLayout& layout = context_.layout;
  if (has("tie")) {
    const std::string name = text("tie");
    const std::optional<size_t> tied = context_.table_of(name);
    if (!tied)
      throw mistake(fmt::format("tie must name a layer with a table, and {} has none", quoted_text(name)));
    if (const size_t dim = layout.tables[*tied].width; count("dim", dim) != dim)
      throw mistake(fmt::format("dim must be that of {}, which is {}", quoted_text(name), dim));
    return read_table(layout, table_.emplace(*tied), ids, vectors);
  }
  const size_t dim = count("dim");
  layout.tables.push_back({layer_.name, dim, init(kDefaultInit), layout.sources.size()});
  layout.sources.emplace_back();
  return read_table(layout, table_.emplace(layout.tables.size() - 1), ids, vectors);
}

Value Declaration::loss_of(Value scores, const std::string& what) const {
  if (head().items) throw mistake("a model of the next item has no labels to hold scores against");
  if (ir::is_ragged(scores.level()))
    throw mistake(what + " has a value for each position of a sequence", "pass it through op = \"pool\"");
  if (const size_t needed = head().positions * head().start.size(); scores.width() != needed) {
    throw mistake(fmt::format("{} is {} wide, but {} {}", what, scores.width(),
                              head().tasks.empty() ? "this task needs" : "these tasks need", needed),
                  fmt::format("end with op = \"linear\"{} and width = {}",
                              head().positions > 1 ? ", each = true" : "", head().start.size()));
  }
  if (head().is_of_tokens) {
    const size_t positions = head().positions;
    return labelled_loss(
        ir::reshape(scores, ir::vectors_of(positions, head().start.size())), ir::labels(graph(), positions),
        [&](Value /*is_class*/) { return ir::sample_weight(graph()) / static_cast<float>(positions); });
  }
  if (head().tasks.empty()) return ir::task_loss(head().objective, scores, head().positions);
  Value total;
  for (size_t task = 0, first = 0; task < head().tasks.size(); ++task) {
    const auto [objective, width] = head().tasks[task];
    const Value loss =
        ir::task_loss(objective, ir::slice(ir::flatten(scores), 0, first, first + width), 1, task);
    total = total ? total + loss : loss;
    first += width;
  }
  return total;
}

void Declaration::refuse_unread_settings() const {
  for (const auto& [key, value] : layer_.settings) {
    if (std::ranges::find(asked_, key) != asked_.end()) continue;
    throw mistake(fmt::format("{} has no key {}", layer_.op, quoted_text(key)), suggest(key, asked_));
  }
}

}  // namespace lockstep::layers
