// Models in Hugging Face's layout, held to what make_hub.py stored from transformers.

#include "store/checkpoint/safetensors.h"
#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

class Hub : public Project, public ::testing::WithParamInterface<std::string> {
 protected:
  Hub() {
    std::filesystem::copy(LOCKSTEP_SOURCE "/tests/parity/hub", scratch.path("hub"),
                          std::filesystem::copy_options::recursive);
    std::filesystem::rename(scratch.path("hub/" + GetParam()), scratch.path("model"));
    scratch.write("job.toml", scratch.read(LOCKSTEP_SOURCE "/tests/parity/hub.toml"));
  }

  static Words init(const std::string& folder = "model") { return with({"model.init=" + folder}); }
  double loss_of(const std::string& model) const {
    return succeed(scratch, Words{"eval", model, "hub/tokens.bin", "--json"} + with({"model.context=70"}))
        .json()["loss"];
  }
  void expect_config_refused(const Json& changes, const Words& phrases) const {
    const std::string sound = scratch.read("model/config.json");
    Json config = Json::parse(sound);
    config.update(changes);
    scratch.write("model/config.json", config.dump());
    expect_refusal(Words{"check", "job.toml"} + init(), phrases);
    expect_refusal({"generate", "model", "--prompt", "1"}, phrases);
    scratch.write("model/config.json", sound);
  }

  const checkpoint::SafetensorsFile expected{
      storage::real_files(), LOCKSTEP_SOURCE "/tests/parity/expected/hub_" + GetParam() + ".safetensors"};
  const Json facts = Json::parse(expected.metadata("facts"));
};

TEST_P(Hub, GivesTheLossAndTheGreedyText) {
  EXPECT_NEAR(loss_of("model"), facts["loss"], 2e-6);
  const auto greedy = [&](const std::string& prompt, std::size_t length) {
    return succeed(scratch, {"generate", "model", "--prompt", prompt, "--temperature", "0", "--json",
                             "--length", std::to_string(length)})
        .json()["tokens"];
  };
  // A prompt is read many tokens at a time, and the rest one by one.
  Json rest = facts["greedy"];
  for (std::string prompt = facts["prompt"]; !rest.empty();) {
    EXPECT_EQ(greedy(prompt, rest.size()), rest) << prompt;
    for (int moved = 0; moved < 31 && !rest.empty(); ++moved, rest.erase(0)) prompt += " " + rest[0].dump();
  }
  EXPECT_EQ(greedy("1", 200).size(), 200) << "the window moves on";
}

TEST_P(Hub, FollowsAdamWAndIsExportedUnderTheSameNames) {
  train("out", init() + on_workers(2));
  const Words steps = lines_of(scratch.read("out/metrics.jsonl"));
  ASSERT_EQ(steps.size(), facts["losses"].size());
  for (std::size_t i = 0; i < steps.size(); ++i)
    EXPECT_NEAR(Json::parse(steps[i])["loss"], facts["losses"][i], 5e-6) << "step " << i;

  succeed(scratch, {"export", "out", "--format", "hf", "-o", "tuned"});
  const checkpoint::SafetensorsFile tuned(storage::real_files(), scratch.path("tuned/model.safetensors"));
  ASSERT_EQ(tuned.names(), expected.names());
  for (const std::string& name : expected.names()) {
    EXPECT_THAT(
        tuned.floats(name, expected.shape(name)).span(),
        ::testing::Pointwise(::testing::FloatNear(1e-5F), expected.floats(name, expected.shape(name)).span()))
        << name;
  }
  EXPECT_EQ(loss_of("tuned"), loss_of("out"));
  succeed(scratch, {"export", "out", "--format", "hf", "-o", "tuned", "--max-file-size", "20KB"});
  EXPECT_FALSE(exists("tuned/model.safetensors"));
  EXPECT_EQ(loss_of("tuned"), loss_of("out"));
  succeed(scratch, {"verify", "tuned"});
}

TEST_P(Hub, AFrozenGroupKeepsItsWeights) {
  train("out", init() + with({R"(optimizer.group=[{ match = ["tokens.*", "blocks.0.*"], frozen = true }])"}));
  succeed(scratch, {"export", "out", "--format", "hf", "-o", "tuned"});
  const checkpoint::SafetensorsFile first(storage::real_files(), scratch.path("model/model.safetensors"));
  const checkpoint::SafetensorsFile tuned(storage::real_files(), scratch.path("tuned/model.safetensors"));
  for (const std::string& name : tuned.names()) {
    const Array<float> now = tuned.floats(name, tuned.shape(name));
    std::vector<float> before(now.size());
    first.read_floats(name, 0, before);
    EXPECT_EQ(std::ranges::equal(now, before),
              ::testing::Value(name, ::testing::ContainsRegex(R"(\.0\.|wte|wpe|embed_tokens)")))
        << name;
  }
}

TEST_P(Hub, WhatIsNotImplementedIsRefusedByName) {
  expect_config_refused({{"model_type", "mistral"}}, {"config.json", R"("mistral" is not implemented)"});
  expect_config_refused({{"quantization_config", {{"bits", 4}}}}, {"quantization_config"});
  expect_config_refused({{"vocab_size", 1031}}, {"model.safetensors", "has the shape [1030, 8]"});
  if (GetParam() == "gpt2") {
    expect_config_refused({{"activation_function", "relu"}}, {R"(activation_function = "relu" is not)"});
    expect_config_refused({{"n_layer", 1}}, {"it has the tensor", "h.1."});
    expect_config_refused({{"tie_word_embeddings", false}}, {R"(lacks the tensor "lm_head.weight")"});
  } else {
    expect_config_refused({{"attention_bias", true}}, {"attention_bias = true is not implemented"});
    expect_config_refused({{"rope_scaling", {{"type", "yarn"}}}}, {R"("yarn" is not implemented)"});
    expect_config_refused({{"hidden_size", "8"}}, {"hidden_size", "whole number"});
  }
  const Words check = Words{"check", "job.toml"} + init();
  expect_refusal(check + with({"model.width=16"}), {"model.width does not fit model.init, which has 8"});
  expect_refusal(check + with({"model.context=81"}), {"more than the model's 80 positions"});
  expect_refusal({"generate", "model", "--prompt", "words"}, {"no tokenizer"});
  expect_refusal({"generate", "model", "--prompt", "1030"}, {"only those below 1,030"});
  std::filesystem::rename(scratch.path("model/model.safetensors"), scratch.path("model/pytorch_model.bin"));
  expect_refusal(check, {"has no model.safetensors"});
}

INSTANTIATE_TEST_SUITE_P(, Hub, ::testing::Values("gpt2", "llama"),
                         [](const auto& family) { return family.param; });

}  // namespace
}  // namespace lockstep::testing
