#include "data/cache/build.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "data/cache/build_events.h"
#include "data/cache/build_sequences.h"
#include "data/cache/build_text.h"
#include "data/cache/category_texts.h"
#include "data/cache/sample_file.h"
#include "data/cache/synthetic.h"
#include "data/cache/training_files.h"
#include "data/checks/id_sample.h"
#include "data/checks/lookalikes.h"
#include "data/rows/codes.h"
#include "data/rows/input.h"
#include "data/rows/scan.h"
#include "data/statistics/earlier_schema.h"
#include "data/statistics/statistics.h"

namespace lockstep::data::cache {
namespace {

// Reads files whose schema is settled. Notes count them from `first_file`.
Hash128 read_with_schema(const Schema& schema, const rows::InputFiles& input, std::uint64_t first_file,
                         const std::string& folder, const ReadProgress& progress,
                         std::vector<FileWarning>& notes) {
  rows::Spill rows(folder);
  const rows::Survey survey = rows::scan(input.plan, input.files, rows, folder, progress);
  expect_rows(rows, survey, input.paths);
  note_passed_lines(input.files, survey, first_file, notes);
  for (const auto& [name, role] : {std::pair(&schema.weight, schema::ColumnRole::kWeight),
                                   {&schema.group, schema::ColumnRole::kGroup}}) {
    const auto has = [&](schema::ColumnRole which) {
      return std::ranges::count(input.plan.columns, which, &schema::Column::role) > 0;
    };
    if (name->empty() || has(role) || !has(schema::ColumnRole::kLabel)) continue;
    notes.push_back({{first_file},
                     fmt::format("there is no column {}, so {}", quoted_text(*name),
                                 role == schema::ColumnRole::kWeight ? "every row has the weight 1"
                                                                     : "rows have no groups")});
  }
  return write_samples(rows, rows::Partition(rows.rows()), schema, input.plan.columns,
                       folder)[rows::Part::kTrain]
      .value_or(Hash128{});
}

class DatasetBuilder {
 public:
  DatasetBuilder(DataSpec spec, const Schema* earlier, const std::string& folder,
                 const ReadProgress& progress)
      : spec_(std::move(spec)),
        earlier_(earlier),
        folder_(folder),
        progress_(progress),
        rows_(folder),
        plan_{.rule = schema::ValueRule(spec_.rule(), spec_.missing),
              .skip_bad_rows = spec_.skip_bad_rows,
              .keep_text = spec_.keep_text} {}

  CacheManifest build() {
    if (spec_.is_synthetic()) {
      synthesise();
    } else {
      open_files();
      read_files();
      note_columns();
    }
    rows::Partition partition = rows::Partition::of(spec_, rows_);
    fit(partition);
    partition.take_slice(spec_, schema(), rows_);
    if (spec_.keep_text) manifest_.texts = write_texts(rows_, plan_.columns, manifest_.distinct_ids, folder_);
    const auto digests = write_samples(rows_, partition, schema(), plan_.columns, folder_);
    manifest_.train = digests[rows::Part::kTrain].value_or(Hash128{});
    manifest_.test = digests[rows::Part::kTest];
    manifest_.valid = digests[rows::Part::kValid];
    if (!spec_.test.empty()) manifest_.test = read_more(spec_.test, spec_.train.size());
    if (!spec_.valid.files.empty())
      manifest_.valid = read_more(spec_.valid.files, spec_.train.size() + spec_.test.size());
    return std::move(manifest_);
  }

 private:
  Schema& schema() { return manifest_.schema; }

  void synthesise() {
    if (spec_.task.value_or(TaskKind::kBinary) != TaskKind::kBinary) {
      throw bad_input(spec_.origin_of("model.task"), "synthetic clicks are a binary task",
                      "remove model.task");
    }
    schema() = {
        .tasks = {{.label = "click", .classes = {{"0"}, {"1"}}, .positive = {"1"}, .negative = {"0"}}},
        .rule = spec_.rule()};
    plan_.columns = synthetic_click_columns();
    schema().shared = schema::share_ids(spec_, plan_.columns);
    make_synthetic_clicks(spec_.samples, spec_.seed, plan_.columns, rows_);
  }

