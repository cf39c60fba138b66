#include "data/loading/load.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/log.h"
#include "base/storage/cache_folder.h"
#include "base/text.h"
#include "data/cache/build.h"
#include "data/cache/build_text.h"
#include "data/cache/cache.h"
#include "data/cache/category_texts.h"
#include "data/cache/sample_file.h"
#include "data/files/encoding.h"
#include "data/files/part_files.h"
#include "data/rows/packing.h"
#include "data/schema/labels.h"
#include "data/statistics/earlier_schema.h"
#include "data/tokens/token_file.h"

namespace lockstep::data::loading {
namespace {

// All in a spec that shapes its samples, but for the content of its files.
std::string settings_of(const DataSpec& spec, const Schema* earlier) {
  const bool uses_seed =
      spec.is_synthetic() || spec.valid.slice || (spec.is_split() && spec.split != Split::kTail);
  return data::rows::packed(
      spec.train.size(), spec.test.size(), spec.holdout, spec.valid.fraction, spec.split, spec.split_column,
      spec.format, spec.dialect, spec.allows_unseen, spec.decimal, spec.label, spec.positive, spec.numbers,
      spec.categories, spec.ignore, spec.scale, spec.missing, spec.columns, spec.weight, spec.group,
      spec.bags, spec.bag_weights, spec.keep_text, spec.shared, spec.skip_bad_rows, spec.synthetic,
      spec.samples, spec.task, uses_seed ? spec.seed : 0, spec.context, spec.vector_width, spec.valid.slice,
      spec.sequences, spec.sides, spec.vectors, spec.time, spec.event_user, spec.event_item, spec.tasks,
      spec.in_windows, spec.edition, spec.program_columns, spec.classes, spec.tokenizer.has_value(),
      spec.end_token, spec.token_files, spec.vocabulary, earlier != nullptr ? earlier->to_json() : "");
}

// The cache knows files by their content, which lacks these.
std::string keys_of(const std::vector<std::string>& paths) {
  std::string keys;
  for (const std::string& path : paths) keys += data::rows::packed(data::files::folder_keys(path));
  return keys;
}

void check_tasks(const DataSpec& spec) {
  constexpr std::size_t kMostTasks = 256;
  std::set<std::string> labels;
  for (const std::string& label : spec.label) {
    if (!labels.insert(values::name_key(label)).second)
      throw bad_input(spec.origin_of("data.label"),
                      fmt::format("data.label names {} twice", quoted_text(label)));
  }
  if (labels.size() > kMostTasks)
    throw bad_input(spec.origin_of("data.label"),
                    fmt::format("data.label may name at most {} columns", kMostTasks));
  for (const TaskSpec& task : spec.tasks) {
    if (labels.contains(values::name_key(task.name))) continue;
    throw bad_input(spec.origin_of("model.tasks." + task.name),
                    fmt::format("model.tasks names {}, which data.label does not", quoted_text(task.name)),
                    suggest(task.name, spec.label));
  }
  for (std::size_t place = 0; place < std::max<std::size_t>(labels.size(), 1); ++place) {
    const schema::LabelSpec task(spec, place);
    if (task.task == TaskKind::kNextItem && !spec.is_event_log())
      throw bad_input(spec.origin_of(task.task_key), task.task_key + " = \"next_item\" needs data.events");
    if ((task.task == TaskKind::kNextByte || task.task == TaskKind::kNextToken) && !spec.is_text())
      throw bad_input(spec.origin_of(task.task_key), task.task_key + " needs text");
  }
}

void check_events(const DataSpec& spec) {
  if (!spec.event_user || !spec.event_item) {
    throw bad_input(spec.origin_of(spec.event_user ? "data.events.user" : "data.events.item"),
                    "data.events needs both a user and an item",
                    R"(write events = { user = "COLUMN", item = "COLUMN" })");
  }
  for (const auto& [key, is_set] :
       {std::pair("data.label", !spec.label.empty()),
        {"data.positive", !spec.positive.empty()},
        {"data.weight", spec.weight.has_value()},
        {"data.group", spec.group.has_value()},
        {"data.bags", !spec.bags.empty()},
        {"data.sequences", !spec.sequences.empty()},
        {"data.vectors", !spec.vectors.empty()},
        {"tables.shared", !spec.shared.empty()},
        {"model.task", spec.task.value_or(TaskKind::kNextItem) != TaskKind::kNextItem}}) {
    if (is_set)
      throw bad_input(spec.origin_of(key), fmt::format("{} does not apply to a log of events", key),
                      "remove it, or data.events");
  }
}

void check(const DataSpec& spec) {
  const auto expect = [&](bool holds, const std::string& key, const std::string& problem) {
    if (!holds) throw bad_input(spec.origin_of(key), key + " " + problem);
  };
  expect(spec.is_synthetic() || !spec.train.empty(), "data.train", "names no file");
  expect(!spec.is_synthetic() || (spec.train.empty() && spec.test.empty()), "data.synthetic",
         "takes the place of files");
  expect(spec.holdout >= 0 && spec.holdout < 1, "data.holdout", "must be at least 0 and less than 1");
  expect(spec.holdout == 0 || spec.test.empty(), "data.holdout", "takes the place of data.test");
  expect(spec.valid.fraction >= 0 && spec.holdout + spec.valid.fraction < 1, "data.valid",
         "and data.holdout must leave some rows to train on");
  expect(spec.valid.files.empty() || !spec.is_synthetic(), "data.valid",
         "must be a fraction on synthetic data");
  expect(!spec.valid.slice || !spec.has_context(), "data.valid", "cannot be true on text or sequences");
  expect(!spec.is_split() || spec.split != Split::kGroup || !(spec.is_synthetic() || spec.is_text()),
         "data.split", "cannot name a column in text or synthetic data");
  expect(!spec.tokenizer || !std::filesystem::is_directory(*spec.tokenizer), "data.tokenizer",
         "names a folder, and must name the tokenizer.json in it");
  const auto has_texts = [](const Dividers& rules) {
    return std::ranges::none_of(rules, [](const auto& rule) { return rule.second.empty(); });
  };
  expect(has_texts(spec.bags), "data.bags", "needs the text between a bag's items, such as \"|\"");
  expect(has_texts(spec.bag_weights), "data.bag_weights",
         "needs the text before an item's weight, such as \":\"");
  check_dialect(spec);
  expect(has_texts(spec.sequences), "data.sequences",
         "needs the text between a sequence's items, such as \"|\"");
  expect(spec.split != Split::kTime || spec.time, "data.split", "= \"time\" needs a column in data.time");
  expect(spec.split != Split::kLast || spec.is_event_log(), "data.split", "= \"last\" needs data.events");
  expect(spec.split != Split::kLast || !spec.is_split(), "data.split",
         "= \"last\" takes the place of data.holdout, and of a fraction in data.valid");
  check_tasks(spec);
  if (spec.is_event_log()) check_events(spec);
}

DataSpec with_defaults(DataSpec spec) {
  constexpr std::uint64_t kContext = 64;
  constexpr std::uint64_t kVectorWidth = 256;
  const bool has_vectors = spec.synthetic == Synthetic::kSequences;
  if (spec.is_synthetic() && spec.samples == 0) spec.samples = default_samples(spec.synthetic);
  if ((spec.has_context() || spec.has_sequences()) && spec.context == 0) spec.context = kContext;
  if (has_vectors && spec.vector_width == 0) spec.vector_width = kVectorWidth;
  return spec;
}

// Samples alone would not show a change of unit, which scaling hides, or a class under a new name.
Hash128 digest_of(const data::cache::CacheManifest& manifest) {
  std::string text = manifest.train.hex();
  for (const NumberColumn& number : manifest.schema.numbers)
    text += data::rows::packed(number.shift, number.factor);
  for (const auto& [id, rule] : manifest.schema.scaled_indices)
    text += data::rows::packed(rule.shift, rule.factor);
  for (const LearningTask& task : manifest.schema.tasks) {
    if (task.is_centred) text += data::rows::packed(task.mean);
    for (const LabelClass& label : task.classes) text += data::rows::packed(lower(label.name));
  }
  return hash128(text.data(), text.size());
}

void write_columns(const data::cache::CacheManifest& manifest, DataSpec& spec) {
  const Schema& schema = manifest.schema;
  spec.label.resize(schema.tasks.size());
  std::ranges::transform(schema.tasks, spec.label.begin(), &LearningTask::label);
  spec.categories = schema.categories;
  spec.numbers.clear();
  spec.scale.clear();
  spec.ignore.clear();
  spec.bags.clear();
  spec.bag_weights.clear();
  for (const BagColumn& bag : schema.bags) {
    if (bag.items == ItemKind::kNumbers) spec.numbers.push_back(bag.name);
    if (bag.sequence.empty()) spec.bags.emplace_back(bag.name, bag.divider);
    if (!bag.weight_divider.empty()) spec.bag_weights.emplace_back(bag.name, bag.weight_divider);
  }
  for (const NumberColumn& number : schema.numbers) {
    spec.numbers.push_back(number.name);
    spec.scale.emplace_back(number.name, number.scaling);
  }
  spec.vectors.clear();
  for (const VectorColumn& vector : schema.vectors) {
    spec.vectors.push_back(vector.name);
    if (vector.factor == 1) spec.scale.emplace_back(vector.name, Scaling::kNone);
  }
  for (const ColumnReport& column : manifest.columns) {
    if (column.role == "ignored") spec.ignore.push_back(column.name);
  }
}

// The separator and the decimal mark are left as they were, because each file may have its own.
void write_inferred(const data::cache::CacheManifest& manifest, DataSpec& spec) {
  const Schema& schema = manifest.schema;
  const DataSpec as_given = spec;
  // Naming the positives, or a multiclass task, would turn the skipped labels into classes.
  const bool keep_open = manifest.skipped_stray_labels;
  const bool has_one_task = schema.tasks.size() == 1;
  if (has_one_task && (!keep_open || schema.task().kind != TaskKind::kMulticlass))
    spec.task = schema.task().kind;
  if (!has_one_task && !keep_open) {
    spec.tasks.clear();
    for (const LearningTask& task : schema.tasks) {
      const std::vector<std::string> given = schema::LabelSpec(as_given, spec.tasks.size()).positive;
      spec.tasks.push_back({task.label, task.kind, task.weight, given.empty() ? task.positive : given});
    }
  }
  if (!manifest.valid) spec.valid.slice.reset();
  if (schema.is_of_tokens()) spec.vocabulary = schema.task().vocabulary;
  if (spec.is_synthetic()) return;
  if (has_one_task && !keep_open && spec.positive.empty()) spec.positive = schema.task().positive;
  spec.format = manifest.format;
  if (schema.format == InputKind::kLibsvm) spec.scale = {{"*", schema.entry_scaling}};
  if (schema.format != InputKind::kTable || schema.events) return;
  write_columns(manifest, spec);
}

Dataset load(const DataSpec& spec, const Schema* earlier, const ReadProgress& progress) {
  check(spec);
  Dataset dataset{.spec = with_defaults(spec)};
  if (spec.edition > kFirstEdition) dataset.warnings = data::files::keep_files_apart(dataset.spec);
  data::cache::infer_text_format(dataset.spec, earlier);
  std::vector<std::string> paths = dataset.spec.train;
  for (const auto* more : {&dataset.spec.test, &dataset.spec.valid.files})
    paths.insert(paths.end(), more->begin(), more->end());
  if (spec.tokenizer && spec.is_text()) paths.push_back(*spec.tokenizer);
  const std::string folder = storage::cache_folder();
  const data::cache::CacheManifest manifest = data::cache::cached(
      folder, settings_of(dataset.spec, earlier) + keys_of(paths), paths,
      [&] { return data::cache::build_dataset(dataset.spec, earlier, folder, progress); });

  write_inferred(manifest, dataset.spec);
  dataset.schema = manifest.schema;
  dataset.train = data::cache::open_in_use(folder, manifest.train);
  if (manifest.test) dataset.test = data::cache::open_in_use(folder, *manifest.test);
  if (manifest.valid) dataset.valid = data::cache::open_in_use(folder, *manifest.valid);
  if (manifest.texts) {
    dataset.category_texts = data::cache::texts_path(folder, *manifest.texts);
    dataset.texts_in_use =
        std::make_shared<storage::Descriptor>(storage::use_cache_entry(dataset.category_texts));
  }
  dataset.train_digest = digest_of(manifest);
  dataset.valid_digest = manifest.valid.value_or(Hash128{});
  dataset.distinct_ids = manifest.distinct_ids;
  dataset.columns = manifest.columns;
  for (const data::FileWarning& note : manifest.notes) {
    dataset.warnings.push_back(note.place.origin(paths).text() + ": " + note.text);
  }
  return dataset;
}

data::cache::CacheManifest cached_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                            Labels labels, const std::string& folder,
                                            const ReadProgress& progress) {
  const std::vector<std::string> files = data::files::distinct_files(data::files::files_to_read(paths));
  const std::string_view format =
      schema.is_of_tokens() ? data::tokens::format_of(files.at(0), schema.dialect) : "";
  data::cache::CacheManifest manifest = data::cache::cached(
      folder, data::rows::packed(schema.to_json(), labels, keys_of(files), format), files,
      [&] { return data::cache::build_for_model(schema, files, labels, folder, progress); });
  for (const data::FileWarning& note : manifest.notes)
    log_line("warning: " + note.place.origin(files).text() + ": " + note.text);
  return manifest;
}

}  // namespace

