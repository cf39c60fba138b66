#pragma once

// Arrays that are sharded over a mesh of devices, and functions that run on every shard. Link with
// -llockstep.
//
// A spec says which axes of the mesh split each dimension of an array: "x, -, y z" splits the first over x,
// leaves the second whole, and splits the third over y and then z. Dimensions left out are whole, and the
// array is repeated along axes left out. A collective's `axes` are written as one such entry: "y z".
//
// Meshes, arrays and maps never change, are cheap to copy, and are safe from any thread. A mistake throws
// std::invalid_argument, and a device's fault std::runtime_error.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

namespace sharding {
struct Access;
struct Devices;
struct Mapping;
struct Shards;
class Trace;
}  // namespace sharding

inline namespace v1 {
namespace mesh {

// Row-major, with no extent of 0. A single number has no dimensions.
using Shape = std::vector<std::size_t>;

struct Axis {
  std::string name;
  std::size_t size = 1;
};

// Its shards stay on their devices for as long as it lives.
class ShardedArray {
 public:
  const Shape& shape() const;
  const Shape& shard_shape() const;
  const std::string& spec() const;

  // These copy to the host: the whole array; what lies under the leading indices, from only the shards that
  // hold it; and one device's shard.
  std::vector<float> gather() const;
  std::vector<float> at(const std::vector<std::size_t>& indices) const;
  std::vector<float> shard(std::size_t device) const;

 private:
  friend sharding::Access;
  explicit ShardedArray(std::shared_ptr<const sharding::Shards> state) : state_(std::move(state)) {}
  std::shared_ptr<const sharding::Shards> state_;
};

// Devices are numbered row-major over the axes.
class Mesh {
 public:
  // Up to 512 virtual devices, which share the process's cores.
  static Mesh cpu(const std::vector<Axis>& axes);
  // `gpus` are CUDA's numbers for the devices: 0, 1, 2 and so on if there are none.
  static Mesh cuda(const std::vector<Axis>& axes, std::vector<int> gpus = {});

  const std::vector<Axis>& axes() const;
  std::size_t size() const;

  // Copies a whole array from the host.
  ShardedArray place(std::span<const float> values, const Shape& shape, std::string_view spec) const;
  // A call may return before its GPUs have finished. This waits for them, as reading an array does.
  void wait() const;

 private:
  friend sharding::Access;
  explicit Mesh(std::shared_ptr<const sharding::Devices> state) : state_(std::move(state)) {}
  std::shared_ptr<const sharding::Devices> state_;
};

// What runs is kFloat32. The other types are for roofline().
enum class Type : std::uint8_t { kFloat32, kFloat16, kBFloat16, kInt32, kInt8 };

// One shard of an array, while a map's body is being traced. It is of no use once the body has returned.
class Value {
 public:
  Shape shape() const;

 private:
  friend sharding::Access;
  Value(std::shared_ptr<sharding::Trace> trace, std::size_t node) : trace_(std::move(trace)), node_(node) {}
  std::shared_ptr<sharding::Trace> trace_;
  std::size_t node_;
};

using Values = std::vector<Value>;
using Body = std::function<Values(const Values&)>;

// Elementwise. Shapes broadcast as NumPy's do.
Value operator+(const Value& left, const Value& right);
Value operator-(const Value& left, const Value& right);
Value operator*(const Value& left, const Value& right);
Value operator/(const Value& left, const Value& right);
Value operator+(const Value& left, float right);
Value operator-(const Value& left, float right);
Value operator*(const Value& left, float right);
Value operator/(const Value& left, float right);
Value operator+(float left, const Value& right);
Value operator-(float left, const Value& right);
Value operator*(float left, const Value& right);
Value operator/(float left, const Value& right);
Value minimum(const Value& left, const Value& right);
Value maximum(const Value& left, const Value& right);
Value relu(const Value& x);
Value sigmoid(const Value& x);
Value tanh(const Value& x);
Value gelu(const Value& x);
Value cast(const Value& x, Type type);

Value reshape(const Value& x, const Shape& shape);
// Dimension i of the result is dimension order[i] of x.
Value transpose(const Value& x, const std::vector<std::size_t>& order);
Value slice(const Value& x, std::size_t dim, std::size_t begin, std::size_t end);
Value concat(const Values& parts, std::size_t dim);
// Along a new first dimension.
Value stack(const Values& parts);
// Of all elements, or along one dimension, which goes away.
Value sum(const Value& x);
Value sum(const Value& x, std::size_t dim);

Value matmul(const Value& left, const Value& right);
// Such as "bij,bjk->bik". Each letter is in two or three of the terms, and at most once in each.
Value einsum(std::string_view formula, const Value& left, const Value& right);

// Collectives, among the devices that differ only along `axes`. Their ranks are row-major over those axes,
// and sums follow the binary tree over the ranks.
Value all_sum(const Value& x, std::string_view axes);
Value all_min(const Value& x, std::string_view axes);
Value all_max(const Value& x, std::string_view axes);
Value all_gather(const Value& x, std::string_view axes, std::size_t dim);
Value reduce_scatter(const Value& x, std::string_view axes, std::size_t dim);
Value all_to_all(const Value& x, std::string_view axes, std::size_t split_dim, std::size_t join_dim);
// From the first rank of each pair to the second. A rank that is sent nothing gets zeros.
Value permute(const Value& x, std::string_view axes,
              const std::vector<std::pair<std::size_t, std::size_t>>& pairs);

// `loss` is one number, and the same on every device. An argument's gradient is sharded as the argument is.
Values gradients(const Value& loss, const Values& with_respect_to);
// body(arguments), of which gradients() keeps only the arguments, and computes again what else it needs.
Values remat(const Body& body, const Values& arguments);

// A whole array, as roofline() needs to know it.
struct ArrayType {
  Shape shape;
  std::string spec;
  Type type = Type::kFloat32;
};

// Which sides of every product stay on the chip.
enum class Pinned : std::uint8_t { kNeither, kLeft, kRight, kBoth };

// What one device pays.
struct Roofline {
  struct Link {
    std::uint64_t bytes = 0;
    std::uint64_t hops = 0;
  };

  std::uint64_t flops = 0;
  std::uint64_t hbm_bytes = 0;
  std::uint64_t peak_hbm_bytes = 0;
  std::map<std::string, Link> links;  // For each axis that a collective names.
};

// Runs a body on every device's shards of its arguments. The body is traced and compiled when a mesh, shapes
// and specs are not in the plan cache, perhaps on several threads at once, and must depend on nothing else.
class ShardMap {
 public:
  // There is a spec for each result, or one for all. Along an axis that its spec leaves out, a result must be
  // the same on every device.
  ShardMap(Body body, std::vector<std::string> result_specs);

  // There is at least one argument, and all are on one mesh.
  std::vector<ShardedArray> operator()(const std::vector<ShardedArray>& arguments) const;

  // These need no devices. The backward pass goes from the results' gradients to all the arguments'.
  Roofline roofline(const std::vector<Axis>& axes, const std::vector<ArrayType>& arguments,
                    Pinned pinned = Pinned::kNeither) const;
  Roofline backward_roofline(const std::vector<Axis>& axes, const std::vector<ArrayType>& arguments,
                             Pinned pinned = Pinned::kNeither) const;

 private:
  std::shared_ptr<const sharding::Mapping> state_;
};

struct PlanCacheCounts {
  std::size_t plans = 0;
  std::uint64_t hits = 0;
  std::uint64_t compiles = 0;
  std::uint64_t evictions = 0;
};

// The process has one cache, of 256 plans to begin with.
void set_plan_cache_capacity(std::size_t plans);
PlanCacheCounts plan_cache_counts();

}  // namespace mesh
}  // namespace v1
}  // namespace lockstep
