// The kinds encoder and gpt, through the real program.

#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

// Lanes of three samples, of which the last is short.
constexpr const char* kTransformer = R"([data]
samples = 50

[model]
blocks = 2
width = 16
heads = 2
feed = 104
context = 9
dropout = 0.2

[train]
batch = 11
lanes = 4
steps = 200

[cluster]
device = "cpu"
)";

class Transformer : public Project, public ::testing::WithParamInterface<std::string> {
 protected:
  Transformer() { scratch.write("job.toml", kTransformer); }

  static Words kind() {
    return with({"model.kind=" + GetParam(),
                 GetParam() == "gpt" ? "data.synthetic=bytes" : "data.synthetic=sequences"});
  }
};

TEST_P(Transformer, GivesTheSameBytesOnAnyWorkersInEachPrecision) {
  std::vector<Json> fingerprints;
  bool replaced = false;
  for (const std::string precision : {"fp32", "bf16"}) {
    const Words job = kind() + with({"train.precision=" + precision});
    const Finished one = succeed(scratch, run_into(precision) + job + with({"cluster.threads=1"}));
    fingerprints.push_back(one.json()["fingerprint"]);
    replaced = one.err.find("fp32 is used in their place") != std::string::npos;
    for (const int workers : {2, 3}) {
      const std::string out = precision + std::to_string(workers);
      train(out,
            job + on_workers(workers) + with({workers == 2 ? "cluster.threads=2" : "cluster.threads=1"}));
      expect_same_run(precision, out);
    }
  }
  EXPECT_EQ(fingerprints[0] == fingerprints[1], replaced);
  EXPECT_NE(train("kept", kind() + with({"model.dropout=0"}))["fingerprint"], fingerprints[0]);
}

TEST_P(Transformer, SaysWhatReplacesAPrecisionThatTheProcessorLacks) {
  const Finished run =
      succeed(scratch, run_into("tf32") + kind() + steps(5) + with({"train.precision=tf32"}));
  EXPECT_THAT(run.err, HasSubstr("this processor has no tf32 products, so fp32 is used in their place"));
  EXPECT_EQ(run.json()["fingerprint"], train("fp32", kind() + steps(5))["fingerprint"]);
}

INSTANTIATE_TEST_SUITE_P(, Transformer, ::testing::Values("encoder", "gpt"),
                         [](const auto& kind) { return kind.param; });

using Text = Project;

// After "a" comes "b" or "d", by what stood before it, so one byte of context is not enough.
TEST_F(Text, AGptLearnsAFileAndGenerateContinuesIt) {
  const std::string verse = "abcad\x1b\xff\n";
  std::string text;
  for (int line = 0; line < 200; ++line) text += verse;
  scratch.write("verses.txt", text);
  scratch.write("job.toml", R"(data = { train = "verses.txt", holdout = 0.1 }
model = { kind = "gpt", blocks = 1, width = 16, context = 6 }
train = { batch = 16, steps = 400 }
optimizer.rate = 0.01
cluster.device = "cpu")");
  const Json summary = train("out");
  EXPECT_LT(summary["test"]["loss"], 0.15);  // One byte of context gives 0.173 at best.
  EXPECT_NEAR(summary["test"]["baseline_loss"], 1.99, 0.01);
  scratch.write("tail.txt", text.substr(1440));
  EXPECT_EQ(succeed(scratch, {"eval", "out", "tail.txt", "--json"}).json(), summary["test"]);
  scratch.write("dos.txt", "abcad\r\n");
  EXPECT_THAT(succeed(scratch, {"eval", "out", "dos.txt"}).err,
              HasSubstr("1 byte of values that training never saw"));

  const Words generate{"generate", "out", "--prompt", "ca"};
  const Words greedy = generate + Words{"--length", "12", "--temperature", "0"};
  EXPECT_EQ(succeed(scratch, greedy).out, "cad\\x1b\\xff\nabcad\\x1b\\xff\n\n");
  EXPECT_EQ(succeed(scratch, greedy + Words{"--json"}).json(),
            (Json{{"prompt", "ca"},
                  {"text", "d\x1b\uFFFD\nabcad\x1b\uFFFD\n"},
                  {"hex", "641bff0a61626361641bff0a"}}));
  const auto wild = [&](const char* seed) {
    return succeed(scratch, generate + Words{"--temperature", "9", "--seed", seed}).out;
  };
  EXPECT_EQ(wild("1"), wild("1"));
  EXPECT_NE(wild("1"), wild("2"));

  expect_refusal(generate + Words{"--top-k", "0"}, {"--top-k", "from 1 to 256"});
  expect_refusal(generate + Words{"--temperature", "nan"}, {"--temperature"});
  expect_refusal({"predict", "out", "tail.txt"}, {"use lockstep generate"});
  scratch.write("prose.txt", "Some words\nand some more\n");
  expect_refusal({"check", "job.toml", "--set", "model.kind=mlp", "--set", "data.train=prose.txt"},
                 {R"(for plain text, set model.kind = "gpt")"});
}

TEST_F(Text, GenerateRefusesOtherModelsAndTheExampleIsSound) {
  train("out", steps(2));
  expect_refusal({"generate", "out", "--prompt", "a"}, {"not trained on text"});
  EXPECT_EQ(succeed(scratch, {"check", LOCKSTEP_SOURCE "/examples/manual.toml", "--json"}).json()["warnings"],
            Json::array());
}

using EncoderOnATable = Project;

TEST_F(EncoderOnATable, LearnsFromCategoriesAndNumbersInBf16) {
  const Json summary =
      train("out", with({"model.kind=encoder", "model.blocks=1", "model.width=16", "train.precision=bf16"}));
  EXPECT_GT(summary["test"]["auc"], 0.97);
  EXPECT_EQ(succeed(scratch, {"eval", "out", "test.csv", "--json"}).json()["auc"], summary["test"]["auc"]);
}

}  // namespace
}  // namespace lockstep::testing
