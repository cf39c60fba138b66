#include <fmt/format.h>

#include "job/keys/keys.h"
#include "job/layer_json.h"

namespace lockstep {
namespace {

// The visitor that collects every setting with an effect, by full key. Null stands for "not set".
class KeyWriter {
 public:
  Json settings = Json::object();

  void only_if(bool applies, const std::string& /*reason*/ = {}) { applies_ = applies; }

  template <class Field, class... How>
  void operator()(const std::string& key, const Field& field, const How&... how) {
    if (Json value = written(field, how...); applies_ && !value.is_null()) settings[key] = std::move(value);
  }

 private:
  template <class Field, class... How>
  static Json written(const Field& field, const How&... /*how*/) {
    return field;
  }
  template <class Choice>
    requires std::is_enum_v<Choice> || std::is_same_v<Choice, bool>
  static Json written(const Choice& choice, const keys::Choices& words) {
    const std::string_view word = words[static_cast<std::size_t>(choice)];
    return std::is_same_v<Choice, Synthetic> && word == "none" ? Json() : Json(word);
  }
  template <class Inner, class... How>
  static Json written(const std::optional<Inner>& field, const How&... how) {
    if (!field) return {};
    const Json value = written(*field, how...);
    return value.is_null() ? Json::array() : value;
  }
  template <class... How>
  static Json written(const std::vector<std::string>& texts, const How&... /*how*/) {
    return texts.empty() ? Json() : Json(texts);
  }
  static Json written(const std::vector<std::vector<std::string>>& lists) {
    return lists.empty() ? Json() : Json(lists);
  }
  static Json written(const std::uint64_t& count, const keys::Count& range) {
    return count < range.least ? Json() : Json(count);
  }
  static Json written(const char& letter, const std::string_view& /*allowed*/) {
    return std::string(1, letter);
  }
  static Json written(const Staleness& staleness) {
    return staleness.async ? Json("async") : Json(staleness.steps);
  }
  static Json written(const Period& period) {
    return period.steps > 0 ? Json(period.steps) : written(period.time);
  }
  static Json written(const std::vector<Layer>& layers) { return layers_as_json(layers); }

