// Models that go out of a run, and into one.

#include <cmath>
#include <cstring>

#include <lockstep/model.h>
#include "tests/cli/project.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

class Export : public Project {
 protected:
  std::string predictions(const std::string& model, const Words& flags = {}) const {
    return succeed(scratch, Words{"predict", model, "test.csv"} + flags).out;
  }
};

TEST_F(Export, StandsAloneWholeOrSplit) {
  const Json test = train("out", steps(11) + on_workers(2))["test"];
  const std::string expected = predictions("out");
  const std::string weights = scratch.read("out/model.safetensors");
  scratch.write("split/notes.txt", "mine");
  succeed(scratch, {"export", "out", "-o", "split"});
  succeed(scratch, {"export", "out", "-o", "split", "--max-file-size", "2KB"});
  expect_refusal({"export", "split", "-o", "out"}, {"would overwrite a run"});
  scratch.write("other/samples.json", "mine");
  expect_refusal({"export", "out", "-o", "other"}, {"not an export", "samples.json"});
  fs::remove_all(scratch.path("out"));

  EXPECT_EQ(scratch.read("split/notes.txt"), "mine");
  EXPECT_FALSE(exists("split/model.safetensors"));
  const Json index = Json::parse(scratch.read("split/model.safetensors.index.json")).at("weight_map");
  EXPECT_NE(index.at("embedding.ids.0"), index.at("embedding.ids.1"));
  EXPECT_EQ(predictions("split"), expected);
  EXPECT_EQ(succeed(scratch, {"eval", "split", "test.csv", "--json"}).json(), test);
  succeed(scratch, {"export", "split", "-o", "whole"});
  EXPECT_TRUE(scratch.read("whole/model.safetensors") == weights);

  const std::string part = index.at("embedding.ids.1");
  expect_refusal({"predict", "split", "test.csv", "-o", "split/" + part}, {"overwrite an input"});
  fs::remove(scratch.path("split/" + part));
  expect_refusal({"predict", "split", "test.csv"}, {part, "no such file"});
  scratch.write("split/model.safetensors.index.json",
                R"({"weight_map": {"a": "../whole/model.safetensors"}})");
  expect_refusal({"predict", "split", "test.csv"}, {"beside the index"});
}

TEST_F(Export, WritesTablesWithTheTextsOfEveryDay) {
  scratch.write("train.csv", "label,user\n1,ann\n0,bob\n");
  const Words job = steps(1) + with({"data.keep_text=true", "data.test=[]"});
  train("monday", job);
  scratch.write("train.csv", "label,user\n1,=cy\n0,bob\n");
  train("tuesday", job + with({"model.init=monday"}));
  succeed(scratch, {"export", "tuesday", "--tables"});
  const std::string file =
      Json::parse(scratch.read("tuesday/export/model.json"))["tables"]["embedding"]["parquet"];

  // A model that reads no other column lets predict show the file's.
  scratch.write("train.csv", "label,text\n1,a\n0,b\n");
  train("viewer", job);
  const Json rows = succeed(scratch, {"predict", "viewer", "tuesday/export/" + file, "--copy", "id", "--copy",
                                      "text", "--json"})
                        .json()["predictions"];
  Words texts;
  for (const Json& row : rows) {
    texts.push_back(row["text"]);
    EXPECT_EQ(row["id"],
              succeed(scratch, {"inspect", "tuesday", "--category", "user=" + texts.back(), "--json"})
                  .json()["id"]);
  }
  EXPECT_THAT(texts, ::testing::UnorderedElementsAre("ann", "bob", "=cy"));
}

TEST_F(Export, IsServedByThePublicClass) {
  write_tables([](double score) { return std::string(score < 0.7 ? "low" : (score < 1.3 ? "mid" : "top")); });
  train("out", steps(11));
  succeed(scratch, {"export", "out"});
  const Model model(scratch.path("out/export"));
  EXPECT_EQ(model.task(), "multiclass");
  EXPECT_EQ(model.classes(), (Words{"low", "mid", "top"}));
  EXPECT_EQ(model.columns(), (Words{"x", "y", "item", "user"}));
  const std::vector<double> all = model.predict_file(scratch.path("test.csv"));
  ASSERT_EQ(all.size(), kTestRows * model.outputs());
  const std::string last = lines_of(predictions("out")).back();
  EXPECT_NEAR(*std::max_element(all.end() - 3, all.end()), std::stod(last.substr(4)), 1e-8);

  const std::vector<double> x = {0.25, NAN};
  const std::vector<std::int64_t> y = {1, 0};
  const Words users = {" u3", ""};
  const Words items = {"i0", "new"};
  EXPECT_EQ(model.predict({{"Item", items}, {"user", users}, {"x", x}, {"y", y}, {"extra", y}}),
            model.predict_file(scratch.write("two.csv", "x,y,user,item\n0.25,1,u3,i0\nNA,0,,new\n")));
  EXPECT_THROW(model.predict({{"item", items}, {"user", users}, {"x", x}}), std::invalid_argument);
  EXPECT_THROW(model.predict({{"item", items}, {"user", users}, {"x", x}, {"y", users}}),
               std::invalid_argument);
  EXPECT_THROW(model.predict({{"item", items}, {"user", users}, {"x", x}, {"y", std::span(y).first(1)}}),
               std::invalid_argument);
  EXPECT_THROW(Model(scratch.path("absent")), std::invalid_argument);
}

