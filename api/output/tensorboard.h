#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// The records of a TensorBoard event file: TFRecord framing around the few fields of tensorflow.Event that
// scalars need, which is too little to be worth linking Protocol Buffers for.
namespace lockstep::output::tensorboard {

// A file's first records. Readers drop what earlier files hold from `first_step` on.
std::string opening(double wall_time, std::uint64_t first_step);
std::string scalars(double wall_time, std::uint64_t step,
                    std::span<const std::pair<std::string_view, double>> values);

std::uint32_t crc32c(std::string_view data);

}  // namespace lockstep::output::tensorboard