  void open_files() {
    files_ = open_training_files(spec_, earlier_, manifest_);
    if (earlier_ != nullptr) spec_ = statistics::with_lists_of(*earlier_, spec_, files_.front());
    plan_.columns =
        files_.front().is_table() ? schema::declare_columns(spec_, files_, earlier_) : libsvm_columns();
    schema().shared = schema::share_ids(spec_, plan_.columns);
    if (earlier_ != nullptr) statistics::follow_columns(*earlier_, spec_, files_.front(), plan_.columns);
    choose_training_styles(spec_, earlier_, files_, plan_.columns, schema());
    measure_vectors();
    schema().tasks.clear();
    for (const schema::Column& column : plan_.columns) {
      if (column.role == schema::ColumnRole::kLabel) schema().tasks.push_back({.label = column.name});
      if (column.role == schema::ColumnRole::kWeight) schema().weight = column.name;
      if (column.role == schema::ColumnRole::kGroup) schema().group = column.name;
    }
  }

  // A column's first vector sets its width.
  void measure_vectors() {
    constexpr std::size_t kMostRows = std::size_t{1} << 17U;
    for (schema::Column& column : plan_.columns) {
      if (column.role != schema::ColumnRole::kVector) continue;
      const rows::ReadPlan alone{{column}, plan_.rule, {}, spec_.skip_bad_rows};
      for (const std::size_t rows : {std::size_t{1}, kMostRows}) {
        if (column.length > 0) break;
        for (const rows::ParsedChunk& chunk : rows::parse_first_rows(alone, files_, rows)) {
          if (column.length == 0 && chunk.vector_width == 0 && chunk.survey.fault)
            throw chunk.survey.fault->error(spec_.train);
          if (column.length == 0) column.length = chunk.vector_width;
        }
      }
      if (column.length > 0) continue;
      throw bad_input(spec_.origin_of("data.vectors"),
                      fmt::format("column {} has no vector in the first {} rows", quoted_text(column.name),
                                  with_commas(kMostRows)),
                      "name it in data.ignore instead");
    }
  }

  void infer_tasks(bool keeps_kinds) {
    if (earlier_ != nullptr) return;
    for (std::size_t place = 0; place < schema().tasks.size(); ++place) {
      schema::LabelSpec given(spec_, place);
      if (keeps_kinds) given.task = schema().tasks[place].kind;
      schema::infer_task(survey_.labels[place], given, {spec_.train.front()}, schema().tasks[place]);
    }
  }

  std::vector<schema::Column> libsvm_columns() const {
    const auto refuse = [&](const std::string& key, bool is_set) {
      if (!is_set) return;
      throw bad_input(spec_.origin_of(key),
                      fmt::format("{} is set, but {} is libsvm, which has no columns", key, spec_.train[0]),
                      "remove it");
    };
    refuse("data.numbers", !spec_.numbers.empty());
    refuse("data.categories", !spec_.categories.empty());
    refuse("data.ignore", !spec_.ignore.empty());
    refuse("data.columns", !spec_.columns.empty());
    refuse("data.bags", !spec_.bags.empty());
    refuse("data.bag_weights", !spec_.bag_weights.empty());
    refuse("data.sequences", !spec_.sequences.empty());
    refuse("data.vectors", !spec_.vectors.empty());
    refuse("data.time", spec_.time.has_value());
    refuse("data.label", spec_.label.size() > 1);
    refuse("data.weight", spec_.weight.has_value());
    refuse("data.keep_text", spec_.keep_text);
    refuse("tables.shared", !spec_.shared.empty());
    std::vector<schema::Column> columns{{"label", schema::ColumnRole::kLabel}};
    const auto group_by = [&](const std::string& key, const std::string& name, schema::ColumnRole role) {
      if (values::name_key(name) != formats::kQueryId) {
        throw bad_input(
            spec_.origin_of(key),
            fmt::format("{} names {}, but libsvm has no groups other than \"qid\"", key, quoted_text(name)));
      }
      columns.push_back({.name = formats::kQueryId, .role = role, .shown_at = columns.size()});
    };
    if (spec_.group) group_by("data.group", *spec_.group, schema::ColumnRole::kGroup);
    if (spec_.is_split() && spec_.split == Split::kGroup)
      group_by("data.split", spec_.split_column, schema::ColumnRole::kSplit);
    return columns;
  }

