#include "ops/kernels/cuda/recorder.h"

#include <algorithm>
#include <string_view>

#include "base/log.h"

namespace lockstep::gpu {
namespace {

constexpr size_t kMostScripts = 32;
constexpr size_t kMostScriptsOfOneForm = 4;
constexpr size_t kMostIdleRecordings = 8;

template <class Visitor, class AnyTask>
auto visit_task(const Visitor& visitor, AnyTask& task) {
  auto* const launch = std::get_if<Launch>(&task);
  return launch != nullptr ? std::visit(visitor, *launch) : visitor(std::get<Product>(task));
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
  const auto& product = std::get<Product>(one);
  const auto& another = std::get<Product>(other);
  return product.lanes == another.lanes && product.lane_shape() == another.lane_shape();
}

size_t count_differences(const std::vector<Task>& one, const std::vector<Task>& other) {
  size_t count = 0;
  for (size_t i = 0; i < one.size(); ++i) count += arguments_of(one[i]) != arguments_of(other[i]) ? 1 : 0;
  return count;
}

}  // namespace

// A dropped block must not go back to the device, which could give it to work that runs before the recording.
// The first free block of a size is taken, so the same requests get the same addresses.
class Recorder::Scratch final : public Device {
 public:
  explicit Scratch(Device& device) : device_(device) {}

  std::string kind() const override { return device_.kind(); }
  std::string processor() const override { return device_.processor(); }

  Bytes allocate_bytes(size_t size) override {
    if (size == 0) return {};
    auto block = std::ranges::find_if(blocks_, [&](const std::shared_ptr<Block>& each) {
      return each.use_count() == 1 && each->bytes.size() == size;
    });
    if (block == blocks_.end())
      block = blocks_.insert(block, std::make_shared<Block>(Block{device_.allocate_bytes(size)}));
    (*block)->idle_recordings = 0;
    return {*block, (*block)->bytes.data(), size};
  }

  // Once a recording has been issued.
  void give_back_idle_blocks() {
    std::erase_if(blocks_, [](const std::shared_ptr<Block>& block) {
      return block->idle_recordings++ > kMostIdleRecordings;
    });
  }

  void zero(const Bytes& /*target*/) override { refuse(); }
  void copy(const Bytes& /*source*/, const Bytes& /*target*/) override { refuse(); }
  Bytes upload_bytes(const Bytes& /*host*/) override { return refuse(); }
  Bytes download_bytes(const Bytes& /*device*/) override { return refuse(); }
  void finish() override { refuse(); }

 private:
  struct Block {
    Bytes bytes;
    size_t idle_recordings = 0;
  };

  static Bytes refuse() {
    require(false, "a recording has only kernels and products");
    return {};
  }

  Device& device_;
  std::vector<std::shared_ptr<Block>> blocks_;
};

class Recorder::Notebook final : public Queue {
 public:
  Notebook(Queue& queue, std::vector<Task>& tasks) : queue_(queue), tasks_(tasks) { tasks_.clear(); }

  void launch(const Launch& kernel) override { clear_padding(tasks_.emplace_back(kernel)); }
  bool takes(const Product& product) override { return queue_.takes(product); }
  void multiply(const Product& product) override { clear_padding(tasks_.emplace_back(product)); }

 private:
  Queue& queue_;
  std::vector<Task>& tasks_;
};

Recorder::Recorder(Launcher target) : target_(target), scratch_(std::make_unique<Scratch>(target.device)) {}

Recorder::~Recorder() = default;

void Recorder::record(const std::function<void(const Launcher&)>& work) {
  std::unique_lock lock(mutex_);
  if (!can_replay_) {
    lock.unlock();
    return work(target_);
  }
  Notebook notebook(target_.queue, tasks_);
  work({*scratch_, notebook});
  Replay* replay = nullptr;
  try {
    replay = replay_of(tasks_);
  } catch (const Error& error) {
    log_line("warning: " + falling_back(error.cause(), "launching kernels one by one"));
  }
  if (replay != nullptr) {
    replay->launch();
    return scratch_->give_back_idle_blocks();
  }
  for (const Task& task : tasks_) target_.queue.issue(task);
  can_replay_ = false;
  scripts_.clear();
  scratch_.reset();
}

// Runs that take turns, as over two buffers or two sets of lanes, each get a script.
Replay* Recorder::replay_of(const std::vector<Task>& tasks) {
  auto nearest = scripts_.end();
  size_t fewest = SIZE_MAX;
  size_t of_its_form = 0;
  for (auto script = scripts_.begin(); script != scripts_.end(); ++script) {
    if (!std::ranges::equal(script->tasks, tasks, have_one_form)) continue;
    ++of_its_form;
    if (const size_t count = count_differences(script->tasks, tasks); count < fewest) {
      fewest = count;
      nearest = script;
    }
  }
  if (fewest > tasks.size() / 2 && of_its_form < kMostScriptsOfOneForm) {
    if (scripts_.size() == kMostScripts) scripts_.pop_back();
    return scripts_.emplace_front(Script{tasks, target_.queue.prepare(tasks)}).replay.get();
  }
  scripts_.splice(scripts_.begin(), scripts_, nearest);
  for (size_t place = 0; place < tasks.size(); ++place) {
    if (arguments_of(nearest->tasks[place]) == arguments_of(tasks[place])) continue;
    nearest->replay->change(place, tasks[place]);
    nearest->tasks[place] = tasks[place];
  }
  return nearest->replay.get();
}

}  // namespace lockstep::gpu
