#include "data/cache/build_sequences.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/cache/sample_file.h"
#include "data/cache/synthetic.h"
#include "data/cache/text_file.h"
#include "data/files/byte_source.h"
#include "data/files/encoding.h"
#include "data/files/unicode.h"

namespace lockstep::data::cache {
namespace {

constexpr std::size_t kCopyBytes = std::size_t{1} << 20U;
constexpr std::uint64_t kMostSyntheticBytes = std::uint64_t{64} << 30U;
constexpr std::uint64_t kMostSequenceFloats = std::uint64_t{1} << 24U;

using TakeBytes = std::function<void(std::string_view)>;

std::vector<LabelClass> numbered_classes(std::size_t count) {
  std::vector<LabelClass> classes(count);
  for (std::size_t number = 0; number < count; ++number) classes[number].name = std::to_string(number);
  return classes;
}

void expect_task(const DataSpec& spec, TaskKind task, const char* cause) {
  if (spec.task.value_or(task) != task)
    throw bad_input(spec.origin_of("model.task"), cause, "remove model.task");
}

void expect_room(const DataSpec& spec, std::uint64_t sample_bytes) {
  if (spec.samples <= kMostSyntheticBytes / sample_bytes) return;
  throw bad_input(
      spec.origin_of("data.samples"),
      fmt::format("{} of {} would take more than {} GiB", counted(spec.samples, "synthetic sample"),
                  counted(sample_bytes, "byte"), kMostSyntheticBytes >> 30U),
      "lower data.samples");
}

void expect_a_window(std::uint64_t bytes, const DataSpec& spec) {
  if (bytes > spec.context) return;
  throw bad_input(spec.origin_of(spec.is_synthetic() ? "data.samples" : "data.train"),
                  fmt::format("the training text has {}, and model.context = {} needs at least {}",
                              counted(bytes, "byte"), spec.context, with_commas(spec.context + 1)),
                  "use more text, or a shorter context");
}

// Hands over the files' bytes end to end. Warnings count files from `first_file`.
void read_files(const Schema& schema, const std::vector<std::string>& paths, std::uint64_t first_file,
                const ReadProgress& progress, std::vector<FileWarning>& notes, const TakeBytes& take) {
  std::string chunk(kCopyBytes, '\0');
  for (std::uint64_t file = 0; file < paths.size(); ++file) {
    const std::string encoding =
        schema.rule == RuleVersion::kFirst ? "" : files::encoding_of(paths[file], schema.dialect.encoding);
    const std::unique_ptr<files::ByteSource> source = files::open_decoded(paths[file], encoding);
    std::size_t count = source->read(chunk.data(), chunk.size());
    const std::string_view start(chunk.data(), count);
    if (const auto format = files::foreign_format(start))
      throw bad_input({paths[file]}, fmt::format("it is {}", *format), "save it as plain, gzip or zstd text");
    if (count == 0) notes.push_back({{first_file + file}, "the file is empty"});
    const bool has_mark = schema.rule != RuleVersion::kFirst && start.starts_with(files::kByteOrderMark);
    for (std::size_t skipped = has_mark ? files::kByteOrderMark.size() : 0; count > 0;
         count = source->read(chunk.data(), chunk.size())) {
      take(std::string_view(chunk.data(), count).substr(std::exchange(skipped, 0)));
      if (progress) progress(paths[file], source->fraction());
    }
  }
}

Hash128 copy_for_testing(const std::vector<std::string>& paths, std::uint64_t first_file,
                         const Schema& schema, const std::string& folder, const ReadProgress& progress,
                         std::vector<FileWarning>& notes) {
  TextWriter text(folder, schema.context);
  read_files(schema, paths, first_file, progress, notes, [&](std::string_view bytes) { text.add(bytes); });
  if (text.bytes() < 2) {
    throw bad_input({paths.front()},
                    fmt::format("the text has {}, and so none to predict", counted(text.bytes(), "byte")));
  }
  return text.finish();
}

// A random split takes whole pieces, long enough that few windows lie across a cut.
void split_text(const files::File& whole, const DataSpec& spec, const rows::ByPart<TakeBytes>& takers) {
  const std::uint64_t size = whole.size();
  std::string chunk(kCopyBytes, '\0');
  std::uint64_t at = 0;
  const auto copy = [&](std::uint64_t bytes, rows::Part part) {
    for (const std::uint64_t end = at + bytes; at < end;) {
      const std::size_t count = std::min(chunk.size(), end - at);
      takers[part]({chunk.data(), whole.read(at, chunk.data(), count)});
      at += count;
    }
  };
  if (spec.split == Split::kTail) {
    const rows::Partition partition(spec, size);
    for (const rows::Part part : rows::kParts) copy(partition.count(part), part);
    return;
  }
  const std::uint64_t piece = std::clamp(size / 256, 4 * spec.context, 1024 * spec.context);
  const rows::Partition partition(spec, size / piece);
  for (std::uint64_t index = 0; index < size / piece; ++index) copy(piece, partition.part_of(index));
  copy(size - at, rows::Part::kTrain);
}

std::optional<Hash128> finish_held_out(TextWriter& text, const DataSpec& spec, const std::string& key) {
  if (text.bytes() == 0) return std::nullopt;
  if (text.bytes() > 1) return text.finish();
  throw bad_input(spec.origin_of(key), "the holdout has 1 byte, and so none to predict",
                  "raise " + key + ", or remove it");
}

}  // namespace

CacheManifest build_text(const DataSpec& spec, const std::string& folder, const ReadProgress& progress) {
  expect_task(spec, TaskKind::kNextByte, "the task on text is to predict the next byte");
  CacheManifest manifest{
      .schema = {.format = InputKind::kText,
                 .tasks = {{.kind = TaskKind::kNextByte, .classes = numbered_classes(kByteValues)}},
                 .context = spec.context,
                 .dialect = {spec.dialect.encoding},
                 .rule = spec.rule()},
      .format = std::string(kPlainText)};
  const auto read_all = [&](const TakeBytes& take) {
    if (!spec.is_synthetic())
      return read_files(manifest.schema, spec.train, 0, progress, manifest.notes, take);
    expect_room(spec, spec.context);
    make_synthetic_bytes(spec.samples * spec.context + 1, spec.seed, take);
  };
  TextWriter train(folder, spec.context);
  const TakeBytes keep = [&](std::string_view bytes) {
    train.add(bytes);
    for (const unsigned char byte : bytes) ++manifest.schema.task().classes[byte].count;
  };
  if (!spec.is_split()) {
    read_all(keep);
  } else {
    // Only the whole text tells where to cut, since a file may be compressed.
    const files::File whole = files::File::create_aside(folder);
    read_all([&](std::string_view bytes) { whole.write(whole.size(), bytes.data(), bytes.size()); });
    expect_a_window(whole.size(), spec);
    TextWriter test(folder, spec.context);
    TextWriter valid(folder, spec.context);
    split_text(whole, spec,
               {{keep, [&](std::string_view bytes) { valid.add(bytes); },
                 [&](std::string_view bytes) { test.add(bytes); }}});
    manifest.test = finish_held_out(test, spec, "data.holdout");
    manifest.valid = finish_held_out(valid, spec, "data.valid");
  }
  expect_a_window(train.bytes(), spec);
  manifest.train = train.finish();
  if (!spec.test.empty())
    manifest.test =
        copy_for_testing(spec.test, spec.train.size(), manifest.schema, folder, progress, manifest.notes);
  if (!spec.valid.files.empty()) {
    manifest.valid = copy_for_testing(spec.valid.files, spec.train.size() + spec.test.size(), manifest.schema,
                                      folder, progress, manifest.notes);
  }
  return manifest;
}

CacheManifest build_text_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                   const std::string& folder, const ReadProgress& progress) {
  CacheManifest manifest;
  manifest.train = copy_for_testing(paths, 0, schema, folder, progress, manifest.notes);
  return manifest;
}