void check_dialect(const DataSpec& spec) {
  const Dialect& dialect = spec.dialect;
  const auto refuse = [&](const std::string& key, const char* problem, const char* remedy = "") {
    throw bad_input(spec.origin_of(key), key + " " + problem, remedy);
  };
  if (dialect.encoding && !data::files::is_encoding(*dialect.encoding))
    refuse("data.encoding", "names no encoding that iconv knows",
           R"(use a name such as "Windows-1252", "ISO-8859-1" or "Shift_JIS")");
  const std::string separator = dialect.separator.value_or("\t;,|");
  if (separator.empty() || separator.find_first_of(std::string("\r\n\0", 3)) != std::string::npos)
    refuse("data.separator", "must be some text with no line end");
  const std::string quote = dialect.quote.value_or("\"");
  const std::string escape = dialect.escape.value_or("");
  for (const auto& [key, mark] : {std::pair("data.quote", quote), {"data.escape", escape}}) {
    if (mark.size() > 1 || (!mark.empty() && std::ispunct(static_cast<unsigned char>(mark[0])) == 0))
      refuse(key, R"(must be one ASCII punctuation mark, or "" for none)");
    if (!mark.empty() && separator.find(mark) != std::string::npos)
      refuse(dialect.separator ? "data.separator" : key,
             "cannot be both a separator and a quote or an escape");
  }
}

