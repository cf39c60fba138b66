#include "worker/trainer/self_test.h"

#include <fmt/format.h>

#include <cmath>

#include "base/numeric/philox.h"
#include "devices/thread_pool.h"
#include "job/job.h"
#include "ops/layers/build_model.h"
#include "ops/model/program.h"
#include "store/gradient.h"
#include "store/shard.h"
#include "store/tables/id_groups.h"

namespace lockstep {
namespace {

constexpr std::size_t kTestLanes = 8;
constexpr std::size_t kTestSteps = 3;
constexpr std::uint64_t kTestSeed = 1;

// The relative error that a gradient may have in tf32 and bf16. Rounding alone moves a few values across a
// ReLU's kink, and each of those moves a gradient by some percent.
constexpr double kTolerance = 0.15;

struct TestModel {
  const char* name = "";
  std::size_t lane_rows = 0;
  Features features;
  Head head;
  std::vector<Layer> layers;
  std::size_t lanes = kTestLanes;
};

TestModel click_model() {
  return {"click model",
          4,
          {.numbers = 16, .categories = {"user", "item", "place"}},
          {kernel::Objective::kLogistic, {0}},
          {{"rows", "embedding", {}, {{"dim", 16}, {"init", 0.5}}},
           {"vectors", "concat", {"rows", "numbers"}},
           {"dots", "dots", {"vectors"}},
           {"pairs", "pairs", {"vectors"}},
           {"features", "concat", {"dots", "pairs"}},
           {"hidden.0", "linear", {}, {{"width", 16}}},
           {"relu.0", "relu"},
           {"hidden.1", "linear", {}, {{"width", 40}}},
           {"relu.1", "relu"},
           {"dropout", "dropout", {}, {{"rate", 0.25}}},
           {"score", "linear", {}, {{"width", 1}}}}};
}

TestModel language_model() {
  constexpr std::size_t kPositions = 12;
  constexpr std::size_t kTokens = 16;
  return {
      "language model",
      1,
      {.numbers = kPositions, .positions = kPositions, .tokens = kTokens},
      {kernel::Objective::kSoftmax, std::vector<float>(kTokens), kPositions},
      {{"tokens", "tokens", {}, {{"dim", 16}, {"init", 0.5}}},
       {"norm", "layer_norm"},
       {"qkv", "linear", {}, {{"width", 32}, {"each", true}, {"init", 0.5}}},
       {"attention", "attention", {}, {{"heads", 2}, {"kv_heads", 1}, {"causal", true}, {"rope_base", 100}}},
       {"out", "linear", {}, {{"width", 32}, {"each", true}}},
       {"gelu", "gelu"},
       {"gated", "swiglu"},
       {"dropout", "dropout", {}, {{"rate", 0.25}}},
       {"residual", "add", {"tokens", "dropout"}},
       {"head",
        "linear",
        {},
        {{"width", 16}, {"each", true}, {"tie", std::string("tokens")}, {"bias", false}}}}};
}

// Its sums are those that a GPU leaves to its products and its norms.
TestModel residual_model() {
  constexpr std::size_t kWidth = 16;
  const std::map<std::string, LayerSetting> each{{"width", std::int64_t{kWidth}}, {"each", true}};
  return {"residual model",
          2,
          {.numbers = 4 * kWidth, .positions = 4},
          {kernel::Objective::kSquared, {0}},
          {{"in", "linear", {}, each},
           {"plain", "linear", {}, each},
           {"first", "add", {"in", "plain"}},
           {"pre-norm", "layer_norm"},
           {"mixed", "linear", {}, each},
           {"post-norm", "layer_norm"},
           {"dropout", "dropout", {}, {{"rate", 0.25}}},
           {"second", "add", {"first", "dropout"}},
           {"up", "linear", {}, each},
           {"gelu", "gelu"},
           {"down", "linear", {}, each},
           {"third", "add", {"second", "down"}},
           {"score", "linear", {}, {{"width", 1}}}}};
}

// The models above have no sum that is long enough to show how a device cuts it up. These have one along
// every dimension.
std::vector<TestModel> models_with_long_sums() {
  constexpr std::int64_t kDeep = 1100;
  constexpr std::int64_t kVector = 88;
  constexpr std::int64_t kNarrow = 40;
  const Head softmax{kernel::Objective::kSoftmax, std::vector<float>(kNarrow)};
  return {{"wide model",
           32,
           {.numbers = kVector, .categories = {"user", "item", "place"}},
           softmax,
           {{"rows", "embedding", {}, {{"dim", kVector}, {"init", 0.1}}},
            {"vectors", "concat", {"rows", "numbers"}},
            {"dots", "dots", {"vectors"}},
            {"hidden", "linear", {}, {{"width", kDeep}}},
            {"relu", "relu"},
            {"narrow", "linear", {}, {{"width", 136}}},  // Wide enough for a CPU to skip the ReLU's zeros.
            {"score", "linear", {}, {{"width", kNarrow}}}},
           1},
          {"tall model",
           kDeep,
           {.numbers = kNarrow},
           softmax,
           {{"score", "linear", {"numbers"}, {{"width", kNarrow}}}},
           1},
          {"long language model",
           1,
           {.numbers = kNarrow, .positions = kNarrow, .tokens = kVector},
           {kernel::Objective::kSoftmax, std::vector<float>(kVector), kNarrow},
           {{"tokens", "tokens", {}, {{"dim", 3 * kVector}, {"init", 0.5}}},
            {"norm", "layer_norm"},
            {"attention", "attention", {}, {{"heads", 1}}}},
           1}};
}

// Element i is draw(32 random bits), which depend on the purpose, the step and i.
template <class T, class Draw>
Array<T> drawn(std::size_t count, const char* purpose, std::uint64_t step, const Draw& draw) {
  const auto values = Array<T>::allocate(count);
  const std::uint64_t key = numeric::stream_key(kTestSeed, purpose);
  for (std::uint32_t i = 0; i < count; ++i)
    values[i] = static_cast<T>(draw(numeric::philox(key, i, 0, step).word[0]));
  return values;
}

auto below(std::size_t limit) {
  return [limit](std::uint32_t bits) { return bits % limit; };
}

// The ids fill the lanes evenly.
Array<tables::LaneRun> even_runs(const Array<std::uint64_t>& ids, std::size_t lanes) {
  auto runs = Array<tables::LaneRun>::allocate(lanes);
  for (std::size_t lane = 0; lane < lanes; ++lane)
    runs[lane] = {(lane + 1) * ids.size() / lanes, static_cast<std::uint16_t>(lane)};
  return runs;
}

tables::IdGroups grouped_by_lane(const Array<std::uint64_t>& ids, std::size_t lanes, Kernels& kernels) {
  return tables::group_ids(ids.span(), even_runs(ids, lanes).span(), tables::Placement(1, 0), kernels);
}

// Named arrays in the host's memory, in one order on every device.
using Answers = std::vector<std::pair<std::string, Array<float>>>;

Array<float> bits_of(const Hash128& hash) { return Array<float>(Bytes::copy_of(&hash, sizeof hash)); }

optimizers::Optimizer optimizer(const char* kind, optimizers::WeightKind weights) {
  return {{.kind = kind, .rate = 0.01, .epsilon = 1e-6}, weights, kTestSteps};
}

void expect_same_bits(const Answers& found, const Answers& expected, const char* whose) {
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i].second.bytes().text() != expected[i].second.bytes().text())
      throw bad_input({}, fmt::format("{} differs from {}", found[i].first, whose));
  }
}

