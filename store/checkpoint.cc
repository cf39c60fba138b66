#include "store/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "base/json.h"
#include "store/shard_check.h"

namespace lockstep {
namespace {

constexpr std::string_view kFormat = "lockstep-checkpoint";
constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kDraftPrefix = ".draft-";

std::string manifest_path(const std::string& folder) { return folder + "/manifest.json"; }

Hash128 checksum_of(const Json& content) {
  const std::string text = content.dump();
  return hash128(text.data(), text.size());
}

Json metrics_as_json(const StepMetrics& metrics) {
  Json values = Json::object();
  for (const auto& [name, value] : metrics.values) values[name] = value;
  return {{"step", metrics.step}, {"metrics", values}};
}

StepMetrics metrics_from(const Json& object) {
  StepMetrics metrics{object.at("step")};
  for (const auto& [name, value] : object.at("metrics").items())
    metrics.values.emplace_back(name, value.get<double>());
  return metrics;
}

Json content_of(const Checkpoint& checkpoint) {
  Json shards = Json::array();
  for (const ShardRecord& shard : checkpoint.shards)
    shards.push_back({{"size", shard.size}, {"checksum", shard.checksum.hex()}});
  const Progress& progress = checkpoint.progress;
  Json content = {{"step", progress.step},
                  {"updates", progress.updates},
                  {"skipped_in_a_row", progress.skipped_in_a_row},
                  {"epoch_loss", progress.epoch_loss},
                  {"epoch_samples", progress.epoch_samples},
                  {"fingerprint", checkpoint.fingerprint.hex()},
                  {"data_digest", checkpoint.data_digest.hex()},
                  {"sample_count", checkpoint.sample_count},
                  {"processor", checkpoint.processor},
                  {"shards", shards},
                  {"job", checkpoint.job},
                  {"model", checkpoint.model}};
  if (const std::optional<ValidationRecord>& record = checkpoint.validation) {
    content["validation"] = {{"data_digest", record->data_digest.hex()},
                             {"latest", metrics_as_json(record->latest)}};
    if (record->best) content["validation"]["best"] = metrics_as_json(*record->best);
  }
  return content;
}

Checkpoint checkpoint_from(const Json& content, const std::string& folder) {
  const auto hash = [](const Json& text) {
    return Hash128::from_hex(text.get<std::string>()).value_or(Hash128{});
  };
  Checkpoint checkpoint{folder,
                        {content.at("step"), content.at("updates"), content.at("skipped_in_a_row"),
                         content.at("epoch_loss"), content.at("epoch_samples")},
                        content.at("job"),
                        content.at("model"),
                        hash(content.at("data_digest")),
                        content.at("processor"),
                        hash(content.at("fingerprint"))};
  for (const Json& shard : content.at("shards"))
    checkpoint.shards.push_back({shard.at("size"), hash(shard.at("checksum"))});
  checkpoint.sample_count = content.value("sample_count", std::uint64_t{0});
  if (const Json record = content.value("validation", Json()); !record.is_null()) {
    checkpoint.validation = {
        hash(record.at("data_digest")), metrics_from(record.at("latest")),
        record.contains("best") ? std::optional(metrics_from(record.at("best"))) : std::nullopt};
  }
  return checkpoint;
}

// Its own step, if it needs no other.
std::uint64_t best_step_of(const Checkpoint& checkpoint) {
  return checkpoint.validation && checkpoint.validation->best ? checkpoint.validation->best->step
                                                              : checkpoint.progress.step;
}

// Unlike damage, it must stop a resume: going back to an older checkpoint would discard this one.
struct TooNew : Error {
  explicit TooNew(const Error& error) : Error(error) {}
};

}  // namespace

std::string shard_path(const std::string& folder, std::size_t shard) {
  return fmt::format("{}/shard-{}.safetensors", folder, shard);
}

std::string CheckpointShelf::folder(std::uint64_t step) const {
  return fmt::format("{}/{}{}", root_, kPrefix, step);
}

std::string CheckpointShelf::draft_folder(std::uint64_t step, std::uint32_t attempt) const {
  return fmt::format("{}/{}{}-{}", root_, kDraftPrefix, step, attempt);
}

std::vector<std::uint64_t> CheckpointShelf::steps() const {
  std::vector<std::uint64_t> steps;
  for (const std::string& name : files_->list(root_)) {
    std::uint64_t step = 0;
    if (name.starts_with(kPrefix))
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (name == fmt::format("{}{}", kPrefix, step)) steps.push_back(step);
  }
  std::ranges::sort(steps);
  return steps;
}

Checkpoint CheckpointShelf::read(std::uint64_t step) const {
  const Origin where{manifest_path(folder(step))};
  if (!files_->exists(where.file)) throw bad_input(where, "there is no such file");
  try {
    const Json manifest = parse_json(files_->map(where.file).text(), where);
    if (manifest.at("format") != kFormat) throw bad_input(where, "it is not a checkpoint's manifest");
    if (const unsigned version = manifest.at("version"); version > kCheckpointVersion) {
      throw TooNew(bad_input(where,
                             fmt::format("the checkpoint is of version {}, and this Lockstep reads up to {}",
                                         version, kCheckpointVersion),
                             "use a newer Lockstep"));
    }
    const Json& content = manifest.at("content");
    if (manifest.at("checksum") != checksum_of(content).hex())
      throw bad_input(where, "it does not match its checksum");
    if (content.at("step") != step)
      throw bad_input(where, "it is of another step than its folder's name says");
    return checkpoint_from(content, folder(step));
  } catch (const Json::exception& error) {
    throw bad_input(where, std::string("it cannot be read: ") + error.what());
  }
}

void CheckpointShelf::verify(const Checkpoint& checkpoint) const {
  for (std::size_t shard = 0; shard < checkpoint.shards.size(); ++shard) {
    const std::string path = shard_path(checkpoint.folder, shard);
    ShardCheck(*files_, path, files_->map(path), checkpoint.shards[shard]).finish();
  }
}

std::optional<Checkpoint> CheckpointShelf::if_sound(std::uint64_t step,
                                                    std::vector<std::string>& warnings) const {
  try {
    Checkpoint checkpoint = read(step);
    verify(checkpoint);
    if (const std::uint64_t best = best_step_of(checkpoint); best != step) verify(read(best));
    return checkpoint;
  } catch (const TooNew&) {
    throw;
  } catch (const Error& error) {
    warnings.push_back(fmt::format("the checkpoint of step {} is damaged: {}: {}", step, error.where().text(),
                                   error.cause()));
    return std::nullopt;
  }
}

std::optional<Checkpoint> CheckpointShelf::latest_sound(std::vector<std::string>& warnings) const {
  for (std::vector<std::uint64_t> candidates = steps(); !candidates.empty(); candidates.pop_back()) {
    if (std::optional<Checkpoint> checkpoint = if_sound(candidates.back(), warnings)) return checkpoint;
  }
  return std::nullopt;
}

// Renamed first, so that a crash cannot leave half a checkpoint under a checkpoint's name.
void CheckpointShelf::discard(std::uint64_t step) const {
  const std::string doomed = fmt::format("{}/{}{}-old", root_, kDraftPrefix, step);
  files_->remove(doomed);
  files_->rename(folder(step), doomed);
  files_->remove(doomed);
}

Checkpoint CheckpointShelf::publish(Checkpoint checkpoint, std::uint64_t keep) const {
  const Json content = content_of(checkpoint);
  const Json manifest = {{"format", kFormat},
                         {"version", checkpoint.validation ? kCheckpointVersion : 1},
                         {"checksum", checksum_of(content).hex()},
                         {"content", content}};
  files_->replace(manifest_path(checkpoint.folder), manifest.dump(2) + "\n");
  const std::uint64_t step = checkpoint.progress.step;
  if (files_->exists(folder(step))) discard(step);
  files_->rename(std::exchange(checkpoint.folder, folder(step)), folder(step));
  prune(step, keep);
  return checkpoint;
}

void CheckpointShelf::prune(std::uint64_t latest, std::uint64_t keep) const {
  const std::vector<std::uint64_t> all = steps();
  std::size_t old = 0;
  while (old + keep < all.size() && all[old] < latest) ++old;
  std::set<std::uint64_t> needed;
  for (std::size_t i = old; old > 0 && i < all.size(); ++i) {
    try {
      needed.insert(best_step_of(read(all[i])));
    } catch (const Error& error) {
      // One that is damaged needs nothing, but one that the disk fails to show may.
      if (error.kind() != Error::Kind::kBadInput) return;
    }
  }
  for (std::size_t i = 0; i < old; ++i) {
    if (!needed.contains(all[i])) discard(all[i]);
  }
}

void CheckpointShelf::clear() const {
  clear_after(0);
  if (files_->exists(folder(0))) discard(0);
}

void CheckpointShelf::clear_after(std::uint64_t step) const {
  for (const std::uint64_t later : steps()) {
    if (later > step) discard(later);
  }
  for (const std::string& name : files_->list(root_)) {
    if (name.starts_with(kDraftPrefix)) files_->remove(root_ + "/" + name);
  }
}

}  // namespace lockstep