Dataset load_dataset(const DataSpec& spec, const ReadProgress& progress) {
  return load(spec, nullptr, progress);
}

Dataset load_dataset_like(const Schema& earlier, const DataSpec& spec, const ReadProgress& progress) {
  return load(data::statistics::with_settings_of(earlier, spec), &earlier, progress);
}

std::shared_ptr<const Samples> load_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                              Labels labels, const ReadProgress& progress) {
  const std::string folder = storage::cache_folder();
  return data::cache::open_in_use(folder, cached_for_model(schema, paths, labels, folder, progress).train);
}

std::shared_ptr<const Samples> load_more(const Schema& schema, const DataSpec& spec,
                                         const std::string& path) {
  if (spec.admit) spec.admit(path);
  const std::string folder = storage::cache_folder();
  const std::vector<std::string> paths{path};
  const data::cache::CacheManifest manifest = data::cache::cached(
      folder, data::rows::packed(schema.to_json(), keys_of(paths), spec.skip_bad_rows, spec.decimal), paths,
      [&] { return data::cache::build_more(schema, spec, path, folder); });
  for (const data::FileWarning& note : manifest.notes)
    log_line("warning: " + note.place.origin(paths).text() + ": " + note.text);
  return data::cache::open_in_use(folder, manifest.train);
}

UserHistories load_histories(const Schema& schema, const std::vector<std::string>& paths,
                             const ReadProgress& progress) {
  const std::string folder = storage::cache_folder();
  const data::cache::CacheManifest manifest =
      cached_for_model(schema, paths, Labels::kIgnored, folder, progress);
  return {data::cache::open_in_use(folder, manifest.train),
          [texts = data::cache::CategoryTexts(
               data::cache::texts_path(folder, manifest.texts.value_or(Hash128{})))](std::uint64_t user) {
            return std::string(texts.find(user).value_or(values::CategoryText()).text);
          }};
}

}  // namespace lockstep::data::loading
