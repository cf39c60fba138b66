#pragma once

#include <cstdint>

#include "ops/kernels/cuda/octet.h"
#include "ops/kernels/cuda/row_hash.h"
#include "ops/kernels/owner_kernels.h"

// The GPU's kernels for a gradient's norm and fingerprint. Both are sums of whole numbers, so threads may add
// to them in any order.
namespace lockstep::gpu {

struct ClearMeasuresCell {
  kernel::Measures* result = nullptr;

  LOCKSTEP_DEVICE void operator()(size_t /*only*/, size_t /*column*/) const { *result = {}; }
};

// A thread takes a row. A block sums its rows in shared memory, and then adds that to the result.
struct MeasureRows {
  static constexpr unsigned kBlocksAtOnce = 2;
  static constexpr unsigned kDigits = numeric::ExactSum::kDigits;

  struct Shared {
    std::uint64_t words[kDigits + 2];  // The digits, and then the hash.
  };

  kernel::Measure args;

  LOCKSTEP_HOST_DEVICE size_t tiles() const { return ceil_div(args.x.rows, kBlockThreads); }

  LOCKSTEP_DEVICE float squared_norm(size_t row) const {
    return octet_row_sum(0, args.x.width, [&](size_t column) {
      Octet x = load(args.x, spot_at(row, column, args.x.width));
      for_octet([&](unsigned i) { x[i] *= x[i]; });
      return x;
    });
  }

  LOCKSTEP_DEVICE static void add_hash(std::uint64_t* low, std::uint64_t* high, const Hash128& hash) {
    const bool carries = atomic_add(low, hash.low) + hash.low < hash.low;
    atomic_add(high, hash.high + (carries ? 1 : 0));
  }

  template <class Block>
  LOCKSTEP_DEVICE void run(const Block& block, Shared& shared, size_t tile) const {
    if (tile * kBlockThreads >= args.rows()) return;
    std::uint64_t* words = shared.words;
    block.phase([&](unsigned thread) {
      if (thread < kDigits + 2) words[thread] = 0;
    });
    block.phase([&](unsigned thread) {
      const size_t row = tile * kBlockThreads + thread;
      if (row >= args.rows()) return;
      const numeric::ExactSum::Term term(
          kernel::same_bits<std::uint32_t>(args.of_losses ? args.x(row, 0) : squared_norm(row)));
      if (!term.finite) args.result->sum.finite = false;
      atomic_add(&words[term.digit], term.low());
      atomic_add(&words[term.digit + 1], term.high());
      if (!args.of_losses)
        add_hash(&words[kDigits], &words[kDigits + 1],
                 RowHash(args.x.row(row), args.x.width, args.seed(row))());
    });
    block.each([&](unsigned thread) {
      // A kernel cannot call std::array's members.
      if (thread < kDigits)
        atomic_add(reinterpret_cast<std::uint64_t*>(&args.result->sum.digits) + thread, words[thread]);
      Hash128& hash = args.result->fingerprint;
      if (thread == kDigits) add_hash(&hash.low, &hash.high, {words[kDigits], words[kDigits + 1]});
    });
  }
};

}  // namespace lockstep::gpu
