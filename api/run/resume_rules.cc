#include "api/run/resume_rules.h"

#include <fmt/format.h>

#include <algorithm>

#include "api/output/run_files.h"
#include "base/log.h"
#include "base/storage/paths.h"
#include "base/text.h"
#include "job/early_stop.h"
#include "job/optimizer_groups.h"

namespace lockstep::run {
namespace {

struct Change {
  std::string key;  // Where the user can mend it.
  std::string text;
};

using Changes = std::vector<Change>;

// The data's keys and model.init are judged by what they yield, so files may move. Any key not named here
// counts, so that a new one is safe until it is thought about.
bool shapes_the_past(const std::string& key) {
  if (key.starts_with("data.")) return key == "data.shuffle" || key == "data.follow";
  constexpr std::string_view kJudgedApart[] = {"model.init",       "model.program",
                                               "train.epochs",     "train.steps",
                                               "train.eval_every", "train.early_stop.patience",
                                               "train.recompute"};
  return std::ranges::count(kJudgedApart, key) == 0 && key != "name" && key != "tables.memory" &&
         !key.starts_with("cluster.") && !key.starts_with("output.");
}

bool shapes_the_samples(const std::string& key) {
  return key.starts_with("data.") && key != "data.shuffle" && key != "data.test" && key != "data.replay";
}

std::string shown(const std::string& value) {
  constexpr std::size_t kLongest = 200;
  if (value.empty()) return "not set";
  // A long list is cut between two of its items.
  const std::size_t comma = value.find(", ", kLongest);
  return comma == std::string::npos ? value : value.substr(0, comma) + ", ...]";
}

Changes changed_keys(const Job& job, const Job& earlier, bool (*counts)(const std::string&)) {
  std::map<std::string, std::string> was = job_as_values(earlier);
  std::map<std::string, std::string> now = job_as_values(job);
  for (const auto& [key, value] : was) now.try_emplace(key);
  Changes differences;
  for (const auto& [key, value] : now) {
    if (!counts(key) || was[key] == value) continue;
    differences.push_back({key, key == "model.layer"       ? "the layers have changed"
                                : key == "optimizer.group" ? "the optimizer's groups have changed"
                                                           : fmt::format("{} was {}, and is now {}", key,
                                                                         shown(was[key]), shown(value))});
  }
  // The others may only be defaults that follow from these.
  std::ranges::stable_partition(differences, [&](const Change& each) { return job.sets(each.key); });
  return differences;
}

Changes changed_samples(const PreparedJob& prepared, const Job& earlier,
                        const checkpoint::Checkpoint& checkpoint) {
  const std::uint64_t count = prepared.dataset.train->size();
  std::string text = "the training samples have changed";
  if (checkpoint.sample_count == count) {
    text += fmt::format(": there are still {}, with other values or in another order", with_commas(count));
  } else if (checkpoint.sample_count > 0) {
    text += fmt::format(": there were {}, and there are now {}", with_commas(checkpoint.sample_count),
                        with_commas(count));
  }
  Changes differences = changed_keys(prepared.job, earlier, shapes_the_samples);
  differences.insert(differences.begin(), {"data.train", text});
  return differences;
}

Changes changed_length(const PreparedJob& prepared, const Job& earlier, std::uint64_t step) {
  const Job& job = prepared.job;
  const char* key = job.train.steps > 0 ? "train.steps" : "train.epochs";
  const std::uint64_t total = prepared.batches().total_steps();
  if (total < step) return {{key, fmt::format("the run is at step {}, and the job ends at {}", step, total)}};
  const std::uint64_t earlier_total =
      BatchSchedule(earlier.train, prepared.dataset.train->size()).total_steps();
  const auto has_decayed = [&](const optimizers::OptimizerSettings& optimizer) {
    return optimizer.schedule != optimizers::Schedule::kConstant &&
           optimizer.schedule != optimizers::Schedule::kPlateau && step > optimizer.warmup;
  };
  if (total == earlier_total || std::ranges::none_of(all_optimizer_settings(job), has_decayed)) return {};
  return {
      {key, fmt::format("the rate's schedule spanned {} steps, and {} would change the steps already done",
                        earlier_total, total)}};
}

Changes changed_start(const PreparedJob& prepared, const checkpoint::Checkpoint& checkpoint) {
  const std::optional<WarmStart> earlier =
      ModelSpec::from_json(checkpoint.model, {checkpoint.folder}).warm_start;
  const std::optional<WarmStart>& now = prepared.model.warm_start;
  if (earlier.has_value() != now.has_value())
    return {{"model.init", now ? "the run did not start from model.init"
                               : "the run started from model.init, which is no longer set"}};
  const char* const key = prepared.job.model.start_key();
  if (earlier && now && earlier->digest != now->digest)
    return {{key, fmt::format("{} holds other weights than the run started from", key)}};
  return {};
}

// Without early stopping or a plateau to watch for, validation decides nothing.
Changes changed_stopping(const PreparedJob& prepared, const Job& earlier,
                         const checkpoint::Checkpoint& checkpoint) {
  const TrainSettings& train = prepared.job.train;
  if (!follows_validation(prepared.job) || !follows_validation(earlier)) return {};
  Changes differences =
      changed_keys(prepared.job, earlier, [](const std::string& key) { return key == "train.eval_every"; });
  if (train.early_stop.patience < earlier.train.early_stop.patience) {
    differences.push_back(
        {"train.early_stop.patience", fmt::format("train.early_stop.patience was {}, and can only be raised",
                                                  earlier.train.early_stop.patience)});
  }
  if (checkpoint.validation && checkpoint.validation->data_digest != prepared.dataset.valid_digest)
    differences.push_back({"data.valid", "the validation samples have changed"});
  return differences;
}

void keep_edition(Job& job, const std::string& folder) {
  if (job.sets("edition") || !storage::real_files().is_folder(folder)) return;
  const checkpoint::CheckpointDir checkpoints(storage::real_files(), folder);
  for (const std::uint64_t step : checkpoints.steps()) {
    try {
      job.data.edition = parse_stored_job(checkpoints.read(step).job, folder).data.edition;
      return;
    } catch (const Error& damage) {
      log_debug(damage.what());  // Whoever chooses the checkpoint to go on from reports it.
    }
  }
}

void keep_arrivals(DataSpec& data, const std::string& folder) {
  const std::string own = storage::full_path(folder + "/" + output::kArrivalsFolder);
  if (!data.follow || !follow::holds_arrivals(own)) return;
  // A replay that is resumed stays one.
  if (data.replay && !storage::is_same_place(*data.replay, own) && follow::holds_arrivals(*data.replay))
    return;
  data.replay = own;
  data.follows_on = true;
}

}  // namespace

void keep_past_of_run(Job& job, const std::string& folder) {
  keep_edition(job, folder);
  keep_arrivals(job.data, folder);
}

void refuse_changed_past(const PreparedJob& prepared, const checkpoint::Checkpoint& checkpoint,
                         const std::string& action, const std::string& remedy) {
  const Job& job = prepared.job;
  const Job earlier = parse_stored_job(checkpoint.job, checkpoint.folder);
  Changes differences = changed_keys(job, earlier, shapes_the_past);
  if (checkpoint.data_digest != prepared.dataset.train_digest) {
    const Changes samples = changed_samples(prepared, earlier, checkpoint);
    const auto defaults =
        std::ranges::find_if(differences, [&](const auto& each) { return !job.sets(each.key); });
    differences.insert(defaults, samples.begin(), samples.end());
  }
  for (const Changes& more :
       {changed_start(prepared, checkpoint), changed_stopping(prepared, earlier, checkpoint)})
    differences.insert(differences.end(), more.begin(), more.end());
  if (differences.empty()) differences = changed_length(prepared, earlier, checkpoint.progress.step);
  if (differences.empty()) return;
  std::string cause = fmt::format("cannot {}: {}", action, differences[0].text);
  for (std::size_t i = 1; i < differences.size(); ++i) cause += "\n  also: " + differences[i].text;
  throw bad_input(job.origin_of(differences[0].key), cause, remedy);
}

}  // namespace lockstep::run