TEST_F(Export, PredictCopiesColumnsAndKeepsThemText) {
  train("out", steps(2));
  scratch.write("test.csv", "=note,x,y,user,item\n=1+1,-5,0,u1,i1\n\"@a,\"\"b\"\"\",1,0,u1,i1\n");
  const Words copies = {"--copy", "=note", "--copy", "x"};
  using ::testing::StartsWith;
  EXPECT_THAT(lines_of(predictions("out", copies)),
              ::testing::ElementsAre("'=note,x,prediction", StartsWith("'=1+1,-5,0."),
                                     StartsWith(R"("'@a,""b""",1,0.)")));
  EXPECT_EQ(Json::parse(predictions("out", copies + Words{"--json"}))["predictions"][1]["=note"], "@a,\"b\"");
  expect_refusal({"predict", "out", "test.csv", "--copy", "usr"}, {"\"usr\"", "\"user\""});
}

class Init : public Project {
 protected:
  // The tensors of a model file, without its header.
  std::string weights(const std::string& run) const {
    const std::string file = scratch.read(run + "/model.safetensors");
    std::uint64_t header = 0;
    std::memcpy(&header, file.data(), sizeof header);
    return file.substr(sizeof header + header);
  }
};

// Both days have the same rows, so that the two jobs start alike. Tuesday's first batch lacks most of the
// ids.
TEST_F(Init, GoesOnAsIfTheJobHadNeverEnded) {
  scratch.write("train.csv", table_text(1000, 1));
  const Words job =
      with({"data.shuffle=false", "model.dropout=0", "tables.expire_after=4", "tables.min_count=2"});
  const Json both = train("both", job + steps(13));
  train("monday", job + steps(10) + on_workers(2));
  const Json tuesday = train("tuesday", job + steps(3) + on_workers(3) + with({"model.init=monday"}));
  EXPECT_EQ(tuesday["fingerprint"], both["fingerprint"]);
  EXPECT_TRUE(weights("tuesday") == weights("both"));

  const Words resume = run_into("tuesday") + job + steps(4) + Words{"--resume"};
  expect_refusal(resume + with({"model.init=both"}), {"other weights"});
  expect_refusal(resume, {"no longer set"});
  succeed(scratch, resume + with({"model.init=monday/checkpoints/step-10"}));
  expect_refusal(run_into("monday") + with({"model.init=monday"}) + Words{"--force"},
                 {"the model that it starts from"});
}

TEST_F(Init, KeepsTheColumnsAndScalingOfAnExport) {
  train("monday", steps(11));
  succeed(scratch, {"export", "monday", "-o", "split", "--max-file-size", "2KB"});
  scratch.write("train.csv", "item,user,y,x,label\ni0,u0,70,50,1\ni0,u0,90,60,0\n");
  const Words still = steps(1) + with({"optimizer.rate=0", "model.init=split", "train.staleness=1"});
  train("tuesday", still + on_workers(2));
  EXPECT_EQ(succeed(scratch, {"predict", "tuesday", "test.csv"}).out,
            succeed(scratch, {"predict", "monday", "test.csv"}).out);

  const Words check = Words{"check", "job.toml"} + with({"model.init=monday"});
  expect_refusal(check + with({"model.dim=4"}),
                 {"--set model.init=monday", "\"embedding.rows\" has the shape [8]"});
  expect_refusal(check + with({"model.init=absent"}), {"does not exist"});
  expect_refusal(check + with({"model.init=test.csv"}), {"test.csv"});
  const std::string warnings =
      succeed(scratch, check + with({"model.hidden=[96, 96, 96]", "optimizer.kind=adagrad"})).err;
  EXPECT_THAT(warnings, HasSubstr(R"(lacks "hidden.2.bias", "hidden.2.weight")"));
  EXPECT_THAT(warnings, HasSubstr("the state of adam for the tables"));
}

}  // namespace
}  // namespace lockstep::testing
