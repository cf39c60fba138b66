#include "data/schema/labels.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "base/hash.h"
#include "base/text.h"

namespace lockstep::data::schema {
namespace {

constexpr std::size_t kMostClasses = 10000;
constexpr std::size_t kMostNumberedClasses = 20;
constexpr std::size_t kMostListed = 6;
constexpr LabelKey kQuietNan = 0xFFF8000000000000U;

double value_of(LabelKey key) { return std::bit_cast<double>(key); }
bool is_text(LabelKey key) { return std::isnan(value_of(key)); }

struct Label {
  LabelKey key;
  std::string name;
  std::uint64_t count;
  QuotedCell first;
};

using LabelList = std::vector<Label>;

bool is_among(const Label& label, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, lower(label.name)) != words.end();
}
bool is_plain_positive(const Label& label) {
  return is_among(label, {"1", "true", "t", "yes", "y", "positive", "pos", "wahr", "vrai", "ja", "oui"});
}
bool is_plain_negative(const Label& label) {
  return is_among(label,
                  {"0", "-1", "false", "f", "no", "n", "negative", "neg", "falsch", "faux", "nein", "non"});
}

// Numbers first, ascending; then texts.
LabelList sorted_labels(const LabelSurvey& survey) {
  LabelList labels;
  for (const auto& [key, seen] : survey.values) {
    labels.push_back(
        {key, is_text(key) ? seen.first.text : fmt::format("{}", value_of(key)), seen.count, seen.first});
  }
  std::ranges::sort(labels, {}, [](const Label& label) {
    return std::tuple(is_text(label.key), is_text(label.key) ? 0 : value_of(label.key), lower(label.name));
  });
  return labels;
}

std::vector<std::string> names_of(const LabelList& labels) {
  std::vector<std::string> names;
  for (const Label& label : labels) names.push_back(label.name);
  return names;
}

std::string listed(std::vector<std::string> names, bool in_quotes = true) {
  const bool more = names.size() > kMostListed;
  if (more) names.resize(kMostListed);
  if (in_quotes) std::ranges::transform(names, names.begin(), quoted_text);
  return fmt::format("{}{}", fmt::join(names, ", "), more ? ", ..." : "");
}

// The negative and the positive, if they are plain and the job is binary or all else is rare.
std::optional<LabelList> plain_pair(LabelList labels, const LabelSpec& spec) {
  if (labels.size() < 2 || spec.task.value_or(TaskKind::kBinary) != TaskKind::kBinary) return std::nullopt;
  std::ranges::sort(labels, std::greater{},
                    [](const Label& label) { return std::pair(label.count, label.key); });
  const auto negative = std::ranges::find_if(labels, is_plain_negative);
  const auto positive = std::ranges::find_if(labels, is_plain_positive);
  if (negative == labels.end() || positive == labels.end()) return std::nullopt;
  const std::uint64_t paired = negative->count + positive->count;
  std::uint64_t rest = 0;
  for (const Label& label : labels) rest += label.count;
  rest -= paired;
  const bool rare = 100 * rest <= paired || (rest == 1 && paired > 2) || (spec.task && rest < paired);
  return rare ? std::optional(LabelList{*negative, *positive}) : std::nullopt;
}

// Some files have true and false, and others 1 and 0.
bool are_mixed_booleans(const LabelList& labels, const LabelSpec& spec) {
  return labels.size() > 2 && spec.edition > kFirstEdition &&
         spec.task.value_or(TaskKind::kBinary) == TaskKind::kBinary &&
         std::ranges::all_of(labels,
                             [](const Label& label) { return is_among(label, {"0", "1", "false", "true"}); });
}

bool must_be_numbers(const LabelSurvey& survey, const LabelSpec& spec) {
  return spec.task ? spec.task == TaskKind::kRegression : survey.numbers > survey.texts;
}

// A few whole numbers that lie close together.
bool are_class_numbers(const LabelList& labels) {
  const auto is_whole = [](const Label& label) {
    return value_of(label.key) == std::floor(value_of(label.key));
  };
  return labels.size() <= kMostNumberedClasses && std::ranges::all_of(labels, is_whole) &&
         value_of(labels.back().key) - value_of(labels.front().key) <
             2.0 * static_cast<double>(labels.size());
}

// Counts start at 0, and past their commonest value they thin out to almost nothing. Grades stop at 4.
bool are_counts(const LabelList& labels) {
  constexpr std::size_t kFewestValues = 6;
  constexpr std::uint64_t kThinning = 8;
  constexpr std::uint64_t kNoise = 3;
  if (labels.size() < kFewestValues || value_of(labels.front().key) != 0) return false;
  const auto commonest = std::ranges::max_element(labels, {}, &Label::count);
  const auto rises = [](const Label& one, const Label& next) { return next.count > one.count + kNoise; };
  const auto falls = [&](const Label& one, const Label& next) { return rises(next, one); };
  return std::adjacent_find(labels.begin(), commonest, falls) == commonest &&
         std::adjacent_find(commonest, labels.end(), rises) == labels.end() &&
         kThinning * labels.back().count <= commonest->count;
}

void set_binary(LearningTask& task, const LabelList& negatives, const LabelList& positives) {
  task.kind = TaskKind::kBinary;
  task.negative = names_of(negatives);
  task.positive = names_of(positives);
  task.classes = {{listed(task.negative, false)}, {listed(task.positive, false)}};
}

// A listed positive that training lacks is another file's spelling. If it only adds an ending, as in
// ">50K.", the negatives may have that ending too.
void add_spelling(LearningTask& task, const std::string& spelling, const LabelList& negatives,
                  const LabelList& positives) {
  task.positive.push_back(spelling);
  for (const Label& positive : positives) {
    if (!lower(spelling).starts_with(lower(positive.name))) continue;
    for (const Label& negative : negatives) {
      task.negative.push_back(negative.name + spelling.substr(positive.name.size()));
    }
  }
}

void use_given_positives(const LabelList& labels, const LabelSpec& spec, const Origin& source,
                         LearningTask& task) {
  const Origin where = spec.positive_origin;
  if (spec.task.value_or(TaskKind::kBinary) != TaskKind::kBinary) {
    throw bad_input(where,
                    fmt::format("{} is set, but {} is not \"binary\"", spec.positive_key, spec.task_key),
                    "remove one of them");
  }
  std::vector<LabelKey> keys;
  keys.reserve(spec.positive.size());
  for (const std::string& name : spec.positive) keys.push_back(label_key(name));
  LabelList negatives;
  LabelList positives;
  for (const Label& label : labels)
    (std::ranges::count(keys, label.key) > 0 ? positives : negatives).push_back(label);
  if (positives.empty()) {
    throw bad_input(where,
                    fmt::format("{} names {}, but no row of {} has that label", spec.positive_key,
                                listed(spec.positive), source.file),
                    suggest(spec.positive[0], names_of(labels)));
  }
  if (negatives.empty())
    throw bad_input(where, spec.positive_key + " names every label in " + source.file, "name fewer");
  set_binary(task, negatives, positives);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    if (std::ranges::count(positives, keys[index], &Label::key) > 0) continue;
    add_spelling(task, std::string(values::trim_cell(spec.positive[index])), negatives, positives);
  }
}

