#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace lockstep::optimizers {

enum class Schedule : std::uint8_t { kConstant, kCosine, kLinear, kPlateau };

struct OptimizerSettings {
  std::string kind = "adam";  // One of optimizer_names().
  double rate = 0;
  double momentum = 0;
  std::array<double, 2> betas = {0.9, 0.999};
  double epsilon = 0;
  double weight_decay = 0;
  double l1 = 0;
  double l2 = 0;
  double clip = 0;  // 0 for none. For the tables, 0 leaves them under the dense clip.
  std::uint64_t warmup = 0;
  Schedule schedule = Schedule::kConstant;
  double final_rate = 0;
  double plateau_factor = 0.5;
};

}  // namespace lockstep::optimizers
