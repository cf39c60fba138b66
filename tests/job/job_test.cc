#include "job/job.h"
#include "base/json.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <set>

#include "job/batch_schedule.h"
#include "job/keys/keys.h"
#include "job/model_spec.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using Texts = std::vector<std::string>;
using testing::error_of;
using namespace std::chrono_literals;

// Two lines, so what follows it starts on line 3.
constexpr const char* kLeast = "data.train = 'a.csv'\nmodel.kind = 'deepfm'\n";

class JobTest : public ::testing::Test {
 protected:
  JobTest() { scratch_.write("a.csv", ""); }

  std::string path(const std::string& name) const {
    return std::filesystem::canonical(scratch_.path()) / name;
  }

  Job read(const std::string& text, const Texts& assignments = {}) const {
    std::vector<Override> overrides;
    for (const std::string& assignment : assignments)
      overrides.push_back({assignment, "--set " + assignment});
    return read_job_file(scratch_.write("job.toml", text), overrides);
  }

  void expect_error(const std::string& text, int line, const std::string& words) const {
    const std::string message = error_of([&] { read(text); });
    const std::string place = scratch_.path("job.toml") + (line > 0 ? ":" + std::to_string(line) : "");
    EXPECT_TRUE(message.starts_with(place + ": error: ")) << message;
    EXPECT_NE(message.find(words), std::string::npos) << message << "\nlacks: " << words;
  }
  void expect_refused(const std::string& line, const std::string& words) const {
    expect_error(kLeast + line, 3, words);
  }

  testing::Scratch scratch_;
};

struct KeyLister {
  void only_if(bool /*applies*/, const std::string& /*reason*/ = {}) {}
  void operator()(const std::string& key, const auto&... /*rest*/) { keys.insert(key); }

  std::set<std::string> keys;
};

using Values = std::map<std::string, std::string>;

