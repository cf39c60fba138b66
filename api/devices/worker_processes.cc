#include "api/devices/worker_processes.h"

#include <csignal>

namespace lockstep {

std::string WorkerProcesses::start(std::size_t seat) {
  std::string name = "worker-" + std::to_string(++started_);
  std::vector<std::string> words = {"worker",
                                    "--name",
                                    name,
                                    "--device",
                                    devices_[seat],
                                    "--threads",
                                    std::to_string(threads_),
                                    "--coordinator",
                                    coordinator_,
                                    "--token-file",
                                    ChildProcess::kInputPath,
                                    "--member"};
  if (trusted_network_) words.emplace_back("--trusted-member");
  children_.emplace(name, Child{seat, std::make_unique<ChildProcess>(std::move(words), token_.text())});
  return name;
}

void WorkerProcesses::kill(const std::string& name) const {
  if (const auto child = children_.find(name); child != children_.end())
    child->second.process->signal(SIGKILL);
}

std::chrono::nanoseconds WorkerProcesses::time_starved(const std::string& name) const {
  const auto child = children_.find(name);
  return child == children_.end() ? std::chrono::nanoseconds(0) : child->second.process->time_starved();
}

std::vector<WorkerProcesses::Exit> WorkerProcesses::reap() {
  std::vector<Exit> exits;
  std::erase_if(children_, [&](const auto& entry) {
    const auto& [name, child] = entry;
    const std::optional<ChildProcess::Exit> exit = child.process->poll();
    if (!exit) return false;
    peaks_[child.seat] = std::max(peaks_[child.seat], exit->peak_bytes);
    exits.push_back({name, child.seat, exit->how, exit->status});
    return true;
  });
  return exits;
}

void WorkerProcesses::kill_all() {
  for (const auto& [name, child] : children_) child.process->signal(SIGKILL);
  for (const auto& [name, child] : children_) child.process->wait();
  reap();
}

std::uint64_t WorkerProcesses::peak_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [seat, peak] : peaks_) total += peak;
  return total;
}

}  // namespace lockstep
