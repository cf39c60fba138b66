#include "store/checkpoint/checkpoint.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <iterator>

#include "base/storage/buckets.h"
#include "base/storage/paths.h"
#include "base/version.h"
#include "store/checkpoint/manifest.h"
#include "store/checkpoint/safetensors.h"
#include "store/checkpoint/shard_check.h"

namespace lockstep::checkpoint {
namespace {

constexpr ManifestFormat kFormat{"lockstep-checkpoint", 2};
constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kManifest = "manifest.json";

std::string manifest_path(const std::string& folder) { return fmt::format("{}/{}", folder, kManifest); }

// One file that is still recognisable shows that a damaged checkpoint is Lockstep's.
bool holds_a_checkpoint(storage::Files& files, const std::string& folder) {
  if (files.head_of(manifest_path(folder)).value_or("").find(kFormat.name) != std::string::npos) return true;
  return std::ranges::any_of(published_files(files, folder, kManifest), [&](const std::string& name) {
    return has_lockstep_header(files, fmt::format("{}/{}", folder, name));
  });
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
  const TrainingProgress& progress = checkpoint.progress;
  Json content = {{"step", progress.step},
                  {"updates", progress.updates},
                  {"skipped_in_a_row", progress.skipped_in_a_row},
                  {"epoch_loss", progress.epoch_loss},
                  {"epoch_samples", progress.epoch_samples},
                  {"fingerprint", checkpoint.fingerprint.hex()},
                  {"data_digest", checkpoint.data_digest.hex()},
                  {"sample_count", checkpoint.sample_count},
                  {"processor", checkpoint.processor},
                  {"build", build_name()},
                  {"arithmetic", checkpoint.arithmetic},
                  {"job_digest", checkpoint.job_digest.hex()},
                  {"shards", shards},
                  {"job", checkpoint.job},
                  {"model", checkpoint.model}};
  if (const std::optional<ValidationRecord>& record = checkpoint.validation) {
    content["validation"] = {{"data_digest", record->data_digest.hex()},
                             {"latest", metrics_as_json(record->latest)}};
    if (record->best) content["validation"]["best"] = metrics_as_json(*record->best);
    if (const std::optional<Plateaus>& plateaus = record->plateaus)
      content["validation"]["plateaus"] = {
          {"best", plateaus->best}, {"waited", plateaus->waited}, {"count", plateaus->count}};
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
  checkpoint.arithmetic = content.value("arithmetic", kFirstArithmetic);
  checkpoint.job_digest = hash(content.value("job_digest", Json("")));
  if (const Json record = content.value("validation", Json()); !record.is_null()) {
    checkpoint.validation = {
        hash(record.at("data_digest")), metrics_from(record.at("latest")),
        record.contains("best") ? std::optional(metrics_from(record.at("best"))) : std::nullopt};
    if (const Json plateaus = record.value("plateaus", Json()); !plateaus.is_null())
      checkpoint.validation->plateaus = {plateaus.at("best"), plateaus.at("waited"), plateaus.at("count")};
  }
  return checkpoint;
}

// Its own step, if it needs no other.
std::uint64_t best_step_of(const Checkpoint& checkpoint) {
  return checkpoint.validation && checkpoint.validation->best ? checkpoint.validation->best->step
                                                              : checkpoint.progress.step;
}

}  // namespace

std::string CheckpointDir::folder(std::uint64_t step) const {
  return fmt::format("{}/{}{}", root_, kPrefix, step);
}

std::string CheckpointDir::draft_folder(std::uint64_t step, std::uint64_t attempt) const {
  return fmt::format("{}/{}-{}", drafts(), step, attempt);
}

std::vector<std::uint64_t> CheckpointDir::named_steps() const {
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

std::vector<std::uint64_t> CheckpointDir::steps() const {
  std::vector<std::uint64_t> steps = named_steps();
  std::erase_if(steps, [&](std::uint64_t step) {
    // In a bucket, a crash may leave the shards of one that was being published or discarded.
    if (storage::is_in_bucket(root_) && !files_->exists(manifest_path(folder(step)))) return true;
    return !holds_a_checkpoint(*files_, folder(step));
  });
  return steps;
}

std::vector<std::string> CheckpointDir::obstacles() const {
  if (files_->head_of(root_)) return {root_};
  std::vector<std::string> paths;
  for (const std::uint64_t step : named_steps()) {
    const std::string place = folder(step);
    if (holds_a_checkpoint(*files_, place)) continue;
    if (files_->head_of(place)) paths.push_back(place);
    for (const std::string& name : published_files(*files_, place, kManifest))
      paths.push_back(fmt::format("{}/{}", place, name));
  }
  return paths;
}

Checkpoint CheckpointDir::read(std::uint64_t step) const {
  const Origin where{manifest_path(folder(step))};
  const Json content = read_manifest(*files_, where.file, kFormat);
  try {
    if (content.at("step") != step)
      throw bad_input(where, "it is of another step than its folder's name says");
    Checkpoint checkpoint = checkpoint_from(content, folder(step));
    if (job_digest_ && checkpoint.job_digest != *job_digest_) throw bad_input(where, "it is of another job");
    return checkpoint;
  } catch (const Json::exception& error) {
    throw unreadable_manifest(where.file, error);
  }
}

void CheckpointDir::verify(const Checkpoint& checkpoint) const {
  check_shards(*files_, checkpoint.folder, checkpoint.shards);
}

std::optional<Checkpoint> CheckpointDir::if_sound(std::uint64_t step,
                                                  std::vector<std::string>& warnings) const {
  try {
    Checkpoint checkpoint = read(step);
    verify(checkpoint);
    if (const std::uint64_t best = best_step_of(checkpoint); best != step) verify(read(best));
    return checkpoint;
  } catch (const ManifestTooNew&) {
    throw;
  } catch (const storage::StoreError&) {
    throw;
  } catch (const Error& error) {
    warnings.push_back(fmt::format("the checkpoint of step {} is damaged: {}", step, in_words(error)));
    return std::nullopt;
  }
}

std::optional<Checkpoint> CheckpointDir::latest_sound(std::vector<std::string>& warnings) const {
  for (std::vector<std::uint64_t> candidates = steps(); !candidates.empty(); candidates.pop_back()) {
    if (std::optional<Checkpoint> checkpoint = if_sound(candidates.back(), warnings)) return checkpoint;
  }
  return std::nullopt;
}

// A folder that holds nothing else is renamed first, so that a crash cannot leave half a checkpoint.
void CheckpointDir::discard(std::uint64_t step) const {
  const std::string place = folder(step);
  if (!holds_a_checkpoint(*files_, place)) return;
  if (storage::is_in_bucket(place) || published_files(*files_, place, kManifest) != files_->list(place))
    return unpublish(*files_, place, kManifest);
  files_->remove(discarded());
  files_->rename(place, discarded());
  files_->remove(discarded());
}

Checkpoint CheckpointDir::publish(Checkpoint checkpoint, std::uint64_t keep) const {
  const std::uint64_t step = checkpoint.progress.step;
  const std::string draft = std::exchange(checkpoint.folder, folder(step));
  const Publication publication{.draft = draft,
                                .parts = published_files(*files_, draft, {}),
                                .folder = checkpoint.folder,
                                .manifest_name = std::string(kManifest),
                                .manifest = manifest_text(kFormat, content_of(checkpoint))};
  checkpoint::publish(*files_, publication, [&] {
    discard(step);
    if (const std::vector<std::string> names = published_files(*files_, checkpoint.folder, kManifest);
        !names.empty())
      throw bad_input({checkpoint.folder + "/" + names[0]}, "Lockstep did not write this file",
                      "move it away");
  });
  prune(step, keep);
  return checkpoint;
}

void CheckpointDir::prune(std::uint64_t latest, std::uint64_t keep) const {
  std::set<std::uint64_t>& all = *published_;
  if (all.empty()) std::ranges::copy(steps(), std::inserter(all, all.end()));
  all.insert(latest);
  std::vector<std::uint64_t> old;
  auto kept = all.begin();
  while (old.size() + keep < all.size() && *kept < latest) old.push_back(*kept++);
  // The best step only moves forward, so the first that is kept names the only old one that is needed.
  for (; !old.empty() && kept != all.end(); ++kept) {
    try {
      std::erase(old, best_step_of(read(*kept)));
      break;
    } catch (const Error& error) {
      // One that is damaged needs nothing, but one that the disk fails to show may.
      if (error.kind() != Error::Kind::kBadInput) return;
    }
  }
  for (const std::uint64_t step : old) {
    discard(step);
    all.erase(step);
  }
}

void CheckpointDir::clear_drafts() const {
  for (const std::string& name : files_->list(drafts())) files_->remove(drafts() + "/" + name);
}

void CheckpointDir::discard_after(std::uint64_t step) const {
  published_->clear();
  for (const std::uint64_t later : named_steps()) {
    if (later > step) discard(later);
  }
}

void CheckpointDir::clear() const {
  clear_after(0);
  if (files_->exists(folder(0))) discard(0);
}

void CheckpointDir::clear_after(std::uint64_t step) const {
  discard_after(step);
  files_->remove(drafts());
  files_->remove(discarded());
  // Release 0.1.0 kept its drafts beside the checkpoints.
  for (const std::string& name : files_->list(root_)) {
    const std::string path = root_ + "/" + name;
    if (::fnmatch(".draft-+([0-9])-@(+([0-9])|old)", name.c_str(), FNM_EXTMATCH) == 0 &&
        holds_a_checkpoint(*files_, path))
      unpublish(*files_, path, kManifest);
  }
}

}  // namespace lockstep::checkpoint
