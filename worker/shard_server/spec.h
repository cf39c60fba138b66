#pragma once

#include <cstdint>
#include <string>

#include "store/shard.h"
#include "transport/messages/servers.capnp.h"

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

inline bool has_lanes(const TensorSpec& spec) { return spec.lanes > 0; }
// The floats of its dense vector, which is whole blocks.
std::size_t dense_size_of(const TensorSpec& spec);
// Such as `table "words"`.
std::string title_of(const TensorSpec& spec);
// No number of pushes within this of zero can make a weight or its optimizer's state infinite.
float largest_gradient(const TensorSpec& spec);

TensorSpec at_rate(TensorSpec spec, double rate);

// Null if there is none.
const TensorEntry* find_tensor(const std::vector<TensorEntry>& tensors, const std::string& name);

// These throw bad_input.
void check_spec(const TensorSpec& spec);
// Also refuses options that make weights overflow whatever is pushed. A save may hold those.
void check_new_spec(const TensorSpec& spec);
// `start` is what a new tensor holds: nothing, the whole of a dense one, or rows for distinct ids.
void check_start(const TensorSpec& spec, const ParameterSlice& start);

WeightLayout layout_of(const TensorSpec& spec);
// It has the tensor alone, with `start` as the first values of a dense one.
Shard::Setup shard_setup(const TensorSpec& spec, std::shared_ptr<Kernels> kernels,
                         const ParameterSlice& start = {});
// These slots of a new tensor. It throws if `start` does not fit.
std::shared_ptr<Shard> new_shard(const TensorSpec& spec, const std::shared_ptr<Kernels>& kernels,
                                 const tables::SlotSet& slots, const ParameterSlice& start);
// Forgets all rows and their state, and takes these.
void start_afresh(Shard& shard, const TableRows& rows);

// Some ranges, each of which lies within one of the pieces. Nothing is copied.
std::vector<DensePiece> dense_in(const std::vector<DensePiece>& pieces,
                                 const std::vector<tables::DenseRange>& ranges);

}  // namespace lockstep::servers