  // Returns whether any role changed.
  bool infer_roles(const rows::Survey& survey) {
    bool changed = false;
    for (std::size_t index = 0; index < plan_.columns.size(); ++index) {
      schema::Column& column = plan_.columns[index];
      const schema::ColumnRole guess = column.role;
      if (column.is_open) survey.columns[index].infer(column);
      changed = changed || column.role != guess;
    }
    return changed;
  }

  void guess_roles() {
    infer_roles(rows::parse_first_rows(plan_, files_).front().survey);
    if (spec_.rule() != RuleVersion::kFirst && rows::mark_codes(plan_, files_))
      infer_roles(rows::parse_first_rows(plan_, files_).front().survey);
  }

  // Throws the first fault, with those that show only once roles are known. Returns whether rows that were
  // kept must now be skipped.
  bool judge_rows() {
    std::optional<RowError> fatal = survey_.fault;
    std::optional<RowError> skippable;
    for (std::size_t place = 0; earlier_ == nullptr && place < survey_.labels.size(); ++place)
      keep_earlier(skippable, schema::stray_label(survey_.labels[place], {spec_, place}));
    manifest_.skipped_stray_labels = skippable.has_value();
    for (std::size_t index = 0; index < plan_.columns.size(); ++index) {
      keep_earlier(fatal, survey_.columns[index].ambiguity(plan_.columns[index]));
      keep_earlier(skippable, survey_.columns[index].bad_number(plan_.columns[index]));
    }
    if (!spec_.skip_bad_rows) keep_earlier(fatal, skippable);
    if (fatal) throw fatal->error(spec_.train);
    return skippable.has_value();
  }

  // Rows are read with the roles that the head suggests, and again only if the whole says otherwise.
  void read_files() {
    if (earlier_ != nullptr) plan_.coders = schema::coders_of(*earlier_);
    if (std::ranges::any_of(plan_.columns, &schema::Column::is_open)) guess_roles();
    survey_ = rows::scan(plan_, files_, rows_, folder_, progress_);
    const bool guessed_wrong = infer_roles(survey_);
    const bool must_skip = judge_rows();
    expect_rows(rows_, survey_, spec_.train);
    infer_tasks(false);
    if (!guessed_wrong && !must_skip) return;

    for (schema::Column& column : plan_.columns) column.is_open = false;
    plan_.coders = schema::coders_of(earlier_ != nullptr ? *earlier_ : schema());
    rows_.clear();
    survey_ = rows::scan(plan_, files_, rows_, folder_, progress_);
    expect_rows(rows_, survey_, spec_.train);
    // Skipped rows may have taken a class with them.
    infer_tasks(true);
  }

  void note_columns() {
    note_passed_lines(files_, survey_, 0, manifest_.notes);
    std::ranges::move(checks::find_lookalikes(plan_, files_.front()), std::back_inserter(manifest_.notes));
    bool has_features = schema().format == InputKind::kLibsvm;
    std::string first_left_out;
    for (const schema::Column& column : plan_.columns) {
      has_features = has_features || column.is_feature();
      if (column.left_out_because.empty()) continue;
      const std::string text =
          fmt::format("column {} is left out, as {}", quoted_text(column.name), column.left_out_because);
      manifest_.notes.push_back({{}, text + "; name it in data.ignore, data.categories or data.numbers"});
      if (first_left_out.empty()) first_left_out = "; " + text;
    }
    if (has_features) return;
    throw bad_input(files_.front().header(), "there is no column to learn from" + first_left_out,
                    "check data.ignore, or name columns in data.numbers or data.categories");
  }

  void fit(const rows::Partition& partition) {
    // With an earlier model, the fit only serves the reports.
    Schema fitted = schema();
    if (earlier_ != nullptr) fitted = statistics::with_labels_of(*earlier_, std::move(fitted), spec_);
    statistics::Statistics statistics =
        statistics::fit_schema(rows_, partition, plan_.columns, spec_, fitted);
    if (statistics.is_weightless) {
      throw bad_input(spec_.origin_of("data.weight"),
                      fmt::format("every weight in column {} is 0, so there is nothing to learn",
                                  quoted_text(fitted.weight)));
    }
    manifest_.columns = std::move(statistics.columns);
    manifest_.distinct_ids = statistics.distinct_ids;
    schema() = earlier_ != nullptr ? statistics::continued(*earlier_, fitted, spec_) : fitted;
    if (spec_.is_synthetic() || earlier_ != nullptr) return;
    for (std::size_t place = 0; place < schema().tasks.size(); ++place)
      check_classes(schema().tasks[place], survey_.labels[place]);
  }