// A program's scores are for the classes by number, whichever of them the rows have.
void number_classes(std::uint64_t count, LearningTask& task) {
  task.kind = TaskKind::kMulticlass;
  while (task.classes.size() < count) task.classes.push_back({std::to_string(task.classes.size())});
}

bool is_index(double value, std::uint64_t bound) {
  return value >= 0 && value < static_cast<double>(bound) && value == std::floor(value);
}

std::optional<RowError> beyond_classes(const LabelList& labels, std::uint64_t count) {
  std::optional<QuotedCell> stray;
  for (const Label& label : labels) {
    if (!is_index(value_of(label.key), count)) keep_earlier(stray, {label.first});
  }
  if (!stray) return std::nullopt;
  return RowError{stray->place,
                  fmt::format("the label {} is not one of the program's classes, 0 to {}",
                              quoted_text(stray->text), count - 1),
                  "mend it, or set data.bad_rows = \"skip\""};
}

}  // namespace

LabelKey label_key(const values::Number& number, std::string_view text) {
  return number.is_finite() ? std::bit_cast<LabelKey>(number.value) : kQuietNan | hash64(lower(text));
}

LabelKey label_key(std::string_view name) {
  return label_key(values::read_number(values::trim_cell(name), {}), values::trim_cell(name));
}