// Between them they set every key, each as the writer spells it.
std::vector<Values> jobs_with_every_key(const std::string& file, const std::string& folder) {
  std::vector<Values> jobs{
      {{"name", R"("a \"b\" \\ é \u007f")"},
       {"seed", "9223372036854775807"},
       {"edition", "1"},
       {"data.train", "[\"" + file + "\"]"},
       {"data.test", "[\"" + file + "\"]"},
       {"data.format", R"("csv")"},
       {"data.separator", R"("\t")"},
       {"data.encoding", R"("cp932")"},
       {"data.quote", R"("")"},
       {"data.escape", R"("\\")"},
       {"data.unseen", R"("allow")"},
       {"data.decimal", R"(",")"},
       {"data.columns", R"(["y", "n.1", ""])"},
       {"data.label", R"("y")"},
       {"data.positive", R"(["yes"])"},
       {"data.numbers", R"(["n*"])"},
       {"data.categories", R"(["c"])"},
       {"data.ignore", R"(["id"])"},
       {"data.scale", R"({ "*" = "none", "n.1" = "log" })"},
       {"data.missing", "[]"},
       {"data.weight", R"("w")"},
       {"data.group", R"("g")"},
       {"data.bags", R"({ "b*" = "|" })"},
       {"data.bag_weights", R"({ "b.1" = ":" })"},
       {"data.keep_text", "true"},
       {"data.valid", "0.125"},
       {"train.eval_every", "6"},
       {"train.early_stop.metric", R"("accuracy")"},
       {"train.early_stop.patience", "2"},
       {"model.init", '"' + file + '"'},
       {"tables.min_count", "3"},
       {"tables.max_counted", "5000"},
       {"tables.expire_after", "40"},
       {"tables.max_rows", "9000"},
       {"tables.memory", R"("host")"},
       {"tables.pooling", R"("sum")"},
       {"tables.shared", R"([["c", "b.1"]])"},
       {"cluster.devices", "2"},
       {"data.split", R"("group:User id")"},
       {"data.bad_rows", R"("skip")"},
       {"data.shuffle", "false"},
       {"model.task", R"("multiclass")"},
       {"model.kind", R"("mlp")"},
       {"model.dim", "3"},
       {"model.hidden", "[]"},
       {"model.dropout", "0.1"},
       {"train.batch", "77"},
       {"train.epochs", "3"},
       {"train.lanes", "4"},
       {"train.precision", R"("fp32")"},
       {"train.staleness", "0"},
       {"cluster.workers", "5"},
       {"cluster.threads", "2"},
       {"cluster.device", R"("cuda")"},
       {"cluster.reduce", R"("coordinator")"},
       {"cluster.replicas", "1"},
       {"cluster.stall_after", R"("1500ms")"},
       {"cluster.mixed", "true"},
       {"cluster.double_check", "0.25"},
       {"output.dir", '"' + folder + '"'},
       {"output.checkpoint_every", "12"},
       {"output.keep", "7"}},
      {{"data.synthetic", R"("clicks")"},
       {"data.samples", "99"},
       {"data.holdout", "0.25"},
       {"data.valid", "true"},
       {"data.split", R"("random")"},
       {"model.kind", R"("dlrm")"},
       {"model.bottom", "[5, 6]"},
       {"model.top", "[7]"},
       {"train.steps", "9"},
       {"train.negative_rate", "0.25"},
       {"output.checkpoint_every", R"("2h")"}},
      {{"data.synthetic", R"("clicks")"},
       {"model.kind", R"("graph")"},
       {"model.layer",
        R"([{ "name" = "a", "op" = "x", "input" = ["b"], "f" = 0.5, "g" = ["h"], "i" = true, "j" = 1 }])"}}};
  const std::vector<Values> optimizers{
      {{"kind", R"("sgd")"},
       {"momentum", "0.5"},
       {"rate", "1e-07"},
       {"weight_decay", "0.25"},
       {"clip", "2.0"}},
      {{"kind", R"("adamw")"}, {"betas", "[0.5, 0.75]"}, {"epsilon", "0.125"}, {"weight_decay", "0.0"}},
      {{"kind", R"("ftrl")"},
       {"l1", "3.0"},
       {"l2", "4.0"},
       {"warmup", "6"},
       {"schedule", R"("cosine")"},
       {"final_rate", "0.001"}}};
  jobs.push_back({{"data.synthetic", R"("bytes")"},
                  {"model.kind", R"("gpt")"},
                  {"model.context", "9"},
                  {"model.blocks", "2"},
                  {"model.width", "10"},
                  {"model.heads", "3"},
                  {"model.head_dim", "4"},
                  {"model.feed", "11"},
                  {"train.precision", R"("bf16")"},
                  {"train.staleness", R"("async")"},
                  {"cluster.workers", "3"},
                  {"cluster.replicas", "2"},
                  {"cluster.min_workers", "2"}});
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    for (const auto& [key, value] : optimizers[i]) jobs[i]["optimizer." + key] = value;
    for (const auto& [key, value] : optimizers[(i + 1) % 3]) jobs[i]["optimizer.tables." + key] = value;
  }
  jobs.push_back({{"data.train", R"(["/log/*.csv"])"},
                  {"data.follow", "true"},
                  {"data.replay", R"("/run/arrivals")"},
                  {"model.kind", R"("fm")"},
                  {"output.export_every", "5"}});
  jobs.push_back({{"data.synthetic", R"("bytes")"},
                  {"model.kind", R"("gpt")"},
                  {"model.blocks", "2"},
                  {"model.width", "10"},
                  {"model.heads", "3"},
                  {"model.head_dim", "5"},
                  {"model.feed", "7"},
                  {"model.context", "9"},
                  {"cluster.workers", "3"},
                  {"cluster.min_workers", "2"}});
  const std::string files = "[\"" + file + "\"]";
  jobs.push_back({{"data.train", files},
                  {"data.format", R"("tokens")"},
                  {"data.tokenizer", '"' + file + '"'},
                  {"data.end_token", R"("</s>")"},
                  {"data.token_type", R"("u32")"},
                  {"data.text", R"("body")"},
                  {"data.prompt", R"("q")"},
                  {"data.answer", R"("a")"},
                  {"model.kind", R"("llama")"},
                  {"model.vocab", "999"},
                  {"model.positions", "4096"},
                  {"model.norm_epsilon", "0.125"},
                  {"model.tie", "false"},
                  {"model.kv_heads", "2"},
                  {"model.rope_base", "500000.0"},
                  {"model.rope_factor", "8.0"},
                  {"model.rope_context", "512"},
                  {"train.recompute", "true"},
                  {"cluster.stream_weights", "true"}});
  jobs.push_back({{"data.train", files},
                  {"data.label", R"(["y", "a.b"])"},
                  {"data.sequences", R"({ "h" = "|", "k" = " " })"},
                  {"data.sides", R"({ "k" = "h" })"},
                  {"data.vectors", R"(["v"])"},
                  {"model.kind", R"("mmoe")"},
                  {"model.experts", "3"},
                  {"model.batch_norm", "true"},
                  {"model.tasks", R"({ "a.b" = { "task" = "regression", "weight" = 0.5 } })"},
                  {"optimizer.schedule", R"("plateau")"},
                  {"optimizer.plateau_factor", "0.25"},
                  {"optimizer.plateau_patience", "3"},
                  {"optimizer.tables.plateau_factor", "0.75"}});
  jobs.push_back(
      {{"data.train", files},
       {"model.kind", R"("dcn")"},
       {"model.cross", "5"},
       {"optimizer.group", R"([{ "match" = ["a*"], "frozen" = true }, { "match" = ["b"], "rate" = 0.5 }])"}});
  jobs.push_back({{"data.train", files},
                  {"data.events", R"({ "user" = "u", "item" = "i" })"},
                  {"data.time", R"("t")"},
                  {"data.split", R"("last")"},
                  {"model.kind", R"("hstu")"},
                  {"model.negatives", "77"}});
  jobs.push_back({{"data.train", files}, {"model.kind", R"("torch")"}, {"model.program", '"' + file + '"'}});
  return jobs;
}

TEST_F(JobTest, EveryKeyIsReadAndWrittenBack) {
  KeyLister untested;
  const Job blank;
  keys::visit_job(untested, blank, [] {});
  for (const Values& values : jobs_with_every_key(path("a.csv"), path("out"))) {
    std::string text;
    for (const auto& [key, value] : values) text.append(key).append(" = ").append(value).append("\n");
    const Job job = read(text);
    EXPECT_EQ(job.warnings, Texts());
    Values written = job_as_values(job);
    for (const auto& [key, value] : values) {
      EXPECT_EQ(written[key], value) << key;
      untested.keys.erase(key);
    }
    const std::string toml = job_as_toml(job);
    EXPECT_EQ(job_as_toml(parse_stored_job(toml, "stored")), toml);
    EXPECT_EQ(job_as_json(read(toml)), job_as_json(job));
    EXPECT_EQ(read(toml).warnings, Texts());
  }
  EXPECT_EQ(untested.keys, std::set<std::string>());
}

TEST_F(JobTest, WordsReachTheirEnumsInAnyLetterCase) {
  const Job job =
      read(kLeast, {"model.kind=DLRM", "optimizer.kind=rowwise_adagrad", "optimizer.schedule=Linear",
                    "model.task=regression", "data.format=libsvm", "cluster.stall_after=1.5 m"});
  EXPECT_EQ(job.name, "job");
  EXPECT_EQ(job.model.kind, ModelKind::kDlrm);
  EXPECT_EQ(job.optimizer.kind, "rowwise_adagrad");
  EXPECT_EQ(job.optimizer.schedule, optimizers::Schedule::kLinear);
  EXPECT_EQ(job.data.task, TaskKind::kRegression);
  EXPECT_EQ(job.data.format, "libsvm");
  EXPECT_EQ(job.cluster.stall_after, 90s);
}

TEST_F(JobTest, FlagsOverrideTheFileAndDisplaceRivals) {
  const Job job =
      read(kLeast + std::string("train.epochs = 2\nseed = 1\ndata.scale.a = 'log'"),
           {"seed=2", " seed = 3 ", "train.steps=5", "model.hidden=[4, 2]", "data.scale={b = 'none'}"});
  EXPECT_EQ(job.seed(), 3);
  EXPECT_EQ(job.train.steps, 5);
  EXPECT_EQ(job.train.epochs, 0);
  EXPECT_EQ(job.model.hidden, (std::vector<std::uint64_t>{4, 2}));
  EXPECT_EQ(job_as_values(job)["data.scale"], R"({ "b" = "none" })");
}

TEST_F(JobTest, AFlagsTextStaysAsTyped) {
  for (const std::string word :
       {"a=b", "1.10", "2024_01_05", "+1", "1e3", "007", "2024-01-05", "12:30:00", "true"})
    EXPECT_EQ(read(kLeast, {"data.label=" + word}).data.label.at(0), word);
}

TEST_F(JobTest, AFlagsMistakeNamesTheFlag) {
  for (const std::string flag : {"seed", "=1", "seed=-1", "sede=1", "model.hidden=[1,", "seed=1\nname='x'"})
    EXPECT_TRUE(error_of([&] { read(kLeast, {flag}); }).starts_with("--set " + flag + ": error: ")) << flag;
}

TEST_F(JobTest, PathsStartAtTheJobFileAndGlobsAreSorted) {
  for (const char* name : {"x[1]/p2.csv", "x[1]/p10.csv", "x[1]/P3.csv", "x[1]/q[1].csv", "x[1]/q1.csv"})
    scratch_.write(name, "");
  const std::string file = scratch_.write("x[1]/job.toml",
                                          "data.train = ['[pP]*.csv', '../a.csv']\ndata.test = "
                                          "'q[1].csv'\nmodel.kind = 'fm'\noutput.dir = 'out'");
  const Job job = read_job_file(file);
  EXPECT_EQ(job.data.train,
            (Texts{path("x[1]/P3.csv"), path("x[1]/p10.csv"), path("x[1]/p2.csv"), path("a.csv")}));
  EXPECT_EQ(job.data.test, Texts{path("x[1]/q[1].csv")});
  EXPECT_EQ(job.output.dir, path("x[1]/out"));
  EXPECT_EQ(read_job_file(file, {{"output.dir=out", "--out"}}).output.dir,
            std::filesystem::current_path() / "out");
  expect_refused("data.test = 'b*.csv'", "there is no file " + path("b*.csv"));
}

TEST_F(JobTest, UnknownKeysGetSuggestions) {
  expect_refused("train.bacth = 1", "unknown key \"train.bacth\"\n  fix: did you mean \"batch\"?");
  expect_refused("train.rate = 1", "did you mean \"optimizer.rate\"?");
  expect_refused("trian.bacth = 1", "unknown key \"trian.bacth\"");
  expect_refused("optimizer = 'adam'", "optimizer must be a table");
  expect_refused("seed.x = 1", "seed must be a value, not a table");
  expect_refused("optimizer.kind = 'adagard'", "did you mean \"adagrad\"?");
  expect_refused("train.early_stop = 3", "train.early_stop must be a table");
  expect_refused("train.precision = 'bf61'", "did you mean \"bf16\"?");
  expect_refused("data.format = 'parket'", "did you mean \"parquet\"?");
  expect_refused("data.bags = 'genres'", "data.bags must be a table such as");
  expect_refused("data.split = 'group:'", "a column's name");
}

TEST_F(JobTest, WrongTypesAndRangesNameTheirLine) {
  expect_refused("train.batch = '64'", "train.batch must be a whole number, not \"64\"");
  expect_refused("train.batch = 6.5", "must be a whole number, not 6.5");
  expect_refused("train.batch = 0", "must be at least 1");
  expect_refused("train.batch = 4194305", "must be at most 4,194,304");
  expect_refused("train.lanes = 12", "not a power of two\n  fix: use 16");
  expect_refused("optimizer.rate = nan", "must be 0 or more");
  expect_refused("optimizer.rate = inf", "must be below");
  expect_refused("optimizer.epsilon = 1e-60", "must be above 0");
  expect_refused("optimizer.betas = [0.9]", "must be two numbers");
  expect_refused("model.dropout = 1", "must be below 1");
  expect_refused("data.shuffle = 'no'", "must be true or false");
  expect_refused("data.label = 2024-01-05", "must be a text in quotes, not a date");
  expect_refused("data.label = \"a\\u0000\"", "NUL");
  expect_refused("data.scale.a = 'lgo'", "data.scale.a = \"lgo\"");
  expect_refused("cluster.stall_after = 5", "must be a time such as");
  expect_refused("cluster.stall_after = '10ms'", "at least \"1s\"");
  expect_refused("output.checkpoint_every = '-5m'", "must be a time such as");
  expect_refused("name = '../up'", "cannot be a folder's name");
  expect_refused("model.layer = [{width = 1}]", "this layer has no op");
  expect_refused("model.layer = [{op = 'add', input = 'a', inputs = 'b'}]", "input and inputs are both set");
  expect_error(kLeast + std::string("model.hidden = [\n1,\n-2]"), 5, "must be at least 1, not -2");
  expect_error(kLeast + std::string("train.epochs = 1\ntrain.steps = 1"), 4, "are both set");
  expect_error("model.kind = 'fm'", 0, "names no training data");
  expect_error("data.train = 'a.csv'", 0, "has no model.kind");
}

TEST_F(JobTest, KeysWithNoEffectWarnAndChangeNothing) {
  const std::string least = "data.synthetic = 'clicks'\nmodel.kind = 'linear'\n";
  const Job job = read(least + "model.dim = 3\ndata.scale = 'log'\n");
  ASSERT_EQ(job.warnings.size(), 2);
  EXPECT_EQ(job.warnings[1], scratch_.path("job.toml") + ":3: model.dim has no effect on a linear model");
  EXPECT_EQ(job.model.dim, read(least).model.dim);
  EXPECT_TRUE(job.data.scale.empty());
  EXPECT_EQ(read(least + "data.scale.a = 'log'").warnings.size(), 1);
}

TEST_F(JobTest, AnEmptyTableIsAKeyLikeAnyOther) {
  EXPECT_TRUE(read(kLeast, {"train.early_stop={}"}).sets("train.early_stop"));
  EXPECT_EQ(
      job_as_toml(read(kLeast + std::string("data.scale = {}\ndata.bags = {}\n[train]\n[optimizer.tables]"))),
      job_as_toml(read(kLeast)));
  expect_refused("train.erly_stop = {}", "unknown key");
  expect_refused("train.batch = {}", "train.batch must be a whole number, not a table");
}

TEST_F(JobTest, FilesAsEditorsSaveThem) {
  const std::string windows = "\xEF\xBB\xBF[data]\r\ntrain = 'a.csv'\r\n[model]\r\nkind = 'deepfm'\r\n";
  EXPECT_EQ(job_as_toml(read(windows)), job_as_toml(read(kLeast)));
  expect_error(windows + "dim = 0\r\n", 5, "model.dim must be at least 1");
  expect_error(std::string("\xFF\xFE[\0", 4), 1, "UTF-16");
  expect_error(" \n", 1, "the job file is empty");
  expect_refused("name = “x”", "use plain quotes");
  expect_refused("seed\u00a0= 1", "non-breaking spaces");
  expect_refused("```", "Markdown fence");
  expect_refused("seed = 1\rname = 'x'\r", "LF or CRLF");
  expect_refused("name = x", "a text needs quotes");
  expect_refused(R"(output.dir = "C:\Users")", "single quotes");
  EXPECT_NE(error_of([&] { read_job_file(scratch_.path()); }).find("is a folder"), std::string::npos);
  EXPECT_TRUE(error_of([&] { read_job_file(path("none")); }).starts_with(path("none") + ": error: "));
}

TEST_F(JobTest, DeepNestingIsRefused) {
  const auto repeated = [](const std::string& part) {
    std::string text;
    for (int i = 0; i < 100'000; ++i) text += part;
    return text;
  };
  expect_refused(repeated("a.") + "a = 1", "more than 16 parts");
  expect_refused("[" + repeated("'a'.") + "a]", "more than 16 parts");
  expect_refused("a = {" + repeated("a.") + "a = 1}", "more than 16 parts");
  expect_refused("a = " + repeated("["), "not valid TOML");
  expect_refused("a = " + repeated("{a="), "not valid TOML");
  EXPECT_NE(error_of([&] { read(kLeast, {"a={" + repeated("a.") + "a=1}"}); }), "no error");
  const std::string dots(40, '.');
  EXPECT_EQ(read(kLeast + ("# " + dots + "\ndata.label = \"\\\"" + dots + "\"")).data.label.at(0),
            '"' + dots);
}

TEST_F(JobTest, TablesInheritWhatTheirOptimizerCanUse) {
  const std::string text =
      kLeast + std::string(
                   "optimizer = {kind = 'adam', rate = 0.75, betas = [0.5, 0.25], clip = 2, "
                   "weight_decay = 0.375, warmup = 9, schedule = 'linear', final_rate = 0.1875}");
  const optimizers::OptimizerSettings same = read(text, {"optimizer.tables.kind=Adam"}).table_optimizer;
  EXPECT_EQ(same.rate, 0.75);
  EXPECT_EQ(same.betas[1], 0.25);
  EXPECT_EQ(same.weight_decay, 0.375);
  EXPECT_EQ(same.final_rate, 0.1875);
  EXPECT_EQ(same.clip, 0) << "which leaves the tables under the one clip";

  const optimizers::OptimizerSettings other = read(text, {"optimizer.tables.kind=adagrad"}).table_optimizer;
  EXPECT_NE(other.rate, 0.75);
  EXPECT_NE(other.weight_decay, 0.375);
  EXPECT_EQ(other.warmup, 9);
  EXPECT_EQ(other.schedule, optimizers::Schedule::kLinear);
  EXPECT_DOUBLE_EQ(other.final_rate, other.rate / 4);
  EXPECT_EQ(read(text, {"optimizer.tables.final_rate=0"}).table_optimizer.final_rate, 0);
}

Schema schema_of(TaskKind task, std::size_t numbers, std::size_t categories) {
  Schema schema{.format = numbers + categories == 0 ? InputKind::kLibsvm : InputKind::kTable,
                .tasks = {{task}}};
  if (task != TaskKind::kRegression) schema.task().classes = {{"a", 30}, {"b", 10}};
  if (task == TaskKind::kMulticlass) schema.task().classes.push_back({"c", 0});
  for (std::size_t i = 0; i < numbers; ++i) schema.numbers.push_back({"n" + std::to_string(i)});
  for (std::size_t i = 0; i < categories; ++i) schema.categories.push_back("c" + std::to_string(i));
  return schema;
}

void expect_a_model(const Job& job, const Schema& schema) {
  if (job.model.kind == ModelKind::kDlrm && schema.format == InputKind::kLibsvm) {
    EXPECT_NE(error_of([&] { design_model(job, schema); }).find("libsvm data has none"), std::string::npos);
    return;
  }
  const std::string stored = design_model(job, schema).to_json();
  const ModelSpec spec = ModelSpec::from_json(stored, {});
  EXPECT_EQ(spec.to_json(), stored);
  const std::shared_ptr<const ModelGraph> graph = spec.graph(1);
  EXPECT_EQ(graph->outputs(), schema.task().kind == TaskKind::kMulticlass ? 3 : 1);
  const bool has_ids = !schema.categories.empty() || schema.format == InputKind::kLibsvm;
  EXPECT_TRUE(!has_ids || !graph->weights.tables.empty());
}

TEST_F(JobTest, EveryModelKindFitsEveryTaskAndMixOfColumns) {
  constexpr std::pair<std::size_t, std::size_t> kColumns[] = {{3, 0}, {0, 3}, {1, 0}, {0, 1},
                                                              {1, 1}, {3, 2}, {0, 0}};
  const Texts bare{"model.hidden=[]", "model.top=[]", "model.bottom=[]", "model.dim=1"};
  for (const std::string kind : {"linear", "fm", "deepfm", "dlrm", "mlp"}) {
    for (Texts flags : {Texts(), Texts{"model.dropout=0.5"}, bare}) {
      flags.push_back("model.kind=" + kind);
      const Job job = read(kLeast, flags);
      for (const TaskKind task : {TaskKind::kBinary, TaskKind::kMulticlass, TaskKind::kRegression}) {
        for (const auto& [numbers, categories] : kColumns) {
          SCOPED_TRACE(::testing::Message()
                       << kind << ", " << name_of(task) << ", " << numbers << " + " << categories);
          expect_a_model(job, schema_of(task, numbers, categories));
        }
      }
    }
  }
}

TEST_F(JobTest, ALayersMistakeNamesItsLine) {
  const Job job = read(
      "data.train = 'a.csv'\n[model]\nkind = 'graph'\n"
      "[[model.layer]]\nop = 'linear'\nwidth = 4\n[[model.layer]]\nop = 'linear'\nwidth = 2\n");
  const std::string message =
      error_of([&] { design_model(job, schema_of(TaskKind::kBinary, 2, 0)).graph(0); });
  EXPECT_TRUE(message.starts_with(scratch_.path("job.toml") + ":7: error: layer \"linear2\": ")) << message;
}

TEST_F(JobTest, NoGraphOnTextSeesItsLabels) {
  const Schema text{.format = InputKind::kText,
                    .tasks = {{.kind = TaskKind::kNextByte, .classes = std::vector<LabelClass>(kByteValues)}},
                    .context = 4};
  const auto design = [&](const std::string& layers) {
    return design_model(read("data.synthetic = 'bytes'\nmodel.kind = 'graph'\nmodel.layer = [{name = 'x', op "
                             "= 'tokens', dim = 6}, " +
                             layers + ", {op = 'linear', width = 256, each = true}]"),
                        text);
  };
  EXPECT_TRUE(std::get<bool>(design("{op = 'attention'}").layers[1].settings.at("causal")));
  // The positions may move on by one, but not back.
  design(
      "{name = 'a', op = 'slice', width = 6}, {name = 'b', op = 'slice', input = 'x', width = 18}, {op = "
      "'concat', input = ['a', 'b']}");
  // These all stay within a position.
  design(
      "{op = 'softmax'}, {op = 'reshape', shape = [4, 2, 3]}, {op = 'transpose', order = [0, 2, 1]}, "
      "{name = 'a', op = 'max', axis = 2}, {name = 'w', op = 'weight', shape = [3, 5]}, "
      "{name = 'b', op = 'matmul', input = ['a', 'w']}, {op = 'concat', input = ['b', 'x'], axis = 1}, "
      "{op = 'slice', axis = 1, width = 7}, {op = 'rsqrt'}");
  const char* const swapped =
      "{name = 'a', op = 'slice', from = 6, width = 18}, {name = 'b', op = 'slice', input = 'x', width = 6}, "
      "{op = 'concat', input = ['a', 'b']}";
  for (const char* layers :
       {swapped, "{name = 'a', op = 'softmax', axis = 0}",
        "{name = 'a', op = 'transpose', order = [1, 0]}, {op = 'reshape', shape = [4, 6]}",
        "{name = 'a', op = 'einsum', input = ['x', 'x'], formula = 'qd,kd->qk'}",
        "{name = 'i', op = 'range', count = 4}, {name = 'a', op = 'gather', input = ['x', 'i']}",
        "{name = 'a', op = 'attention', causal = false}",
        "{name = 'a', op = 'linear', width = 24}, {op = 'add', input = ['x', 'a']}",
        "{name = 'a', op = 'mean'}, {op = 'concat', input = ['a', 'a', 'a', 'a']}",
        "{name = 'a', op = 'linear', width = 4}, {op = 'vectors', dim = 6}"})
    EXPECT_NE(error_of([&] { design(layers); }).find("layer \"a\": it shows a position the bytes after it"),
              std::string::npos)
        << layers;
}

TEST_F(JobTest, AStoredModelWithoutItsClassesIsRefused) {
  for (const TaskKind task : {TaskKind::kBinary, TaskKind::kMulticlass}) {
    ModelSpec spec = design_model(read(kLeast), schema_of(task, 2, 2));
    spec.schema.task().classes.clear();
    EXPECT_TRUE(error_of([&] { ModelSpec::from_json(spec.to_json(), {"m"}); }).starts_with("m: error: "));
  }
}

TEST_F(JobTest, AModelAndItsDataMustMatch) {
  const std::string gpt = "data.train = 'a.csv'\nmodel.kind = 'gpt'\n";
  EXPECT_EQ(read(gpt).data.format, "text");
  EXPECT_NE(read(gpt).warnings.at(0).find("a.csv: it is read as plain text"), std::string::npos);
  EXPECT_EQ(read(gpt + "data.format = 'text'").warnings, Texts{});
  expect_error(gpt + "data.label = 'y'", 3, "data.label is set, but this model reads plain text");
  expect_error(gpt + "data.format = 'csv'", 3, "the gpt model reads only text");
  expect_error("model.kind = 'gpt'\ndata.synthetic = 'clicks'", 2, R"(use synthetic = "bytes")");
  expect_error("model.kind = 'mlp'\ndata.synthetic = 'sequences'", 2, "the mlp model cannot read sequences");
  expect_refused("data.format = 'text'", "the deepfm model cannot read text");
  const Job idle = read(kLeast, {"model.context=8"});
  EXPECT_EQ(idle.data.context, 0U);
  EXPECT_NE(idle.warnings.at(0).find("model.context has no effect"), std::string::npos);
}

TEST(BatchSchedule, EachEpochEndsWithItsShortBatch) {
  const BatchSchedule batches({.batch = 10, .epochs = 2, .lanes = 4}, 25);
  EXPECT_EQ(batches.total_steps(), 6);
  EXPECT_EQ(batches.lane_rows(), 3);
  std::uint64_t seen = 0;
  for (std::uint64_t step = 0; step < 6; seen += batches.batch_size(step++)) {
    EXPECT_EQ(batches.samples_before(step), seen);
    EXPECT_EQ(batches.epoch(step), seen / 25);
    EXPECT_EQ(batches.batch_size(step), step % 3 == 2 ? 5 : 10);
  }
}

}  // namespace
}  // namespace lockstep
