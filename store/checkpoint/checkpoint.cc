#include "store/checkpoint/checkpoint.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <iterator>

#include "base/json.h"
#include "base/version.h"
#include "store/checkpoint/safetensors.h"
#include "store/checkpoint/shard_check.h"

namespace lockstep {
namespace {

constexpr std::string_view kFormat = "lockstep-checkpoint";
constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kManifest = "manifest.json";

std::string manifest_path(const std::string& folder) { return fmt::format("{}/{}", folder, kManifest); }

bool fits_pattern(const std::string& name, const char* pattern) {
  return ::fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
}

// The files in a folder that are named as a checkpoint's are. A manifest comes first.
std::vector<std::string> checkpoint_files(Files& files, const std::string& folder) {
  std::vector<std::string> names = files.list(folder);
  std::erase_if(names, [](const std::string& name) { return name != kManifest && !is_shard_name(name); });
  return names;
}

// One file that is still recognisable shows that a damaged checkpoint is Lockstep's.
bool holds_a_checkpoint(Files& files, const std::string& folder) {
  if (files.head_of(manifest_path(folder)).value_or("").find(kFormat) != std::string::npos) return true;
  return std::ranges::any_of(checkpoint_files(files, folder), [&](const std::string& name) {
    return has_lockstep_header(files, fmt::format("{}/{}", folder, name));
  });
}

void remove_checkpoint_files(Files& files, const std::string& folder) {
  for (const std::string& name : checkpoint_files(files, folder))
    files.remove(fmt::format("{}/{}", folder, name));
  files.remove_if_empty(folder);
}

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
                  {"build", build_name()},
                  {"job_digest", checkpoint.job_digest.hex()},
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
  checkpoint.job_digest = hash(content.value("job_digest", Json("")));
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

bool is_shard_name(const std::string& name) { return fits_pattern(name, "shard-+([0-9]).safetensors"); }

std::string shard_path(const std::string& folder, std::size_t shard) {
  return fmt::format("{}/shard-{}.safetensors", folder, shard);
}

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
  std::erase_if(steps, [&](std::uint64_t step) { return !holds_a_checkpoint(*files_, folder(step)); });
  return steps;
}

std::vector<std::string> CheckpointDir::obstacles() const {
  if (files_->head_of(root_)) return {root_};
  std::vector<std::string> paths;
  for (const std::uint64_t step : named_steps()) {
    const std::string place = folder(step);
    if (holds_a_checkpoint(*files_, place)) continue;
    if (files_->head_of(place)) paths.push_back(place);
    for (const std::string& name : checkpoint_files(*files_, place))
      paths.push_back(fmt::format("{}/{}", place, name));
  }
  return paths;
}

Checkpoint CheckpointDir::read(std::uint64_t step) const {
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
    Checkpoint checkpoint = checkpoint_from(content, folder(step));
    if (job_digest_ && checkpoint.job_digest != *job_digest_) throw bad_input(where, "it is of another job");
    return checkpoint;
  } catch (const Json::exception& error) {
    throw bad_input(where, std::string("it cannot be read: ") + error.what());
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
  } catch (const TooNew&) {
    throw;
  } catch (const Error& error) {
    warnings.push_back(fmt::format("the checkpoint of step {} is damaged: {}: {}", step, error.where().text(),
                                   error.cause()));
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
  if (checkpoint_files(*files_, place) != files_->list(place)) return remove_checkpoint_files(*files_, place);
  files_->remove(discarded());
  files_->rename(place, discarded());
  files_->remove(discarded());
}

void CheckpointDir::move_into_place(const std::string& draft, std::uint64_t step) const {
  discard(step);
  const std::string place = folder(step);
  if (!files_->exists(place)) return files_->rename(draft, place);
  // The folder has other files, so the checkpoint's join them, with the manifest last.
  if (const std::vector<std::string> names = checkpoint_files(*files_, place); !names.empty())
    throw bad_input({place + "/" + names[0]}, "Lockstep did not write this file", "move it away");
  for (std::vector<std::string> names = checkpoint_files(*files_, draft); !names.empty(); names.pop_back())
    files_->rename(fmt::format("{}/{}", draft, names.back()), fmt::format("{}/{}", place, names.back()));
}

Checkpoint CheckpointDir::publish(Checkpoint checkpoint, std::uint64_t keep) const {
  const Json content = content_of(checkpoint);
  const Json manifest = {{"format", kFormat},
                         {"version", kCheckpointVersion},
                         {"checksum", checksum_of(content).hex()},
                         {"content", content}};
  files_->replace(manifest_path(checkpoint.folder), manifest.dump(2) + "\n");
  const std::uint64_t step = checkpoint.progress.step;
  move_into_place(std::exchange(checkpoint.folder, folder(step)), step);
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
    if (fits_pattern(name, ".draft-+([0-9])-@(+([0-9])|old)") && holds_a_checkpoint(*files_, path))
      remove_checkpoint_files(*files_, path);
  }
}

}  // namespace lockstep
