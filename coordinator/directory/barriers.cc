#include "coordinator/directory/barriers.h"

#include <fmt/format.h>

#include "base/text.h"

namespace lockstep::servers {

void Barriers::arrive(Caller caller, const Barrier& barrier) {
  if (barrier.count == 0 || barrier.count > kMostClients || barrier.name.size() > kLongestName) {
    throw bad_input({}, fmt::format("a barrier is for 1 to {} clients, and its name has at most {} bytes",
                                    with_commas(kMostClients), kLongestName));
  }
  if (!meetings_.contains(barrier.name) && meetings_.size() >= kMostClients)
    throw failure("too many barriers are open");
  Meeting& meeting = meetings_.try_emplace(barrier.name, Meeting{barrier.count}).first->second;
  if (meeting.count != barrier.count) {
    throw bad_input({}, fmt::format("others wait at the barrier {} for {} clients, not {}",
                                    quoted_text(barrier.name), meeting.count, barrier.count));
  }
  meeting.arrived.push_back(caller);
  if (meeting.arrived.size() < meeting.count) return;
  for (const Caller each : meeting.arrived) respond(network_, each);
  meetings_.erase(barrier.name);
}

void Barriers::withdraw(Caller caller) {
  for (auto& [name, meeting] : meetings_)
    std::erase_if(meeting.arrived, [&](Caller each) { return caller.covers(each); });
  std::erase_if(meetings_, [](const auto& entry) { return entry.second.arrived.empty(); });
}

void Barriers::tick() {
  for (const auto& [name, meeting] : meetings_) {
    const std::string cause =
        fmt::format("{} of {} clients have come", meeting.arrived.size(), meeting.count);
    for (const Caller each : meeting.arrived) network_.send(each.peer, StillWaiting{each.request, cause});
  }
}

}  // namespace lockstep::servers
