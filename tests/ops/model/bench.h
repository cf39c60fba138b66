#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "ops/compiler/passes.h"
#include "ops/layers/build_model.h"
#include "ops/model/compile.h"
#include "ops/model/pass.h"
#include "tests/ops/kernels/cuda_on_host.h"

namespace lockstep::testing {

using kernel::Objective;
using std::size_t;
using Layers = std::vector<Layer>;
using Floats = std::vector<float>;
using Counts = std::vector<std::int64_t>;
using Settings = std::map<std::string, LayerSetting>;

inline constexpr size_t kNumbers = 3;
inline constexpr size_t kTableRows = 5;
inline constexpr float kGradientScale = 0.5F;

// By default one lane is short and one is all padding.
struct Cut {
  size_t lanes = 4;
  size_t lane_rows = 4;
  size_t samples = 10;
  size_t text = 0;  // Unless it is 0, a sample is this many of three tokens, each with a label.
  size_t bags = 0;  // So many of the three categories are columns of bags.

  size_t numbers() const { return text > 0 ? text : kNumbers; }
  size_t positions() const { return std::max<size_t>(text, 1); }
};

inline ModelGraph model_of(const Layers& layers, Objective objective = Objective::kSquared, Cut cut = {}) {
  return build_model(
      layers, {cut.numbers(), {"a", "b", "c"}, true, cut.positions(), cut.text > 0 ? 3U : 0U, cut.bags},
      {objective, Floats(objective == Objective::kSoftmax ? 3 : 1), cut.positions()}, 7);
}

// The same model, with each fused op replaced by its definition.
inline ModelGraph decomposed(ModelGraph model) {
  model.graph = std::make_shared<ir::Graph>(ir::decompose_all(*model.graph));
  return model;
}

// A graph with random weights, and one random batch for it.
class Bench {
 public:
  Bench(const Layers& layers, const std::shared_ptr<Kernels>& kernels,
        Objective objective = Objective::kSquared, Cut cut = {})
      : Bench(model_of(layers, objective, cut), kernels, objective, cut) {}

  Bench(const ModelGraph& model, const std::shared_ptr<Kernels>& kernels, Objective objective, Cut cut)
      : graph_(std::make_shared<ModelGraph>(model)),
        kernels_(kernels),
        program_(graph_, kernels, cut.lane_rows, Purpose::kTraining),
        cut_(cut),
        numbers_(random_floats(cut.lanes * cut.lane_rows * cut.numbers())),
        losses_(cut.samples),
        dense_(graph_->weights.dense_size) {
    for (size_t sample = 0; sample < cut.samples; ++sample) {
      for (size_t i = 0; i < cut.positions(); ++i)
        labels_.push_back(static_cast<float>(random_() % (objective == Objective::kLogistic ? 2 : 3)));
      offsets_.push_back(offsets_.back() + random_() % 4);
    }
    if (cut.text > 0) std::ranges::generate(numbers_, [&] { return static_cast<float>(random_() % 3); });
    values_ = random_floats(offsets_.back());
    for (const Parameter& parameter : graph_->weights.parameters) {
      const float scale = 1.5F / std::sqrt(static_cast<float>(parameter.shape.back()));
      std::ranges::copy(random_floats(parameter.size, scale), &dense_[parameter.offset]);
    }
    for (const TableSpec& spec : graph_->weights.tables) {
      const size_t columns = graph_->weights.sources[spec.source][0].size();
      std::vector<std::uint32_t> cells{0};
      for (size_t cell = 0; cell < columns * cut.samples; ++cell) {
        const size_t column = graph_->weights.sources[spec.source][0][cell % columns];
        cells.push_back(cells.back() + (column < 3 && column + cut.bags >= 3 ? random_() % 5 : 1));
      }
      std::vector<std::uint32_t> index(columns > 0 ? cells.back() : values_.size());
      std::ranges::generate(index, [&] { return random_() % kTableRows; });
      tables_.push_back({spec.width, random_floats(kTableRows * spec.width), index,
                         Floats(index.size() * spec.width, NAN), cells,
                         random_floats(cut.bags > 0 ? index.size() : 0)});
    }
  }

  ir::Stage stage() const {
    return compile(*graph_, Target::on(*kernels_, Purpose::kTraining, 1, Precision::kFp32)).lanes;
  }
  size_t tables() const { return tables_.size(); }
  Floats& numbers() { return numbers_; }
  std::span<float> parameter(size_t number) {
    const Parameter& parameter = graph_->weights.parameters.at(number);
    return {&dense_[parameter.offset], parameter.size};
  }
  const Floats& losses() const { return losses_; }
  const Floats& id_gradients(size_t table) const { return tables_[table].gradients; }

  Floats gradient(size_t first, size_t lanes, const Program::Finished& finished = {}) {
    if (graph_->streams) {
      const Feed own = feed();
      Pass pass(program_, own, first, lanes);
      return run_legs(pass, program_);
    }
    const Array<float> sum =
        program_.gradient(program_.load(Array<float>::copy_of(dense_)), feed(), first, lanes, finished);
    return {sum.begin(), sum.end()};
  }
  Floats gradient() { return gradient(0, cut_.lanes); }

