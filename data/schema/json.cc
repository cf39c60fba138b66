#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/schema.h"

namespace lockstep {
namespace {

using SortedJson = nlohmann::json;

constexpr int kSchemaVersion = 3;
constexpr std::array<std::string_view, 3> kFormats{"csv", "libsvm", "text"};
constexpr std::array<std::string_view, 6> kTasks{"binary",    "multiclass", "regression",
                                                 "next_byte", "next_item",  "next_token"};
constexpr std::array<std::string_view, 2> kTokenTypes{"u16", "u32"};
constexpr std::array<std::string_view, 3> kItemKinds{"ids", "numbers", "times"};
constexpr std::array<std::string_view, 3> kScalings{"none", "standard", "log"};

void expect(bool holds, const std::string& problem) {
  if (!holds) throw std::invalid_argument(problem);
}

template <class Enum>
std::string name_of(Enum value, std::span<const std::string_view> names) {
  return std::string(names[static_cast<std::size_t>(value)]);
}

template <class Enum>
Enum named(const SortedJson& json, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, json.get<std::string>());
  expect(found != names.end(), json.dump() + " is unknown");
  return static_cast<Enum>(found - names.begin());
}

std::optional<char> mark_at(const SortedJson& json, const char* key) {
  if (!json.contains(key)) return std::nullopt;
  const auto text = json.at(key).get<std::string>();
  expect(text.size() == 1, std::string(key) + " is not one character");
  return text[0];
}

std::optional<std::string> text_at(const SortedJson& json, const char* key) {
  return json.contains(key) ? std::optional(json.at(key).get<std::string>()) : std::nullopt;
}

void check_positions(const Schema& schema) {
  constexpr std::size_t kMost = std::size_t{1} << 16U;
  const bool is_text = schema.format == InputKind::kText;
  expect(is_text == (schema.task().kind == TaskKind::kNextByte || schema.is_of_tokens()),
         "its task does not fit its format");
  expect(schema.context <= kMost && schema.vector_width <= kMost, "its context or its vectors are too long");
  expect((schema.context > 0) == (is_text || schema.vector_width > 0), "its context does not fit its format");
  expect(schema.context == 0 || schema.numbers.size() + schema.categories.size() + schema.bags.size() == 0,
         "a sequence has no columns");
  expect(!is_text || schema.vector_width == 0, "a text has no vectors");
  expect(schema.task().kind != TaskKind::kNextByte || schema.task().classes.size() == kByteValues,
         "a byte has 256 values");
  expect(schema.task().vocabulary <= kMaxVocabulary, "its vocabulary is too large");
}

void check_sequences(const Schema& schema) {
  constexpr std::size_t kMost = std::size_t{1} << 16U;
  std::size_t count = 0;
  for (const BagColumn& bag : schema.bags) {
    if (bag.sequence.empty()) continue;
    const auto root = std::ranges::find(schema.bags, bag.sequence, &BagColumn::name);
    expect(root != schema.bags.end() && root->sequence == root->name, "a column lines up with no sequence");
    ++count;
  }
  expect(count <= kMaxSequences && schema.longest <= kMost && (count > 0) == (schema.longest > 0),
         "its sequences are too many or too long");
  expect(schema.events.has_value() == (schema.task().kind == TaskKind::kNextItem),
         "its task does not fit its events");
  expect(!schema.events || (schema.categories.size() == 1 && count == schema.bags.size() && count > 0),
         "its events lack a user or an item");
  for (const VectorColumn& vector : schema.vectors)
    expect(vector.width > 0 && vector.width <= kMaxVectorWidth, "a vector is empty or too long");
}

std::string dump(const SortedJson& json) {
  return json.dump(-1, ' ', false, SortedJson::error_handler_t::replace);
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VectorColumn, name, width, factor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TimeColumn, name, earliest, latest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EventLog, items, in_windows)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LabelClass, name, count)