  static Json written(const std::chrono::milliseconds& time) {
    constexpr std::pair<std::int64_t, const char*> kUnits[] = {{3'600'000, "h"}, {60'000, "m"}, {1000, "s"}};
    for (const auto& [length, unit] : kUnits) {
      if (time.count() % length == 0) return fmt::format("{}{}", time.count() / length, unit);
    }
    return fmt::format("{}ms", time.count());
  }

  // Json's own insertion searches the keys, which is quadratic in the columns.
  template <class Rule>
  static Json written(const std::vector<std::pair<std::string, Rule>>& by_column) {
    Json::object_t table;
    table.reserve(by_column.size());
    for (const auto& [pattern, rule] : by_column)
      table.emplace_back(pattern, written(rule, keys::Choices(keys::kScalings)));
    return table.empty() ? Json() : Json(std::move(table));
  }

  static Json written(const std::vector<std::string>& texts, const keys::OneOrMany& /*how*/) {
    return texts.size() == 1 ? Json(texts[0]) : written(texts);
  }

  static Json written(const DataSpec& data, const keys::EventColumns& /*how*/) {
    if (!data.is_event_log()) return {};
    return {{"user", data.event_user.value_or("")}, {"item", data.event_item.value_or("")}};
  }

  static Json written(const Negatives& negatives) {
    if (negatives.kind == Negatives::Kind::kSampled) return negatives.sampled;
    return written(negatives.kind, keys::Choices(keys::kNegatives));
  }

  static Json written(std::vector<TaskSpec> tasks) {
    std::ranges::sort(tasks, {}, &TaskSpec::name);  // As they are read.
    Json table;
    for (const TaskSpec& task : tasks) {
      KeyWriter writer;
      writer("task", task.task, keys::Choices(keys::kTasks));
      writer("weight", task.weight);
      writer("positive", task.positive);
      table[task.name] = std::move(writer.settings);
    }
    return table;
  }

  static Json written(const std::vector<OptimizerGroup>& groups) {
    Json list;
    for (const OptimizerGroup& group : groups) {
      KeyWriter writer;
      keys::visit_group(writer, "", group);
      Json& table = list.emplace_back(Json{{"match", group.match}});
      if (group.frozen) table["frozen"] = true;
      for (const std::string& key : group.keys) table[key] = writer.settings.at(key);
    }
    return list;
  }

  static Json written(const Validation& valid) {
    if (valid.slice) return true;
    return valid.fraction > 0 ? Json(valid.fraction) : written(valid.files);
  }
  static Json written(const DataSpec& data, const keys::SplitWord& /*how*/) {
    if (data.split == Split::kGroup) return std::string(keys::kGroupPrefix) + data.split_column;
    return written(data.split, keys::Choices(keys::kSplits));
  }

  bool applies_ = true;
};

Json settings_of(const Job& job) {
  KeyWriter writer;
  keys::visit_job(writer, job, [] {});
  if (!job.watches_for_plateaus()) writer.settings.erase("optimizer.plateau_patience");
  if (!job.model.batch_norm) writer.settings.erase("model.batch_norm");
  if (job.data.holdout == 0 && job.data.split != Split::kTime) writer.settings.erase("data.holdout");
  if (!job.data.follow) writer.settings.erase("data.follow");
  if (!job.data.keep_text) writer.settings.erase("data.keep_text");
  return std::move(writer.settings);
}

// JSON's numbers and strings are TOML's too, but for the one control character that JSON leaves bare.
std::string as_toml(const Json& value) {
  std::string text;
  if (!value.is_structured()) {
    try {
      for (const char letter : value.dump()) text += letter == '\x7f' ? "\\u007f" : std::string(1, letter);
    } catch (const Json::type_error&) {
      throw bad_input({},
                      fmt::format("{:?} is not UTF-8, which a job file requires", value.get<std::string>()),
                      "rename it");
    }
    return text;
  }
  for (const auto& [key, item] : value.items()) {
    text += (text.empty() ? "" : ", ") + (value.is_object() ? as_toml(key) + " = " : "") + as_toml(item);
  }
  return value.is_object() ? "{ " + text + " }" : "[" + text + "]";
}

}  // namespace

std::string job_as_toml(const Job& job) {
  std::string text;
  std::string table;
  const Json settings = settings_of(job);
  for (const auto& [key, value] : settings.items()) {
    const std::size_t dot = key.rfind('.');
    if (dot != std::string::npos && key.substr(0, dot) != table) {
      table = key.substr(0, dot);
      text += fmt::format("\n[{}]\n", table);
    }
    if (key != "model.layer") {
      text += fmt::format("{} = {}\n", key.substr(dot + 1), as_toml(value));
      continue;
    }
    for (const Json& layer : value) {
      text += "\n[[model.layer]]\n";
      for (const auto& [name, setting] : layer.items())
        text += fmt::format("{} = {}\n", name, as_toml(setting));
    }
  }
  return text;
}

Json job_as_json(const Job& job) {
  Json nested;
  const Json settings = settings_of(job);
  for (const auto& [key, value] : settings.items()) {
    std::string pointer = "/" + key;
    std::ranges::replace(pointer, '.', '/');
    nested[Json::json_pointer(pointer)] = value;
  }
  return nested;
}

std::map<std::string, std::string> job_as_values(const Job& job) {
  std::map<std::string, std::string> values;
  const Json settings = settings_of(job);
  for (const auto& [key, value] : settings.items()) values[key] = as_toml(value);
  return values;
}

std::string name_of(ModelKind kind) { return std::string(keys::kModelKinds[static_cast<std::size_t>(kind)]); }
std::string name_of(TaskKind task) { return std::string(keys::kTasks[static_cast<std::size_t>(task)]); }
std::string name_of(Precision precision) {
  return std::string(keys::kPrecisions[static_cast<std::size_t>(precision)]);
}

}  // namespace lockstep
