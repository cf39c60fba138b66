#include "ops/kernels/cuda/recorder.h"

#include <algorithm>
#include <string_view>

#include "base/log.h"
#include "base/scatter.h"

namespace lockstep::gpu {
namespace {

constexpr size_t kMostScripts = 32;
constexpr size_t kMostScriptsOfOneForm = 4;
constexpr size_t kMostSeenForms = 16;
constexpr size_t kFewestTasks = 8;
constexpr size_t kMostTasks = size_t{1} << 17U;

template <class Visitor, class AnyTask>
auto visit_task(const Visitor& visitor, AnyTask& task) {
  if (auto* const launch = std::get_if<Launch>(&task)) return std::visit(visitor, *launch);
  auto* const product = std::get_if<Product>(&task);
  return product != nullptr ? visitor(*product) : visitor(std::get<KeySort>(task));
}

// Where the compiler cannot, some tasks only seem to have changed.
void clear_padding([[maybe_unused]] Task& task) {
#if __has_builtin(__builtin_clear_padding)
  visit_task([](auto& arguments) { __builtin_clear_padding(&arguments); }, task);
#endif
}

std::string_view arguments_of(const Task& task) {
  return visit_task(
      [](const auto& arguments) {
        return std::string_view(reinterpret_cast<const char*>(&arguments), sizeof arguments);
      },
      task);
}

// Whether a replay of one can be changed into the other. For another shape the library may launch more
// kernels, and a graph cannot gain a node.
bool have_one_form(const Task& one, const Task& other) {
  if (one.index() != other.index()) return false;
  if (const auto* launch = std::get_if<Launch>(&one))
    return launch->index() == std::get<Launch>(other).index();
  if (const auto* sort = std::get_if<KeySort>(&one)) return sort->count == std::get<KeySort>(other).count;
  const auto& product = std::get<Product>(one);
  const auto& another = std::get<Product>(other);
  return product.lanes == another.lanes && product.lane_shape() == another.lane_shape();
}

// Runs of one form have one hash.
std::uint64_t hash_of_form(const std::vector<Task>& tasks) {
  std::uint64_t hash = 0;
  const auto take = [&](size_t number) { hash = scatter(hash + number + 1); };
  for (const Task& task : tasks) {
    if (const auto* launch = std::get_if<Launch>(&task)) take(launch->index());
    if (const auto* sort = std::get_if<KeySort>(&task)) take(sort->count);
    if (const auto* product = std::get_if<Product>(&task)) std::ranges::for_each(product->lane_shape(), take);
  }
  return hash;
}

size_t count_differences(const std::vector<Task>& one, const std::vector<Task>& other) {
  size_t count = 0;
  for (size_t i = 0; i < one.size(); ++i) count += arguments_of(one[i]) != arguments_of(other[i]) ? 1 : 0;
  return count;
}

}  // namespace

std::shared_ptr<Recorder> Recorder::over(std::shared_ptr<Device> device, std::unique_ptr<Queue> target) {
  std::shared_ptr<Recorder> recorder(new Recorder(std::move(device), std::move(target)));
  recorder->can_replay_ = recorder->device_->follow(recorder);
  return recorder;
}

// Memory may outlive the kernels that were to write it.
Recorder::~Recorder() {
  try {
    if (!has_failed_) issue();
  } catch (const std::exception& error) {
    log_line(std::string("warning: ") + error.what());
  }
}

// Other threads wait meanwhile, so that their launches do not give the run another form in each step.
void Recorder::together(const std::function<void()>& work) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<void> hold = hold_launches();
  work();
  hold.reset();
  if (holds_ == 0) issue();
}

// What is still held when it ends goes with the next launch, copy or wait.
std::shared_ptr<void> Recorder::hold_launches() {
  ++holds_;
  return {this, [self = shared_from_this()](void* /*recorder*/) { --self->holds_; }};
}

bool Recorder::takes(const Product& product) {
  const std::scoped_lock lock(mutex_);
  return target_->takes(product);
}

size_t Recorder::scratch_bytes(const KeySort& sort) {
  const std::scoped_lock lock(mutex_);
  return target_->scratch_bytes(sort);
}

void Recorder::add(const Task& task) {
  const std::scoped_lock lock(mutex_);
  const bool holds = can_replay_ && holds_ > 0;
  if (!holds || tasks_.size() == kMostTasks) issue();
  if (!holds) return target_->issue(task);
  clear_padding(tasks_.emplace_back(task));
  is_empty_ = false;
}

void Recorder::issue() {
  const std::scoped_lock lock(mutex_);
  if (fault_) std::rethrow_exception(fault_);
  if (tasks_.empty()) return;
  Replay* replay = nullptr;
  try {
    replay = replay_of_tasks();
  } catch (const Error& error) {
    log_line("warning: " + falling_back(error.cause(), "launching kernels one by one"));
    can_replay_ = false;
    scripts_.clear();
  }
  try {
    if (replay != nullptr) replay->launch();
    for (size_t i = 0; replay == nullptr && i < tasks_.size(); ++i) target_->issue(tasks_[i]);
  } catch (...) {
    fault_ = std::current_exception();
    has_failed_ = true;
    throw;
  }
  tasks_.clear();
  is_empty_ = true;
}

// Runs that take turns, as over two buffers or two sets of lanes, each get a script.
Replay* Recorder::replay_of_tasks() {
  if (tasks_.size() < kFewestTasks) return nullptr;
  auto nearest = scripts_.end();
  size_t fewest = SIZE_MAX;
  size_t of_its_form = 0;
  for (auto script = scripts_.begin(); script != scripts_.end(); ++script) {
    if (!std::ranges::equal(script->tasks, tasks_, have_one_form)) continue;
    ++of_its_form;
    if (const size_t count = count_differences(script->tasks, tasks_); count < fewest) {
      fewest = count;
      nearest = script;
    }
  }
  // Making a replay costs more than one run saves, and some runs never come again.
  if (of_its_form == 0) {
    const std::uint64_t form = hash_of_form(tasks_);
    if (std::ranges::count(seen_forms_, form) > 0) return new_replay();
    seen_forms_.push_front(form);
    seen_forms_.resize(std::min(seen_forms_.size(), kMostSeenForms));
    return nullptr;
  }
  if (fewest > tasks_.size() / 2 && of_its_form < kMostScriptsOfOneForm) return new_replay();
  scripts_.splice(scripts_.begin(), scripts_, nearest);
  for (size_t place = 0; place < tasks_.size(); ++place) {
    if (arguments_of(nearest->tasks[place]) == arguments_of(tasks_[place])) continue;
    nearest->replay->change(place, tasks_[place]);
    nearest->tasks[place] = tasks_[place];
  }
  return nearest->replay.get();
}

Replay* Recorder::new_replay() {
  std::unique_ptr<Replay> replay = target_->prepare(tasks_);
  can_replay_ = replay != nullptr;
  if (!can_replay_) return nullptr;
  if (scripts_.size() == kMostScripts) scripts_.pop_back();
  return scripts_.emplace_front(Script{tasks_, std::move(replay)}).replay.get();
}

}  // namespace lockstep::gpu
