#include "ops/mesh/executable.h"

#include <atomic>
#include <utility>

namespace lockstep::sharding {

// The buffers of one call. Each comes from its device's cache when its step starts, and goes back after its
// last reader, so no order of the steps makes two of them clash.
class Executable::Call {
 public:
  Call(const Executable& executable, const std::vector<mesh::ShardedArray>& arguments)
      : executable_(executable),
        plan_(executable.plan_),
        arguments_(arguments),
        devices_(*Access::shards(arguments[0]).devices),
        slots_(plan_.arguments + plan_.steps.size()),
        buffers_(devices_.banks * slots_),
        held_(devices_.banks * plan_.steps.size()) {
    for (size_t bank = 0; bank < devices_.banks; ++bank) {
      for (Slot slot = 0; slot < plan_.arguments; ++slot)
        buffers_[bank * slots_ + slot] = array(bank, slot).data();
    }
  }

  // A GPU has one stream, so each goes through its steps in order, and they meet for the collectives.
  void run() {
    const size_t count = plan_.steps.size();
    if (devices_.banks == 1 && executable_.side_by_side_ && devices_.group.device(0).kind() == "cpu")
      return executable_.order_.run(
          [this](size_t step) { plan_.steps[step].schedule ? exchange(step) : launch(0, step); });
    for (size_t begin = 0, end = 0; begin < count; begin = ++end) {
      while (end < count && !plan_.steps[end].schedule) ++end;
      const auto launch_all = [&](size_t bank) {
        for (size_t step = begin; step < end; ++step) launch(bank, step);
      };
      if (devices_.banks == 1) {
        launch_all(0);
      } else if (begin < end) {
        devices_.group.each(launch_all);
      }
      if (end < count) exchange(end);
    }
  }

  const Array<float>& array(size_t bank, Slot slot) const {
    return slot < plan_.arguments ? Access::shards(arguments_[slot]).banks[bank]
                                  : held_[bank * plan_.steps.size() + slot - plan_.arguments].floats;
  }

 private:
  struct Held {
    Array<float> floats;
    std::atomic<std::uint32_t> reads = 0;
  };

  float* begin_step(size_t bank, size_t step) {
    Array<float>& floats = held_[bank * plan_.steps.size() + step].floats;
    floats = devices_.group.device(bank).allocate<float>(plan_.steps[step].floats);
    return buffers_[bank * slots_ + plan_.arguments + step] = floats.data();
  }

  void end_step(size_t bank, size_t step) {
    for (const Slot slot : plan_.steps[step].reads) {
      if (slot < plan_.arguments) continue;
      Held& held = held_[bank * plan_.steps.size() + slot - plan_.arguments];
      if (++held.reads == executable_.readers_[slot - plan_.arguments]) held.floats = {};
    }
  }

  void launch(size_t bank, size_t step) {
    if (!plan_.steps[step].launch) return;
    plan_.steps[step].launch({*devices_.group.kernels(bank), bank,
                              std::span(buffers_).subspan(bank * slots_, slots_), begin_step(bank, step)});
    end_step(bank, step);
  }

  void exchange(size_t step) {
    const Step& collective = plan_.steps[step];
    const size_t shards = devices_.shards_per_bank;
    std::vector<float*> inputs(devices_.group.size());
    std::vector<float*> outputs(inputs.size());
    for (size_t bank = 0; bank < devices_.banks; ++bank) {
      const Array<float>& x = array(bank, collective.reads[0]);
      float* y = begin_step(bank, step);
      for (size_t i = 0; i < shards; ++i) {
        inputs[bank + i] = x.data() + i * (x.size() / shards);
        outputs[bank + i] = y + i * (collective.floats / shards);
      }
    }
    devices_.group.run(*collective.schedule, collective.members, inputs, outputs);
    for (size_t bank = 0; bank < devices_.banks; ++bank) end_step(bank, step);
  }

  const Executable& executable_;
  const Steps& plan_;
  const std::vector<mesh::ShardedArray>& arguments_;
  const Devices& devices_;
  size_t slots_;
  std::vector<float*> buffers_;  // By bank, then slot.
  std::vector<Held> held_;       // By bank, then step.
};

Executable::Executable(Steps steps, const std::vector<Layout>& result_layouts)
    : plan_(std::move(steps)), readers_(plan_.steps.size()) {
  // Below these, handing steps to other threads costs more than the steps do.
  constexpr size_t kLeastWork = size_t{1} << 17;
  constexpr size_t kLeastWorkOfStep = size_t{1} << 13;
  const auto steps_among = [&](const std::vector<Slot>& slots) {
    std::vector<size_t> found;
    for (const Slot slot : slots) {
      if (slot >= plan_.arguments) found.push_back(slot - plan_.arguments);
    }
    return found;
  };
  size_t work = 0;
  for (const Step& step : plan_.steps) {
    std::vector<size_t> earlier = steps_among(step.after);
    for (const size_t read : steps_among(step.reads)) {
      ++readers_[read];
      earlier.push_back(read);
    }
    order_.add(std::move(earlier));
    work += step.work;
  }
  for (const size_t result : steps_among(plan_.results)) ++readers_[result];
  side_by_side_ = work >= std::max(kLeastWork, kLeastWorkOfStep * plan_.steps.size());
  result_layouts_.reserve(result_layouts.size());
  for (const Layout& layout : result_layouts) {
    const bool repeats = !result_layouts_.empty() && result_layouts_.back()->key == layout.key;
    result_layouts_.push_back(repeats ? result_layouts_.back() : std::make_shared<Layout>(layout));
  }
}

std::vector<mesh::ShardedArray> Executable::run(const std::vector<mesh::ShardedArray>& arguments) const {
  Call call(*this, arguments);
  call.run();
  const std::shared_ptr<const Devices>& devices = Access::shards(arguments[0]).devices;
  std::vector<mesh::ShardedArray> results;
  results.reserve(plan_.results.size());
  for (size_t i = 0; i < plan_.results.size(); ++i) {
    Shards shards{devices, result_layouts_[i], std::vector<Array<float>>(devices->banks)};
    for (size_t bank = 0; bank < devices->banks; ++bank)
      shards.banks[bank] = call.array(bank, plan_.results[i]);
    results.push_back(Access::array(std::move(shards)));
  }
  return results;
}

}  // namespace lockstep::sharding