LabelSpec::LabelSpec(const DataSpec& spec, std::size_t place)
    : task(spec.task),
      positive(spec.positive),
      edition(spec.edition),
      classes(spec.classes),
      positive_origin(spec.origin_of(positive_key)) {
  if (spec.label.size() > 1) {
    task_key = "model.tasks." + spec.label[place] + ".task";
    positive_key = "model.tasks." + spec.label[place] + ".positive";
    of_column = " in column " + quoted_text(spec.label[place]);
  }
  for (const TaskSpec& own : spec.tasks) {
    if (values::name_key(own.name) != values::name_key(spec.label.at(place))) continue;
    if (own.task) task = own.task;
    if (!own.positive.empty()) {
      positive = own.positive;
      positive_origin = spec.origin_of("model.tasks." + own.name + ".positive");
    }
    weight = own.weight.value_or(1);
  }
}

void LabelSurvey::add(LabelKey key, std::string_view text, Place place) {
  if (key == kMissingLabel) return;
  if (!is_text(key)) {
    ++numbers;
  } else if (texts++ == 0) {
    first_text = {place, std::string(text)};
  }
  if (values.size() > kMostClasses) return;
  Seen& seen = values[key];
  if (seen.count++ == 0) seen.first = {place, std::string(text)};
}

void LabelSurvey::merge(const LabelSurvey& later) {
  numbers += later.numbers;
  texts += later.texts;
  keep_earlier(first_text, later.first_text);
  if (values.size() > kMostClasses) return;
  for (const auto& [key, seen] : later.values) {
    values.try_emplace(key, Seen{0, seen.first}).first->second.count += seen.count;
  }
}

std::optional<RowError> stray_label(const LabelSurvey& survey, const LabelSpec& spec) {
  if (!spec.positive.empty()) return std::nullopt;
  const LabelList labels = survey.values.size() > kMostClasses ? LabelList{} : sorted_labels(survey);
  if (are_mixed_booleans(labels, spec)) return std::nullopt;
  if (spec.classes > 0 && survey.numbers > survey.texts) return beyond_classes(labels, spec.classes);
  std::optional<QuotedCell> stray;
  std::string expected = "a number";
  if (const auto pair = plain_pair(labels, spec)) {
    expected = fmt::format("{} or {}", quoted_text(pair->front().name), quoted_text(pair->back().name));
    for (const Label& label : labels) {
      if (std::ranges::count(*pair, label.key, &Label::key) == 0) keep_earlier(stray, {label.first});
    }
  } else if (must_be_numbers(survey, spec)) {
    stray = survey.first_text;
  }
  if (!stray) return std::nullopt;
  return RowError{stray->place,
                  fmt::format("the label {}{} is not {}", quoted_text(stray->text), spec.of_column, expected),
                  fmt::format("mend it, or set data.bad_rows = \"skip\"; if it is meant, set {} or {}",
                              spec.task_key, spec.positive_key)};
}

