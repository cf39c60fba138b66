// Compares training with PyTorch's, whose results the make_*.py scripts stored.

#include <gtest/gtest.h>

#include <cmath>

#include "job/stored_model.h"
#include "store/checkpoint/safetensors.h"
#include "tests/cli/process.h"

namespace lockstep::testing {
namespace {

constexpr const char* kFolder = LOCKSTEP_SOURCE "/tests/parity/";
// Losses and weights are below 1 or so, where a float's last place is 1e-7, and 20 steps add up their errors.
constexpr double kLossTolerance = 2e-6;
constexpr double kWeightTolerance = 1e-5;

struct Differences {
  double loss = 0;
  double weight = 0;
};

void widen(double& largest, const Array<float>& expected, const float* actual) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double difference = std::abs(double{expected[i]} - actual[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
}

Differences compare(const std::string& name, const Words& changes = {}, const std::string& job = "job") {
  const checkpoint::SafetensorsFile expected(storage::real_files(),
                                             kFolder + ("expected/" + name) + ".safetensors");
  const Scratch scratch;
  Words command = {"run", kFolder + job + ".toml", "--out", "out"};
  for (const std::string& assignment : lines_of(expected.metadata("settings")) + changes)
    command.push_back("--set=" + assignment);
  succeed(scratch, command);

  Differences largest;
  std::vector<float> losses;
  for (const std::string& line : lines_of(scratch.read("out/metrics.jsonl")))
    losses.push_back(Json::parse(line).at("loss"));
  widen(largest.loss, expected.floats("losses", {losses.size()}), losses.data());
  const StoredModel model = read_model_file(storage::real_files(), scratch.path("out/model.safetensors"));
  const Array<float> dense = model.dense();
  for (const Parameter& parameter : model.graph->weights.parameters)
    widen(largest.weight, expected.floats(parameter.name, parameter.shape), &dense[parameter.offset]);
  for (std::size_t t = 0; t < model.tables.size(); ++t) {
    const model_file::StoredTable& table = model.tables[t];
    std::vector<std::uint64_t> ids(table.size());
    std::vector<float> rows(table.size() * table.width());
    model_file::StoredTable::Reader(table).read(ids, rows.data());
    widen(largest.weight,
          expected.floats(model.graph->weights.tables[t].name + ".rows", {table.size(), table.width()}),
          rows.data());
  }
  std::cout << name << ": losses differ by " << largest.loss << ", weights by " << largest.weight << '\n';
  return largest;
}

TEST(Parity, StartsFromTheStoredWeights) {
  EXPECT_LT(compare("start").weight, 1e-7) << "the first weights have changed: run make_expected.py";
}

class Training : public ::testing::TestWithParam<const char*> {};

TEST_P(Training, MatchesPyTorch) {
  const Differences largest = compare(GetParam(), {"cluster.workers=2"});
  EXPECT_LT(largest.loss, kLossTolerance);
  EXPECT_LT(largest.weight, kWeightTolerance);
}

INSTANTIATE_TEST_SUITE_P(Parity, Training,
                         ::testing::Values("sgd", "sgd_momentum", "sgd_clip_linear", "adagrad", "adam",
                                           "adamw_clip_cosine"),
                         [](const auto& each) { return std::string(each.param); });

TEST(Parity, TransformersMatchPyTorch) {
  for (const char* kind : {"encoder", "gpt"}) {
    const Differences largest = compare(kind, {"cluster.workers=2"}, kind);
    EXPECT_LT(largest.loss, kLossTolerance) << kind;
    EXPECT_LT(largest.weight, kWeightTolerance / 10) << kind;
    EXPECT_GT(compare(kind, {"model.dropout=0.01"}, kind).weight, 10 * kWeightTolerance) << kind;
    // bf16 keeps 8 bits of each factor.
    const Differences coarse = compare(kind, {"train.precision=bf16"}, kind);
    EXPECT_LT(coarse.loss, 0.01) << kind;
    EXPECT_LT(coarse.weight, 0.01) << kind;
  }
}

TEST(Parity, GatedExpertsWithASharedWeightMatchPyTorch) {
  const Differences largest = compare("experts", {"cluster.workers=2"}, "experts");
  EXPECT_LT(largest.loss, kLossTolerance);
  EXPECT_LT(largest.weight, kWeightTolerance / 10);
}

TEST(Parity, RecommendersMatchPyTorch) {
  const std::pair<const char*, Words> cases[] = {
      {"ranker", {"dcn", "dcn_batch_norm", "din", "mmoe"}},
      {"retriever", {"two_tower", "two_tower_in_batch", "sasrec", "hstu"}}};
  for (const auto& [job, names] : cases) {
    for (const std::string& name : names) {
      const Differences largest = compare(name, {"cluster.workers=2"}, job);
      EXPECT_LT(largest.loss, kLossTolerance) << name;
      EXPECT_LT(largest.weight, kWeightTolerance) << name;
    }
  }
  EXPECT_GT(compare("mmoe", {"model.tasks.stay.weight=0.51"}, "ranker").weight, 10 * kWeightTolerance);
  EXPECT_GT(compare("two_tower", {"model.negatives=batch"}, "retriever").weight, 10 * kWeightTolerance);
}

TEST(Parity, CatchesASlightlyWrongSetting) {
  const std::pair<const char*, const char*> mistakes[] = {{"sgd", "optimizer.rate=0.301"},
                                                          {"sgd_momentum", "optimizer.tables.weight_decay=0"},
                                                          {"sgd_clip_linear", "optimizer.clip=0.16"},
                                                          {"adam", "optimizer.betas=[0.9, 0.995]"},
                                                          {"adamw_clip_cosine", "optimizer.warmup=5"}};
  for (const auto& [name, mistake] : mistakes)
    EXPECT_GT(compare(name, {mistake}).weight, 2 * kWeightTolerance) << mistake;
}

}  // namespace
}  // namespace lockstep::testing
