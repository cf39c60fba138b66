#include "job/optimizer_groups.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"
#include "job/defaults.h"

namespace lockstep {
namespace {

using optimizers::OptimizerSettings;
using optimizers::WeightKind;

// A layer's name stands for all its weights.
bool matches_weight(const std::string& pattern, const std::string& name) {
  return pattern == name || pattern == name.substr(0, name.rfind('.')) ||
         fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

// With another kind, a group inherits only what any kind means alike.
OptimizerSettings settings_of_group(const Job& job, const OptimizerGroup& group, WeightKind weights) {
  if (group.frozen) return {.kind = "sgd"};
  const OptimizerSettings& usual = weights == WeightKind::kTable ? job.table_optimizer : job.optimizer;
  OptimizerSettings settings = usual;
  if (group.keys.contains("kind") && group.settings.kind != usual.kind) {
    settings = default_settings(group.settings.kind, job.model, weights);
    std::tie(settings.warmup, settings.schedule, settings.plateau_factor) =
        std::tie(usual.warmup, usual.schedule, usual.plateau_factor);
  }
  const auto take = [&](const char* key, auto OptimizerSettings::* field) {
    if (group.keys.contains(key)) settings.*field = group.settings.*field;
  };
  take("rate", &OptimizerSettings::rate);
  if (usual.rate > 0) settings.final_rate = usual.final_rate * (settings.rate / usual.rate);
  take("momentum", &OptimizerSettings::momentum);
  take("betas", &OptimizerSettings::betas);
  take("epsilon", &OptimizerSettings::epsilon);
  take("weight_decay", &OptimizerSettings::weight_decay);
  take("l1", &OptimizerSettings::l1);
  take("l2", &OptimizerSettings::l2);
  take("warmup", &OptimizerSettings::warmup);
  take("schedule", &OptimizerSettings::schedule);
  take("final_rate", &OptimizerSettings::final_rate);
  take("plateau_factor", &OptimizerSettings::plateau_factor);
  const optimizers::OptimizerKind& kind = optimizers::optimizer_kind(settings.kind);
  if (!kind.has_momentum) settings.momentum = 0;
  if (!kind.has_penalties) settings.l1 = settings.l2 = 0;
  return settings;
}

// A language model's norms and biases decay only in a group that sets a weight_decay of its own.
bool is_spared_decay(const Job& job, const Parameter& parameter) {
  if (!is_language_model(job.model.kind) || job.is_of_first_edition() || parameter.shape.size() > 1)
    return false;
  if (parameter.group >= group_of_averages(job)) return job.optimizer.weight_decay > 0;
  return !job.groups[parameter.group / 2].keys.contains("weight_decay");
}

}  // namespace

void assign_groups(const Job& job, WeightLayout& layout) {
  std::vector<std::string> names;
  const auto assign = [&](auto& weight, const std::string& name, std::size_t offset) {
    names.push_back(name);
    const auto group = std::ranges::find_if(job.groups, [&](const OptimizerGroup& each) {
      return std::ranges::any_of(each.match,
                                 [&](const std::string& pattern) { return matches_weight(pattern, name); });
    });
    if (group == job.groups.end()) return;
    weight.group = 2 * static_cast<std::size_t>(group - job.groups.begin()) + offset;
    weight.is_frozen = group->frozen;
  };
  for (Parameter& parameter : layout.parameters) {
    const bool is_constant = parameter.is_frozen;
    assign(parameter, parameter.name, 0);
    // Plain SGD leaves a constant alone, since its gradient is zero.
    if (is_constant || (parameter.is_running_average && !parameter.is_frozen))
      parameter.group = group_of_averages(job);
    parameter.is_frozen = parameter.is_frozen || is_constant;
    parameter.decays = !is_spared_decay(job, parameter);
  }
  for (TableSpec& table : layout.tables) assign(table, table.name + ".rows", 1);

  for (const OptimizerGroup& group : job.groups) {
    for (const std::string& pattern : group.match) {
      if (std::ranges::any_of(names, [&](const std::string& name) { return matches_weight(pattern, name); }))
        continue;
      throw bad_input(group.where, fmt::format("no weight's name matches {}", quoted_text(pattern)),
                      suggest(pattern, names));
    }
  }
  const auto stays = [](const Parameter& each) { return each.is_frozen || each.is_running_average; };
  if (!job.groups.empty() && std::ranges::all_of(layout.parameters, stays) &&
      std::ranges::all_of(layout.tables, &TableSpec::is_frozen))
    throw bad_input(job.groups[0].where, "every weight is frozen, so there is nothing to learn",
                    "match fewer of them");
}

std::vector<optimizers::Optimizer> group_optimizers(const Job& job, std::uint64_t total_steps) {
  std::vector<optimizers::Optimizer> all;
  for (const OptimizerGroup& group : job.groups) {
    for (const WeightKind weights : {WeightKind::kDense, WeightKind::kTable})
      all.emplace_back(settings_of_group(job, group, weights), weights, total_steps);
  }
  // A running average moves a tenth of the way to each batch's statistic, as PyTorch's does.
  all.emplace_back(OptimizerSettings{.kind = "sgd", .rate = 0.1}, WeightKind::kDense, total_steps);
  return all;
}

std::vector<OptimizerSettings> all_optimizer_settings(const Job& job) {
  std::vector<OptimizerSettings> all{job.optimizer, job.table_optimizer};
  for (const OptimizerGroup& group : job.groups)
    all.push_back(settings_of_group(job, group, WeightKind::kDense));
  return all;
}

bool Job::watches_for_plateaus() const {
  return std::ranges::count(all_optimizer_settings(*this), optimizers::Schedule::kPlateau,
                            &OptimizerSettings::schedule) > 0;
}

}  // namespace lockstep
