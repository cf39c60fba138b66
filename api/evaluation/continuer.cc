#include "api/evaluation/continuer.h"

#include <algorithm>
#include <set>

#include "ops/graph/graph.h"

namespace lockstep::evaluation {
namespace {

constexpr std::size_t kPositionsAtOnce = 64;
// With fewer, reading them one by one is quicker.
constexpr std::size_t kFewestAtOnce = 4;

bool is_set(const Layer& layer, const char* flag) {
  const auto found = layer.settings.find(flag);
  return found != layer.settings.end() && found->second == LayerSetting(true);
}

// Whether only causal attention mixes the positions, and a linear layer gives the scores.
bool can_cache(const StoredModel& model) {
  static const std::set<std::string> kByPosition = {"tokens", "layer_norm", "rms_norm", "dropout",
                                                    "add",    "multiply",   "relu",     "gelu",
                                                    "silu",   "swiglu",     "sigmoid",  "tanh"};
  const std::vector<Layer>& layers = model.spec.layers;
  return layers.size() == model.graph->layers.size() && layers.back().op == "linear" &&
         std::ranges::all_of(layers, [](const Layer& layer) {
           return kByPosition.contains(layer.op) || (layer.op == "linear" && is_set(layer, "each")) ||
                  (layer.op == "attention" && is_set(layer, "causal"));
         });
}

ModelGraph without_head(ModelGraph model) {
  ir::Graph graph = *model.graph;
  ir::ValueId& scores = graph.results[ModelGraph::kScores];
  scores = graph.producer(scores).inputs[0];
  model.graph = std::make_shared<ir::Graph>(std::move(graph));
  return model;
}

}  // namespace

Continuer::Continuer(const StoredModel& model, std::size_t longest)
    : model_(model),
      weights_(dense_weights_of(model, true, kernels_->device())),
      caches_(can_cache(model)),
      window_(caches_ ? std::min(longest, model.spec.longest_text()) : model.spec.schema.context),
      scoring_(program_for(caches_ ? model.spec.graph_to_continue(1, window_) : *model.graph)),
      cache_(Array<float>::allocate(scoring_.model().cache_floats)) {
  if (caches_)
    reading_.emplace(program_for(
        without_head(model.spec.graph_to_continue(std::min(window_, kPositionsAtOnce), window_))));
}

// Streamed weights are read where they lie, so no copy of them is made.
Program Continuer::program_for(ModelGraph graph) const {
  graph.streams = true;
  return {std::make_shared<ModelGraph>(std::move(graph)), kernels_, 1, Purpose::kPrediction};
}

// The model is causal, so what fills the positions after the text changes nothing.
Array<float> Continuer::read(const Program& program, std::span<const std::uint32_t> text,
                             std::size_t first) const {
  const ModelGraph& graph = program.model();
  const auto tokens = Array<float>::filled(graph.positions, 0);
  std::ranges::transform(text.subspan(first, std::min(text.size() - first, tokens.size())), tokens.begin(),
                         [](std::uint32_t token) { return static_cast<float>(token); });
  const Feed feed{.samples = 1,
                  .numbers = packed_matrix(tokens.data(), 1, tokens.size()),
                  .first_position = first,
                  .cache = cache_.data()};
  Pass pass(program, feed);
  for (const Leg& leg : program.legs()) run_leg(pass, leg, graph.weights, weights_);
  const auto results = Array<float>::allocate(graph.outputs());
  pass.copy_results(packed_matrix(results.data(), 1, results.size()));
  return results;
}

Array<float> Continuer::scores_after(std::span<const std::uint32_t> text) {
  const std::size_t last = text.size() - 1;
  if (!reading_) {
    const std::size_t width = model_.spec.schema.task().scores();
    return read(scoring_, text, 0).slice(last * width, width);
  }
  auto done = static_cast<std::size_t>(std::ranges::mismatch(text.first(last), cached_).in1 - text.begin());
  cached_.assign(text.begin(), text.end());
  // Near the window's end it begins early, and writes the same keys and values again.
  for (const std::size_t count = reading_->model().positions; done + kFewestAtOnce <= last; done += count)
    read(*reading_, text, done = std::min(done, window_ - count));
  for (; done < last; ++done) read(scoring_, text, done);
  return read(scoring_, text, last);
}

}  // namespace lockstep::evaluation
