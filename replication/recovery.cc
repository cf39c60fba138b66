#include "replication/recovery.h"

#include <algorithm>
#include <map>

#include "store/tables/placement.h"

namespace lockstep {
namespace {

using Verdicts = std::map<std::uint64_t, message::Verdict>;  // By the step that they lead to.

std::optional<std::vector<message::Verdict>> way_to(std::uint64_t step, const message::Fenced& report,
                                                    const Verdicts& known) {
  if (step < report.tally.step || step > report.reach) return std::nullopt;
  std::vector<message::Verdict> way;
  for (std::uint64_t at = report.tally.step; at < step; ++at) {
    const auto verdict = known.find(at + 1);
    if (verdict == known.end()) return std::nullopt;
    way.push_back(verdict->second);
  }
  return way;
}

}  // namespace

std::optional<Recovery> find_recovery(std::span<const message::Fenced> reports, std::uint32_t ran,
                                      std::span<const message::Verdict> verdicts) {
  for (const message::Fenced& report : reports) ran = std::max(ran, report.ran);
  // Training has gone on without the others, and in a job that is not repeatable it took another path.
  const auto is_current = [&](const message::Fenced& report) { return report.started >= std::max(ran, 1U); };

  Verdicts known;
  std::map<std::uint64_t, message::Tally, std::greater<>> steps;
  for (const message::Verdict& verdict : verdicts) {
    known.emplace(verdict.after.step, verdict);
    steps.emplace(verdict.after.step, verdict.after);
  }
  for (const message::Fenced& report : reports) {
    if (!is_current(report)) continue;
    for (const message::Verdict& verdict : report.verdicts) known.emplace(verdict.after.step, verdict);
    steps.insert_or_assign(report.tally.step, report.tally);
  }

  for (const auto& [step, tally] : steps) {
    Recovery recovery{tally};
    SlotSet covered;
    for (const message::Fenced& report : reports) {
      recovery.catch_up.push_back(is_current(report) ? way_to(step, report, known) : std::nullopt);
      if (recovery.catch_up.back()) covered |= slot_set(report.held);
    }
    if (covered.all()) return recovery;
  }
  return std::nullopt;
}

}  // namespace lockstep