void expect_near(const Answers& found, const Answers& reference) {
  for (std::size_t i = 0; i < found.size(); ++i) {
    double errors = 0;
    double squares = 0;
    for (std::size_t at = 0; at < found[i].second.size(); ++at) {
      const double wanted = reference[i].second[at];
      errors += (found[i].second[at] - wanted) * (found[i].second[at] - wanted);
      squares += wanted * wanted;
    }
    const double error = std::sqrt(errors / squares);
    if (std::isnan(error) || error > kTolerance) {
      throw bad_input({},
                      fmt::format("{} is off the reference's by {:.2g} of its size, where {:g} is allowed",
                                  found[i].first, error, kTolerance));
    }
  }
}

// One model on one device.
class Learner {
 public:
  struct Step {
    Array<float> losses;
    ParameterSlice gradient;
  };

  Learner(const TestModel& model, const std::shared_ptr<const ModelGraph>& graph,
          const std::shared_ptr<Kernels>& kernels, Precision precision)
      : model_(model),
        layout_(graph->weights),
        kernels_(*kernels),
        device_(kernels->device()),
        program_(graph, kernels, model.lane_rows, Purpose::kTraining, precision),
        shard_({kernels, layout_, kTestSeed, optimizer("adam", optimizers::WeightKind::kDense),
                optimizer("rowwise_adagrad", optimizers::WeightKind::kTable)}) {
    shard_.seed(tables::SlotSet().set());
    shard_.keep_only(tables::SlotSet().set());
  }