namespace {

SortedJson json_of(const LearningTask& task) {
  SortedJson json{{"task", name_of(task.kind, kTasks)},
                  {"label", task.label},
                  {"classes", task.classes},
                  {"label_mean", task.mean},
                  {"label_deviation", task.deviation},
                  {"positive", task.positive},
                  {"negative", task.negative}};
  if (task.is_centred) json["centres_labels"] = true;
  if (task.vocabulary > 0) json["vocab"] = task.vocabulary;
  if (task.weight != 1) json["task_weight"] = task.weight;
  return json;
}

LearningTask task_from(const SortedJson& json) {
  LearningTask task{named<TaskKind>(json.at("task"), kTasks),
                    json.at("label"),
                    json.at("classes"),
                    json.at("label_mean"),
                    json.at("label_deviation"),
                    json.at("positive"),
                    json.at("negative"),
                    json.value("centres_labels", false),
                    json.value("task_weight", 1.0),
                    json.value("vocab", std::size_t{0})};
  expect(task.deviation > 0, "label_deviation is not above 0");
  return task;
}

SortedJson json_of(const BagColumn& bag) {
  SortedJson json{{"name", bag.name}, {"divider", bag.divider}, {"weight_divider", bag.weight_divider}};
  if (!bag.sequence.empty())
    json.update({{"sequence", bag.sequence}, {"items", name_of(bag.items, kItemKinds)}});
  return json;
}

BagColumn bag_from(const SortedJson& json) {
  BagColumn bag{json.at("name"), json.at("divider"), json.at("weight_divider"), json.value("sequence", ""),
                named<ItemKind>(json.value("items", "ids"), kItemKinds)};
  expect(!bag.divider.empty(), "a bag has no divider");
  return bag;
}

void add_tokens(const Schema& schema, SortedJson& json) {
  const TokenFiles& files = schema.token_files;
  if (schema.tokenizer) json["tokenizer"] = *schema.tokenizer;
  if (!schema.end_tokens.empty()) json["end_tokens"] = schema.end_tokens;
  if (files.type) json["token_type"] = name_of(*files.type, kTokenTypes);
  if (files.text) json["text_key"] = *files.text;
  if (files.prompt) json["prompt_key"] = *files.prompt;
  if (files.answer) json["answer_key"] = *files.answer;
}

void read_tokens(const SortedJson& json, Schema& schema) {
  if (json.contains("tokenizer"))
    schema.tokenizer = std::make_shared<std::string>(json.at("tokenizer").get<std::string>());
  schema.end_tokens = json.value("end_tokens", schema.end_tokens);
  schema.token_files = {
      {}, text_at(json, "text_key"), text_at(json, "prompt_key"), text_at(json, "answer_key")};
  if (json.contains("token_type"))
    schema.token_files.type = named<TokenType>(json.at("token_type"), kTokenTypes);
}

}  // namespace

std::string Schema::to_json() const {
  SortedJson json{{"version", kSchemaVersion},
                  {"format", name_of(format, kFormats)},
                  {"numbers", SortedJson::array()},
                  {"categories", categories},
                  {"columns", columns}};
  if (tasks.size() == 1) json.update(json_of(task()));
  for (std::size_t i = 0; tasks.size() > 1 && i < tasks.size(); ++i)
    json["tasks"].push_back(json_of(tasks[i]));
  for (const NumberColumn& number : numbers) {
    json["numbers"].push_back({{"name", number.name},
                               {"scaling", name_of(number.scaling, kScalings)},
                               {"shift", number.shift},
                               {"factor", number.factor},
                               {"flags_missing", number.flags_missing}});
  }
  if (context > 0) json["context"] = context;
  if (vector_width > 0) json["vector_width"] = vector_width;
  if (missing) json["missing"] = *missing;
  if (dialect.separator) json["separator"] = *dialect.separator;
  if (decimal) json["decimal"] = std::string(1, *decimal);
  for (const BagColumn& bag : bags) json["bags"].push_back(json_of(bag));
  if (longest > 0) json["longest"] = longest;
  if (!vectors.empty()) json["vectors"] = vectors;
  if (time) json["time"] = *time;
  if (events) json["events"] = *events;
  if (!indices.empty()) json["indices"] = indices;
  if (!shared.empty()) json["shared"] = shared;
  if (!weight.empty()) json["weight"] = weight;
  if (!group.empty()) json["group"] = group;
  if (has_fields) json["has_fields"] = true;
  if (rule != RuleVersion::kFirst) json["rule"] = rule;
  if (dialect.encoding) json["encoding"] = *dialect.encoding;
  if (dialect.quote) json["quote"] = *dialect.quote;
  if (dialect.escape) json["escape"] = *dialect.escape;
  if (allows_unseen) json["allows_unseen"] = true;
  if (entry_scaling != Scaling::kNone) json["entry_scaling"] = name_of(entry_scaling, kScalings);
  for (const auto& [id, scaled] : scaled_indices) {
    json["scaled_indices"].push_back({{"id", id},
                                      {"scaling", name_of(scaled.scaling, kScalings)},
                                      {"shift", scaled.shift},
                                      {"factor", scaled.factor}});
  }
  add_tokens(*this, json);
  return dump(json);
}

