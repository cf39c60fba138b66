#pragma once

#include <functional>
#include <map>
#include <span>

#include "base/parameter_slice.h"
#include "job/init/initial_weights.h"

namespace lockstep::init {

// The weights of a checkpoint or of safetensors files, by name.
class InitialWeights::Source {
 public:
  // What only a checkpoint has.
  struct State {
    bool has_groups = false;
    optimizers::OptimizerSettings dense_optimizer;
    optimizers::OptimizerSettings table_optimizer;
    std::uint64_t dense_updates = 0;
    std::uint64_t table_updates = 0;
  };
  using TakeRows = std::function<void(const TableRows&)>;

  static std::unique_ptr<const Source> open(storage::Files& files, const std::string& path,
                                            const Origin& where);
  virtual ~Source() = default;

  // Plane 0 is the weights, and each later one is a state of the optimizer.
  virtual void read_dense(const std::string& name, std::size_t plane, std::size_t first,
                          std::span<float> values) const = 0;
  // Hands over pieces that have, among others, all the rows of `slots`, with any state and ages.
  virtual void read_rows(const std::string& table, const tables::SlotSet& slots,
                         const TakeRows& take) const = 0;
  virtual void read_waiting(const std::string& /*table*/, const tables::SlotSet& /*slots*/,
                            const TakeRows& /*take*/) const {}

  std::optional<ModelSpec> spec;
  Hash128 digest;
  std::optional<State> state;
  std::map<std::string, std::vector<std::size_t>> shapes;  // Of the dense weights.
  std::map<std::string, std::size_t> widths;               // Of the tables.
};

}  // namespace lockstep::init