  // The first `width` of each sample's scores and named outputs.
  Floats predict(size_t width) {
    const Program program(graph_, kernels_, cut_.samples, Purpose::kPrediction);
    Floats outputs(cut_.samples * width);
    const Feed own = feed();
    Pass pass(program, own, 0, 1,
              graph_->streams ? Program::Weights() : program.load(Array<float>::copy_of(dense_)));
    run_legs(pass, program);
    pass.copy_results(packed_matrix(outputs.data(), cut_.samples, width));
    return outputs;
  }

  Floats predicted_squared_errors() {
    Floats errors = predict(1);
    for (size_t i = 0; i < errors.size(); ++i)
      errors[i] = (errors[i] - labels_[i]) * (errors[i] - labels_[i]);
    return errors;
  }

  // Checks up to about `most` weights of each parameter and table.
  void expect_finite_differences(size_t most = 1000) {
    const Floats dense = gradient();
    const std::vector<TableState> tables = tables_;
    const double loss = total_loss();
    for (const Parameter& parameter : graph_->weights.parameters) {
      SCOPED_TRACE(parameter.name);
      const size_t end = parameter.offset + parameter.size;
      for (size_t i = parameter.offset; i < end; i += ceil_div(parameter.size, most))
        expect_slope(dense_[i], dense[i], loss);
      for (size_t i = end; i % kDenseBlock != 0; ++i) ASSERT_EQ(dense[i], 0) << "in the gap";
    }
    for (size_t t = 0; t < tables.size(); ++t) {
      SCOPED_TRACE(graph_->weights.tables[t].name);
      const TableState& table = tables[t];
      std::vector<double> sums(table.rows.size());
      for (size_t i = 0; i < table.gradients.size(); ++i)
        sums[table.index[i / table.width] * table.width + i % table.width] += table.gradients[i];
      for (size_t i = 0; i < sums.size(); i += ceil_div(sums.size(), most))
        expect_slope(tables_[t].rows[i], sums[i], loss);
    }
  }

 private:
  struct TableState {
    size_t width = 0;
    Floats rows;
    std::vector<std::uint32_t> index;
    Floats gradients;
    std::vector<std::uint32_t> cells;
    Floats weights;
  };

  // Each leg's weights are spoilt once it has run. Returns the dense gradient.
  Floats run_legs(Pass& pass, const Program& program) const {
    Floats gradient(dense_.size(), NAN);
    for (const Leg& leg : program.legs()) {
      std::vector<Array<float>> weights;
      for (const size_t number : leg.reads) {
        const Parameter& parameter = graph_->weights.parameters[number];
        weights.push_back(Array<float>::copy_of(std::span(dense_).subspan(parameter.offset, parameter.size)));
      }
      for (const auto& [first, values] : pass.run(leg, weights)) std::ranges::copy(values, &gradient[first]);
      for (const Array<float>& values : weights) std::ranges::fill(values, NAN);
    }
    return gradient;
  }

  Floats random_floats(size_t count, float scale = 1) {
    Floats floats(count);
    for (float& value : floats) value = scale * (static_cast<float>(random_() % 65536) / 32768 - 1);
    return floats;
  }

  Feed feed() {
    Feed feed{.samples = cut_.samples,
              .numbers = packed_matrix(numbers_.data(), numbers_.size() / cut_.numbers(), cut_.numbers()),
              .entries = values_.size(),
              .entry_offsets = offsets_.data(),
              .entry_values = values_.data(),
              .step = 11,
              .labels = labels_.data(),
              .gradient_scale = kGradientScale,
              .losses = losses_.data()};
    for (TableState& table : tables_) {
      feed.bags.push_back({BagFeed{table.index.size(), table.cells.data(), table.weights.data()}});
      feed.tables.push_back({packed_matrix(table.rows.data(), kTableRows, table.width), table.index.data(),
                             table.gradients.data()});
    }
    return feed;
  }

  double total_loss() const { return kGradientScale * std::reduce(losses_.begin(), losses_.end(), 0.0); }

  // A slope lies between the differences to either side, even next to a ReLU's kink.
  void expect_slope(float& weight, double slope, double loss) {
    constexpr float kStep = 1.0F / 1024;
    const float original = weight;
    const auto difference = [&](float step) {
      weight = original + step;
      gradient();
      weight = original;
      return (total_loss() - loss) / step;
    };
    const double left = difference(-kStep);
    const double right = difference(kStep);
    EXPECT_NEAR(slope, std::clamp(slope, std::min(left, right), std::max(left, right)),
                2e-3 * std::abs(slope) + 3e-7 * loss / kStep);
  }

  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): failures must repeat.
  std::shared_ptr<const ModelGraph> graph_;
  std::shared_ptr<Kernels> kernels_;
  Program program_;
  Cut cut_;
  Floats numbers_;
  Floats labels_;
  Floats losses_;
  std::vector<std::uint32_t> offsets_{0};
  Floats values_;
  Floats dense_;
  std::vector<TableState> tables_;
};

// The parameter names a back end.
class ProgramTest : public ::testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<Kernels> kernels_ = GetParam() == "cpu"         ? cpu_kernels()
                                      : GetParam() == "reference" ? reference_kernels()
                                                                  : cuda_kernels_on_host();
};

}  // namespace lockstep::testing