CacheManifest build_synthetic_sequences(const DataSpec& spec, const std::string& folder) {
  expect_task(spec, TaskKind::kMulticlass, "synthetic sequences are a multiclass task");
  CacheManifest manifest{
      .schema = {.tasks = {{TaskKind::kMulticlass, "class", numbered_classes(SequenceModel::kClasses)}},
                 .context = spec.context,
                 .vector_width = spec.vector_width,
                 .rule = spec.rule()}};
  const std::size_t floats = manifest.schema.number_features();
  if (floats > kMostSequenceFloats) {
    throw bad_input(spec.origin_of("model.context"),
                    fmt::format("a sequence of {} would hold more than {} numbers",
                                counted(spec.context, "vector"), with_commas(kMostSequenceFloats)),
                    "lower model.context or model.width");
  }
  expect_room(spec, floats * sizeof(float));
  const SequenceModel model(spec.seed, spec.context, spec.vector_width);
  // Samples do not depend on each other, so the last ones are a random holdout too.
  const rows::Partition partition(spec, spec.samples);
  const std::uint64_t kept = partition.count(rows::Part::kTrain);
  const std::uint64_t tested = partition.count(rows::Part::kTest);
  const auto write = [&](std::uint64_t first, std::uint64_t count) {
    return write_dense_samples(count, manifest.schema, folder,
                               [&](std::uint64_t sample, std::span<float> to) {
                                 model.make(first + sample, to.first(floats));
                                 to.back() = static_cast<float>(model.class_of(first + sample));
                               });
  };
  manifest.train = write(0, kept);
  if (kept + tested < spec.samples) manifest.valid = write(kept, partition.count(rows::Part::kValid));
  if (tested > 0) manifest.test = write(spec.samples - tested, tested);
  for (std::uint64_t sample = 0; sample < kept; ++sample)
    ++manifest.schema.task().classes[model.class_of(sample)].count;
  return manifest;
}

}  // namespace lockstep::data::cache
