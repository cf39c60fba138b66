#include "tests/simulator/process.h"

#include <algorithm>

namespace lockstep::sim {
namespace {

using namespace std::chrono_literals;

constexpr Duration kProgressEvery = 100ms;

}  // namespace

struct Process::Thread {
  std::deque<Task> tasks;
  bool awake = false;
  bool hung = false;
};

class Process::Queue final : public WorkQueue {
 public:
  explicit Queue(Process& process)
      : process_(process), thread_(process.threads_.emplace_back(std::make_shared<Thread>())) {}
  ~Queue() override {
    std::erase(process_.threads_, thread_);
    std::exchange(thread_->tasks, {}).clear();
  }

  void push(Task task) override {
    thread_->tasks.push_back(std::move(task));
    process_.wake(thread_);
  }

 private:
  Process& process_;
  std::shared_ptr<Thread> thread_;
};

Process::Process(Scheduler& scheduler, Disk& disk, std::string name, std::size_t host)
    : task_time([&scheduler] { return scheduler.dice().spread(10us, 1ms); }),
      scheduler_(scheduler),
      name_(std::move(name)),
      host_(host),
      files_(disk.mount(host, [this](const std::string& path) {
        if (alive_ && on_disk_change) on_disk_change(path);
        if (!alive_) throw failure("the process is dead");
      })) {}

Process::~Process() { alive_ = false; }

void Process::post(Task task) {
  if (!alive_) return;
  mailbox_.push_back(std::move(task));
  wake_actors();
}

void Process::after(Duration delay, Task task) {
  scheduler_.after(delay, [this, task = std::move(task)]() mutable { post(std::move(task)); });
}

std::unique_ptr<WorkQueue> Process::make_queue(const std::string& /*name*/) {
  return std::make_unique<Queue>(*this);
}

void Process::wake_actors() {
  if (mailbox_.empty() || !is_running() || std::exchange(actors_awake_, true)) return;
  // Now and then the system keeps the thread waiting, and its messages pile up.
  Dice& dice = scheduler_.dice();
  scheduler_.after(dice.one_in(100) ? dice.spread(100us, 10ms) : dice.spread(1us, 20us), [this] {
    if (is_running()) {
      const Task task = std::move(mailbox_.front());
      mailbox_.pop_front();
      task();
    }
    actors_awake_ = false;
    wake_actors();
  });
}

void Process::wake(const std::shared_ptr<Thread>& thread) {
  if (!thread->tasks.empty() && !std::exchange(thread->awake, true)) work(thread, task_time());
}

void Process::work(const std::shared_ptr<Thread>& thread, Duration left) {
  const Duration slice = std::min(left, kProgressEvery);
  scheduler_.after(slice, [this, thread, left = left - slice] {
    if (!is_running() || thread->hung || thread->tasks.empty()) {
      thread->awake = false;
    } else if (left > 0s) {
      if (on_progress) on_progress();
      work(thread, left);
    } else {
      const Task task = std::move(thread->tasks.front());
      thread->tasks.pop_front();
      task();
      thread->awake = false;
      wake(thread);
    }
  });
}

void Process::kill() {
  alive_ = false;
  std::exchange(mailbox_, {}).clear();
}

void Process::set_frozen(bool frozen) {
  frozen_ = frozen;
  if (frozen) return;
  wake_actors();
  for (const auto& thread : threads_) wake(thread);
}

void Process::hang(std::size_t which) {
  if (!threads_.empty()) threads_[which % threads_.size()]->hung = true;
}

void Process::unhang() {
  for (const auto& thread : threads_) {
    thread->hung = false;
    wake(thread);
  }
}

bool Process::is_hung() const {
  return std::ranges::any_of(threads_, [](const auto& thread) { return thread->hung; });
}

}  // namespace lockstep::sim