  // Computes the lanes in runs of `together`, as so many workers would. The result is in the host's memory.
  Step compute(std::uint64_t step, std::size_t together) {
    const Features& features = model_.features;
    const std::size_t samples = model_.lanes * model_.lane_rows;
    const std::size_t count = samples * features.numbers;
    const Array<float> numbers =
        device_.upload(features.tokens > 0 ? drawn<float>(count, "tokens", step, below(features.tokens))
                                           : drawn<float>(count, "numbers", step, numeric::signed_unit));
    const Array<float> labels = device_.upload(drawn<float>(
        samples * model_.head.positions, "labels", step, below(std::max<std::size_t>(features.tokens, 2))));
    const Array<float> losses = device_.allocate<float>(samples);
    Feed feed{.samples = samples,
              .numbers = packed_matrix(numbers.data(), samples, features.numbers),
              .step = step,
              .labels = labels.data(),
              .gradient_scale = 1 / static_cast<float>(samples),
              .losses = losses.data()};
    if (layout_.tables.empty()) {
      const ParameterSlice gradient{{{0, dense_gradient(feed, together)}}};
      return {device_.download(losses), downloaded(device_, gradient)};
    }

    const std::size_t width = layout_.tables[0].width;
    const auto ids = drawn<std::uint64_t>(samples * features.categories.size(), "ids", step, below(kIds));
    const tables::IdGroups groups = grouped_by_lane(ids, model_.lanes, kernels_);
    const Array<float> rows = shard_.rows(0, groups.distinct);
    const Array<float> by_id = device_.allocate<float>(ids.size() * width);
    feed.tables = {
        {packed_matrix(rows.data(), groups.distinct.size(), width), groups.index.data(), by_id.data()}};
    const Array<float> dense = dense_gradient(feed, together);
    const ParameterSlice gradient{{{0, dense}},
                                  {{groups.distinct, groups.sum_rows(kernels_, by_id.data(), width)}}};
    return {device_.download(losses), downloaded(device_, gradient)};
  }

  // Returns the gradient's norm, and the weights after the step.
  Answers apply(const ParameterSlice& on_host, std::uint64_t step) {
    const ParameterSlice gradient = uploaded(device_, on_host);
    const GradientMeasures measures = measure_gradient(kernels_, layout_, gradient);
    numeric::ExactSum squares = measures.dense_squares;
    squares += measures.table_squares;
    shard_.apply({&gradient, 1}, {step, step});
    Answers answers{{"the gradient's norm", Array<float>::filled(1, static_cast<float>(squares.value()))},
                    {"the gradient's fingerprint", bits_of(measures.fingerprint)},
                    {"the update of the dense weights", device_.download(dense_weights())}};
    for (const TableRows& rows : gradient.tables)
      answers.emplace_back("the update of the table", shard_.rows_on_host(0, rows.ids));
    return answers;
  }

