#include "data/cache/build_sequences.h"

#include <fmt/format.h>

#include "base/text.h"
#include "data/cache/sample_file.h"
#include "data/cache/synthetic.h"
#include "data/rows/split.h"

namespace lockstep::data::cache {
namespace {

constexpr std::uint64_t kMostSyntheticBytes = std::uint64_t{64} << 30U;
constexpr std::uint64_t kMostSequenceFloats = std::uint64_t{1} << 24U;

}  // namespace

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
