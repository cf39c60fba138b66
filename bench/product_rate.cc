// Prints the most GFLOP/s that all cores together reach in oneDNN, on products that stay in their caches.

#include <fmt/format.h>

#include <chrono>
#include <numeric>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "devices/thread_pool.h"
#include "ops/kernels/cpu/library_product.h"

namespace lockstep {
namespace {

constexpr std::size_t kRows = 192;
constexpr std::size_t kDepth = 384;
constexpr std::size_t kWidth = 256;

double best_rate(Precision precision) {
  using Clock = std::chrono::steady_clock;
  constexpr int kCalls = 100;
  const cpu::PackedShape shape{kDepth, kWidth, precision};
  const auto floats = Array<float>::filled(kDepth * kWidth, 1);
  const auto halves = Array<std::uint16_t>::filled(kRows * kDepth, 0x3F80);
  const auto result = Array<float>::allocate(kRows * kWidth);
  const Bytes packed = Bytes::allocate(cpu::packed_size(shape));
  cpu::pack(shape, floats.data(), kWidth, 1, packed.data());
  const cpu::Factor left = precision == Precision::kBf16
                               ? cpu::Factor(cpu::HalfMatrix{halves.data(), kRows, kDepth, kDepth})
                               : cpu::Factor(packed_matrix(floats.data(), kRows, kDepth));
  double best = 0;
  for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
    const auto start = Clock::now();
    for (int call = 0; call < kCalls; ++call)
      cpu::multiply_packed(left, packed.data(), nullptr, packed_matrix(result.data(), kRows, kWidth));
    const std::chrono::duration<double, std::nano> time = Clock::now() - start;
    best = std::max(best, 2.0 * kRows * kDepth * kWidth * kCalls / time.count());
  }
  return best;
}

}  // namespace
}  // namespace lockstep

int main(int count, char** words) try {
  using namespace lockstep;
  const bool bf16 = count > 1 && std::string_view(words[1]) == "bf16" && cpu::multiplies_bf16();
  std::vector<double> rates(available_cores());
  parallel_for(rates.size(), [&](std::size_t core) {
    rates[core] = best_rate(bf16 ? Precision::kBf16 : Precision::kFp32);
  });
  fmt::print("{{\"gflops\": {:.0f}}}\n", std::reduce(rates.begin(), rates.end()));
} catch (...) {
  return 1;
}