  Answers answers_in(const Step& step) const {
    Answers answers{{"the loss", step.losses}};
    for (const Parameter& each : layout_.parameters)
      answers.emplace_back("the gradient of " + each.name,
                           step.gradient.dense[0].values.slice(each.offset, each.size));
    for (const TableRows& rows : step.gradient.tables)
      answers.emplace_back("the table's gradient", rows.values);
    return answers;
  }

 private:
  // Few, so that most repeat within a batch, and some are new in each step.
  static constexpr std::size_t kIds = 50;

  Array<float> dense_weights() { return shard_.dense_weights({0, layout_.dense_size}); }

  Array<float> dense_gradient(const Feed& feed, std::size_t together) {
    const Program::Weights weights = program_.load(dense_weights());
    std::vector<Array<float>> sums;
    for (std::size_t first = 0; first < model_.lanes; first += together)
      sums.push_back(program_.gradient(weights, feed, first, together));
    for (std::size_t apart = 1; apart < sums.size(); apart *= 2) {
      for (std::size_t left = 0; left < sums.size(); left += 2 * apart)
        add_into(kernels_, sums[left], sums[left + apart]);
    }
    return sums[0];
  }

  const TestModel& model_;
  const WeightLayout& layout_;
  Kernels& kernels_;
  Device& device_;
  Program program_;
  Shard shard_;
};

std::shared_ptr<const ModelGraph> graph_of(const TestModel& model) {
  return std::make_shared<const ModelGraph>(build_model(model.layers, model.features, model.head, kTestSeed));
}

// Both apply the device's gradient. Updates are exact, so both keep the same weights, and no error grows.
void test_training(const TestModel& model, const std::shared_ptr<Kernels>& kernels, Precision precision,
                   Hasher& hasher) {
  const std::shared_ptr<const ModelGraph> graph = graph_of(model);
  Learner device(model, graph, kernels, precision);
  Learner reference(model, graph, reference_kernels(), precision);
  for (std::uint64_t step = 0; step < kTestSteps; ++step) {
    try {
      const Learner::Step computed = device.compute(step, kTestLanes);
      const Answers answers = device.answers_in(computed);
      const Answers expected = reference.answers_in(reference.compute(step, kTestLanes));
      precision == Precision::kFp32 ? expect_same_bits(answers, expected, "the reference's")
                                    : expect_near(answers, expected);
      expect_same_bits(device.answers_in(device.compute(step, 1)), answers, "its own over 8 lanes at once");
      expect_same_bits(device.apply(computed.gradient, step), reference.apply(computed.gradient, step),
                       "the reference's");
      for (const auto& [name, values] : answers) hasher.add(values.bytes().text());
    } catch (const Error& error) {
      throw Error(error.kind(), {},
                  fmt::format("in step {} of a {} in {}, {}", step + 1, model.name, name_of(precision),
                              error.cause()),
                  error.remedy());
    }
  }
}

// The reference would take too long over these, so the answers only go into the class.
void measure_long_sums(const TestModel& model, const std::shared_ptr<Kernels>& kernels, Precision precision,
                       Hasher& hasher) {
  Learner device(model, graph_of(model), kernels, precision);
  for (const auto& [name, values] : device.answers_in(device.compute(0, model.lanes)))
    hasher.add(values.bytes().text());
}