void infer_task(const LabelSurvey& survey, const LabelSpec& spec, const Origin& source, LearningTask& task) {
  task.kind = TaskKind::kRegression;
  task.classes.clear();
  task.weight = spec.weight;
  if (survey.values.empty())
    throw bad_input(source, fmt::format("every label{} is missing", spec.of_column),
                    "take it out of data.label");
  const bool numeric = spec.positive.empty() && must_be_numbers(survey, spec);
  if (numeric && (spec.task || survey.values.size() > kMostClasses)) return;
  if (survey.values.size() > kMostClasses) {
    throw bad_input(
        source,
        fmt::format("the label {} has over {} classes", quoted_text(task.label), with_commas(kMostClasses)),
        "check data.label and " + spec.task_key);
  }
  LabelList labels = sorted_labels(survey);
  if (!spec.positive.empty()) return use_given_positives(labels, spec, source, task);
  if (spec.classes > 0 && survey.numbers > survey.texts) return number_classes(spec.classes, task);
  if (are_mixed_booleans(labels, spec)) {
    const auto positives = std::ranges::stable_partition(labels, is_plain_negative);
    return set_binary(task, {labels.begin(), positives.begin()}, {positives.begin(), positives.end()});
  }
  if (const auto pair = plain_pair(labels, spec)) return set_binary(task, {pair->front()}, {pair->back()});
  if (numeric) std::erase_if(labels, [](const Label& label) { return is_text(label.key); });
  if (labels.size() == 1) {
    throw bad_input(source,
                    fmt::format("every label{} is {}, so there is nothing to learn", spec.of_column,
                                quoted_text(labels[0].name)),
                    "check data.label, or use more rows");
  }
  if (spec.task ? spec.task == TaskKind::kBinary : labels.size() == 2) {
    throw bad_input(
        source,
        fmt::format("it is not plain which of the labels {}{} is the positive one", listed(names_of(labels)),
                    spec.of_column),
        fmt::format("set {}, as in positive = {}", spec.positive_key, quoted_text(labels.back().name)));
  }
  if (numeric && (!are_class_numbers(labels) || (spec.edition > kFirstEdition && are_counts(labels)))) return;
  task.kind = TaskKind::kMulticlass;
  for (const Label& label : labels) task.classes.push_back({label.name});
}

bool has_numbered_classes(const LearningTask& task) {
  return std::ranges::none_of(task.classes,
                              [](const LabelClass& each) { return is_text(label_key(each.name)); });
}

std::string remedy_for_class(const LearningTask& task, const std::string& usual) {
  if (task.kind != TaskKind::kMulticlass || !has_numbered_classes(task)) return usual;
  return R"(if the labels are quantities, train with model.task = "regression"; if they are classes, )" +
         usual;
}

LabelCoder::LabelCoder(const LearningTask& task)
    : is_regression_(task.kind == TaskKind::kRegression), origin_(task.origin()) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name, std::size_t number) {
    classes_.emplace(label_key(name), static_cast<float>(number));
    names.push_back(name);
  };
  if (task.kind == TaskKind::kBinary) {
    for (const std::string& name : task.positive) add(name, 1);
    for (const std::string& name : task.negative) add(name, 0);
    // A boolean is the same label as its number.
    for (const auto& [word, digit] : {std::pair("true", "1"), {"false", "0"}}) {
      for (const auto& [known, other] : {std::pair(word, digit), {digit, word}}) {
        if (const auto number = code(label_key(known))) classes_.emplace(label_key(other), *number);
      }
    }
  } else {
    for (std::size_t number = 0; number < task.classes.size(); ++number)
      add(task.classes[number].name, number);
  }
  remedy_ = is_regression_ ? "mend it" : remedy_for_class(task, "use one of " + listed(names));
  if (task.kind == TaskKind::kBinary)
    remedy_ += "; list every spelling of the positive class in data.positive";
}

std::optional<float> LabelCoder::code(LabelKey key) const {
  if (key == kMissingLabel) return std::numeric_limits<float>::quiet_NaN();
  if (is_regression_)
    return is_text(key) ? std::nullopt : std::optional(static_cast<float>(value_of(key) - origin_));
  const auto found = classes_.find(key);
  return found == classes_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<LabelCoder> coders_of(const Schema& schema) { return {schema.tasks.begin(), schema.tasks.end()}; }

RowError LabelCoder::unknown(const QuotedCell& label) const {
  const char* problem = is_regression_ ? "is not a number" : "is not a class that training saw";
  return {label.place, fmt::format("the label {} {}", quoted_text(label.text), problem), remedy_};
}

}  // namespace lockstep::data::schema