Schema Schema::from_json(std::string_view text, const Origin& where) {
  try {
    const SortedJson json = SortedJson::parse(text);
    expect(json.at("version") >= 1 && json.at("version") <= kSchemaVersion,
           "it is from another version of Lockstep");
    Schema schema{.format = named<InputKind>(json.at("format"), kFormats), .tasks = {}};
    for (const SortedJson& task : json.value("tasks", SortedJson::array({json})))
      schema.tasks.push_back(task_from(task));
    expect(!schema.tasks.empty(), "it has no task");
    json.at("categories").get_to(schema.categories);
    json.at("columns").get_to(schema.columns);
    for (const SortedJson& number : json.at("numbers")) {
      schema.numbers.push_back({number.at("name").get<std::string>(),
                                named<Scaling>(number.at("scaling"), kScalings),
                                number.at("shift").get<float>(), number.at("factor").get<float>(),
                                number.at("flags_missing").get<bool>()});
    }
    if (json.contains("missing")) schema.missing = json.at("missing").get<std::vector<std::string>>();
    schema.dialect = {text_at(json, "encoding"), text_at(json, "separator"), text_at(json, "quote"),
                      text_at(json, "escape")};
    expect(schema.dialect.separator != "", "its separator is empty");
    const int rule = json.value("rule", 1);
    expect(rule >= 1 && rule <= static_cast<int>(RuleVersion::kLatest),
           "it is from another version of Lockstep");
    schema.rule = static_cast<RuleVersion>(rule);
    schema.allows_unseen = json.value("allows_unseen", false);
    schema.decimal = mark_at(json, "decimal");
    schema.context = json.value("context", std::size_t{0});
    schema.vector_width = json.value("vector_width", std::size_t{0});
    for (const SortedJson& bag : json.value("bags", SortedJson::array()))
      schema.bags.push_back(bag_from(bag));
    schema.longest = json.value("longest", std::size_t{0});
    schema.vectors = json.value("vectors", schema.vectors);
    if (json.contains("time")) schema.time = json.at("time").get<TimeColumn>();
    if (json.contains("events")) schema.events = json.at("events").get<EventLog>();
    schema.indices = json.value("indices", schema.indices);
    schema.shared = json.value("shared", schema.shared);
    schema.weight = json.value("weight", "");
    schema.group = json.value("group", "");
    schema.has_fields = json.value("has_fields", false);
    schema.entry_scaling = named<Scaling>(json.value("entry_scaling", "none"), kScalings);
    for (const SortedJson& index : json.value("scaled_indices", SortedJson::array())) {
      schema.scaled_indices.push_back({index.at("id").get<std::uint64_t>(),
                                       {.scaling = named<Scaling>(index.at("scaling"), kScalings),
                                        .shift = index.at("shift").get<float>(),
                                        .factor = index.at("factor").get<float>()}});
    }
    read_tokens(json, schema);
    check_sequences(schema);
    check_positions(schema);
    expect(schema.format == InputKind::kTable ||
               schema.numbers.size() + schema.categories.size() + schema.bags.size() == 0,
           "libsvm has no columns");
    return schema;
  } catch (const std::exception& error) {
    throw bad_input(where,
                    std::string("the model's description of its data cannot be read: ") + error.what());
  }
}

}  // namespace lockstep