// As a sole worker on a GPU takes them: it sorts the ids itself, and its table admits and evicts them.
void test_resident_steps(const std::shared_ptr<Kernels>& kernels) {
  constexpr std::size_t kCount = 8192;
  constexpr std::uint64_t kSteps = 6;
  const optimizers::Optimizer rule = optimizer("adagrad", optimizers::WeightKind::kTable);
  Shard::Setup setup{kernels,
                     {.tables = {{"rows", 1, 0.5F}}},
                     kTestSeed,
                     rule,
                     rule,
                     {},
                     {.min_count = 2, .expire_after = 2, .max_rows = 1024, .max_counted = 2048}};
  Shard shard(setup);
  setup.kernels = reference_kernels();
  Shard reference(setup);
  Device& device = kernels->device();
  const std::shared_ptr<void> held = kernels->hold_launches();
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    // Log-uniform, since an id that comes very often is summed by a kernel of its own.
    const auto ids = drawn<std::uint64_t>(kCount, "ids", step,
                                          [](std::uint32_t bits) { return bits % (1U << (bits >> 28U)); });
    const auto values = drawn<float>(kCount, "numbers", step, numeric::signed_unit);
    const tables::IdGroups groups = grouped_by_lane(ids, kTestLanes, *setup.kernels);
    const ParameterSlice expected{{},
                                  {{groups.distinct, groups.sum_rows(*setup.kernels, values.data(), 1),
                                    groups.sum_counts(setup.kernels->device())}}};
    const tables::ResidentIds sorted =
        tables::sort_ids(device.upload(ids), device.upload(even_runs(ids, kTestLanes)), *kernels);
    const ResidentGradient gradient{{{}, {{{}, sorted.sum_rows(*kernels, device.upload(values).data(), 1)}}},
                                    {sorted}};
    expect_same_bits(
        {{fmt::format("the grouping of {} ids", kCount), bits_of(shard.measure(gradient, {}).fingerprint)}},
        {{"", bits_of(measure_gradient(*setup.kernels, setup.layout, expected).fingerprint)}},
        "the reference's");
    shard.apply(gradient, {step, step});
    reference.apply({&expected, 1}, {step, step});
    if (step + 1 < kSteps) continue;
    expect_same_bits({{"a table that admits and evicts", shard.rows_on_host(0, groups.distinct)}},
                     {{"", reference.rows_on_host(0, groups.distinct)}}, "the reference's");
  }
}

}  // namespace

std::vector<std::string> class_list(const ArithmeticClasses& classes) {
  std::vector<std::string> list;
  list.reserve(classes.size());
  for (const auto& [precision, its_class] : classes) list.push_back(its_class);
  return list;
}

ArithmeticClasses self_test(const std::shared_ptr<Kernels>& kernels) {
  ArithmeticClasses classes;
  ThreadPool(1).run([&] {
    for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16}) {
      if (const Precision used = kernels->precision_for(precision); used != precision) {
        classes[precision] = classes.at(used);
        continue;
      }
      Hasher hasher;
      const bool is_exact = precision == Precision::kFp32;
      if (!is_exact) hasher.add(kernels->library());
      // No job has these models' shapes, and their caches would be a quarter of a small worker's memory.
      for (const TestModel& model : {click_model(), language_model()}) {
        test_training(model, kernels, precision, hasher);
        kernels->empty_caches();
      }
      if (!is_exact && kernels->adds_residuals()) test_training(residual_model(), kernels, precision, hasher);
      // In tf32 and bf16, a GPU's long sums are settled by what library() names.
      for (const TestModel& model :
           !is_exact && kernels->has_one_stream() ? std::vector<TestModel>() : models_with_long_sums()) {
        measure_long_sums(model, kernels, precision, hasher);
        kernels->empty_caches();
      }
      classes[precision] = fmt::format("{:016x}", hasher.digest().low);
      if (is_exact && classes[precision] != kFp32Class)
        throw bad_input({}, fmt::format("its answers in fp32 have the hash {}, and should have {}",
                                        classes[precision], kFp32Class));
    }
    if (kernels->indexes_ids()) test_resident_steps(kernels);
  });
  return classes;
}

}  // namespace lockstep
