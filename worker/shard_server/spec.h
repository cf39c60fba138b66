#pragma once

#include <cstdint>
#include <string>

#include "store/shard.h"

// A parameter server for anyone's model. A Directory places the slots on Servers, and each client's Session
// talks to those that hold what it names. docs/guides/parameter-server.md has the promises, and
// docs/internals/replication.md the way they are kept.
namespace lockstep::servers {

inline constexpr std::size_t kMostTensors = 4096;
inline constexpr std::size_t kLongestName = 200;
inline constexpr std::uint64_t kWidestRow = 65536;
// Of one pull or push, and so of a dense tensor.
inline constexpr std::uint64_t kMostFloats = std::uint64_t{1} << 30;
inline constexpr std::uint32_t kMostLanes = 1024;
inline constexpr std::uint32_t kMostStaleness = 16;

// A table or a dense tensor, as its creator asked for it.
struct Spec {
  std::string name;
  bool dense = false;
  std::uint64_t width = 0;  // Of a row, or of the whole of a dense tensor.

  std::string optimizer;
  double rate = 0;
  double momentum = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;  // 0 for the optimizer's default.
  double weight_decay = 0;
  double l1 = 0;
  double l2 = 0;

  std::uint32_t lanes = 0;  // With none, each push is applied as it arrives.
  std::uint32_t staleness = 0;
  float init_scale = 0;
  std::uint64_t seed = 0;
  std::uint64_t min_count = 0;
  std::uint64_t expire_after = 0;
  std::uint64_t max_rows = 0;

  bool operator==(const Spec&) const = default;

  bool stepped() const { return lanes > 0; }
  // The floats of its dense vector, which is whole blocks.
  std::size_t dense_size() const;
  // Such as `table "words"`.
  std::string title() const;
  // No number of pushes within this of zero can make a weight or its optimizer's state infinite.
  float largest_gradient() const;
};

// These throw bad_input.
void check_spec(const Spec& spec);
// Also refuses options that make weights overflow whatever is pushed. A save may hold those.
void check_new_spec(const Spec& spec);
// `start` is what a new tensor holds: nothing, the whole of a dense one, or rows for distinct ids.
void check_start(const Spec& spec, const ParameterSlice& start);

WeightLayout layout_of(const Spec& spec);
// It has the tensor alone, with `start` as the first values of a dense one.
Shard::Setup shard_setup(const Spec& spec, std::shared_ptr<Kernels> kernels,
                         const ParameterSlice& start = {});
// These slots of a new tensor. It throws if `start` does not fit.
std::shared_ptr<Shard> new_shard(const Spec& spec, const std::shared_ptr<Kernels>& kernels,
                                 const SlotSet& slots, const ParameterSlice& start);

// Some ranges, each of which lies within one of the pieces. Nothing is copied.
std::vector<DensePiece> dense_in(const std::vector<DensePiece>& pieces,
                                 const std::vector<DenseRange>& ranges);

}  // namespace lockstep::servers