  // A class may lie wholly in the holdout.
  void check_classes(const LearningTask& task, const schema::LabelSurvey& labels) const {
    const schema::LabelCoder coder(task);
    std::optional<QuotedCell> unseen;
    for (const auto& [key, seen] : labels.values) {
      if (task.classes.empty()) return;
      if (task.classes[static_cast<std::size_t>(coder.code(key).value_or(0))].count == 0)
        keep_earlier(unseen, {seen.first});
    }
    if (!unseen) return;
    throw bad_input(
        unseen->place.origin(spec_.train),
        fmt::format("the label {} is only in the holdout, so training never sees it",
                    quoted_text(unseen->text)),
        schema::remedy_for_class(task, spec_.split == Split::kTail ? "set data.split = \"random\""
                                       : spec_.holdout > 0 ? "use a smaller data.holdout, or another seed"
                                                           : "use a smaller data.valid, or another seed"));
  }

  Hash128 read_more(const std::vector<std::string>& paths, std::uint64_t first_file) {
    const rows::InputFiles input = held_out_input(spec_, schema(), files_.front(), paths);
    const Hash128 digest = read_with_schema(schema(), input, first_file, folder_, progress_, manifest_.notes);
    if (schema().refuses_misspelt_ids()) check_spelling(input);
    return digest;
  }

  // A few training rows clear most columns, so only the rest cost a longer look.
  void check_spelling(const rows::InputFiles& input) const {
    constexpr std::uint64_t kFewRows = std::uint64_t{1} << 15U;
    constexpr std::uint64_t kManyRows = std::uint64_t{1} << 22U;
    const std::shared_ptr<const Samples> train = open_samples(sample_path(folder_, manifest_.train));
    checks::IdSample sample(manifest_.schema, input.plan, input.files);
    if (!sample.keep_mostly_unseen(checks::ids_known_in(*train, kFewRows))) return;
    const checks::IdSample trained(manifest_.schema, plan_, files_);
    sample.refuse_misspelt(checks::ids_known_in(*train, kManyRows), &trained);
  }

  DataSpec spec_;
  const Schema* earlier_;
  const std::string& folder_;
  const ReadProgress& progress_;
  rows::Spill rows_;
  rows::ReadPlan plan_;
  std::vector<formats::FileLayout> files_;
  rows::Survey survey_;
  CacheManifest manifest_;
};

}  // namespace

CacheManifest build_dataset(const DataSpec& spec, const Schema* earlier, const std::string& folder,
                            const ReadProgress& progress) {
  if (spec.is_event_log()) return build_events(spec, earlier, folder, progress);
  if (!spec.has_context()) return DatasetBuilder(spec, earlier, folder, progress).build();
  CacheManifest manifest =
      spec.is_text() ? build_text(spec, earlier, folder, progress) : build_synthetic_sequences(spec, folder);
  if (earlier != nullptr) manifest.schema = statistics::continued(*earlier, manifest.schema, spec);
  return manifest;
}

CacheManifest build_more(const Schema& schema, const DataSpec& spec, const std::string& path,
                         const std::string& folder) {
  rows::MarkHints marks = rows::marks_of_model(schema);
  marks.given = spec.decimal;
  rows::InputFiles input = rows::input_for(schema, {path}, Labels::kRequired, marks);
  input.plan.skip_bad_rows = spec.skip_bad_rows;
  if (!schema.weight.empty())
    schema::find_columns(std::vector<schema::Column>{{schema.weight, schema::ColumnRole::kWeight}},
                         input.files[0]);
  CacheManifest manifest;
  manifest.train = read_with_schema(schema, input, 0, folder, {}, manifest.notes);
  return manifest;
}

CacheManifest build_for_model(const Schema& schema, const std::vector<std::string>& paths, Labels labels,
                              const std::string& folder, const ReadProgress& progress) {
  if (schema.format == InputKind::kText) return build_text_for_model(schema, paths, folder, progress);
  if (schema.events) return build_events_for_model(schema, paths, labels, folder, progress);
  CacheManifest manifest;
  manifest.train =
      read_with_schema(schema, rows::input_for(schema, paths, labels, rows::marks_of_model(schema)), 0,
                       folder, progress, manifest.notes);
  return manifest;
}

}  // namespace lockstep::data::cache
