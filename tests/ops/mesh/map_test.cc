#include <cmath>

#include "base/numeric/philox.h"
#include "devices/thread_pool.h"
#include "tests/ops/mesh/meshes.h"

namespace lockstep::mesh {
namespace {

using sharding::count_of;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

using Index = std::vector<size_t>;
using Expression = std::function<Value(const Values&)>;

// In [-1, 1).
Floats unit_floats(size_t seed, size_t count) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = numeric::signed_unit(numeric::philox(seed, 1, 0, i).word[0]);
  return values;
}

ShardedArray mapped_once(const Expression& expression, const std::vector<ShardedArray>& arguments,
                         const char* spec) {
  return ShardMap([&](const Values& in) { return Values{expression(in)}; }, {spec})(arguments)[0];
}

// Arguments of which every device has a different shard, and the checks of results against plain loops.
class Operands {
 public:
  Operands(const Mesh& mesh, const std::vector<Shape>& shapes) : shapes_(shapes) {
    for (Shape shape : shapes) {
      shape[0] *= mesh.size();
      values_.push_back(unit_floats(values_.size(), count_of(shape)));
      arrays_.push_back(mesh.place(values_.back(), shape, "x y"));
    }
  }

  size_t device() const { return device_; }
  float on(size_t device, size_t argument, const Index& index) const {
    for (size_t dim = 0; dim < index.size(); ++dim) device = device * shapes_[argument][dim] + index[dim];
    return values_[argument][device];
  }
  float operator()(size_t argument, const Index& index) const { return on(device_, argument, index); }

  void expect(const Expression& expression, const Shape& shape,
              const std::function<double(const Index&)>& element, float tolerance = 0,
              int line = __builtin_LINE()) {
    const ShardedArray result = mapped_once(expression, arrays_, "x y");
    ASSERT_EQ(result.shard_shape(), shape) << "line " << line;
    for (device_ = 0; device_ < 6; ++device_) {
      Floats expected(count_of(shape));
      for (size_t i = 0; i < expected.size(); ++i) {
        Index index(shape.size());
        for (size_t dim = 0; dim < shape.size(); ++dim)
          index[dim] = i / count_of(shape, dim + 1) % shape[dim];
        expected[i] = static_cast<float>(element(index));
      }
      ASSERT_THAT(result.shard(device_), Pointwise(FloatNear(tolerance), expected))
          << "line " << line << ", device " << device_;
    }
  }

 private:
  std::vector<Shape> shapes_;
  std::vector<Floats> values_;
  std::vector<ShardedArray> arrays_;
  size_t device_ = 0;
};

double sum_over(size_t count, const std::function<double(size_t)>& term) {
  double total = 0;
  for (size_t i = 0; i < count; ++i) total += term(i);
  return total;
}

TEST_P(MeshTest, ElementwiseOperationsMatchPlainLoops) {
  Operands x(mesh_, {{3, 5}, {5}, {3, 1}, {4100}});
  x.expect([](auto& in) { return (in[0] + in[1]) * in[2] - in[1] / in[0]; }, {3, 5},
           [&](auto& i) { return (x(0, i) + x(1, {i[1]})) * x(2, {i[0], 0}) - x(1, {i[1]}) / x(0, i); });
  x.expect([](auto& in) { return maximum(minimum(in[1], in[2]), in[0]); }, {3, 5},
           [&](auto& i) { return std::max(std::min(x(1, {i[1]}), x(2, {i[0], 0})), x(0, i)); });
  x.expect([](auto& in) { return 3 - 2 * (in[3] + 1) / 7 + 5 / (4 + in[3] * 3 - 9); }, {4100},
           [&](auto& i) { return 3 - 2 * (x(3, i) + 1) / 7 + 5 / (4 + x(3, i) * 3 - 9); });
  x.expect([](auto& in) { return relu(in[1]) + 2 * sigmoid(in[1]) + 4 * tanh(in[1]) + 8 * gelu(in[1]); }, {5},
           [&](auto& i) {
             const double v = x(1, i);
             return std::max(v, 0.0) + 2 / (1 + std::exp(-v)) + 4 * std::tanh(v) +
                    4 * v * (1 + std::tanh(0.7978845608 * (v + 0.044715 * v * v * v)));
           },
           1e-5F);
}

TEST_P(MeshTest, RearrangementsAndSumsMatchPlainLoops) {
  Operands x(mesh_, {{2, 3, 4}, {2, 1, 4}, {2, 3, 2, 3, 2}});
  x.expect([](auto& in) { return transpose(in[0], {2, 0, 1}); }, {4, 2, 3},
           [&](auto& i) { return x(0, {i[1], i[2], i[0]}); });
  x.expect([](auto& in) { return transpose(in[2], {4, 3, 2, 1, 0}); }, {2, 3, 2, 3, 2},
           [&](auto& i) { return x(2, Index(i.rbegin(), i.rend())); });
  x.expect([](auto& in) { return slice(slice(in[0], 0, 1, 2), 2, 1, 3); }, {1, 3, 2},
           [&](auto& i) { return x(0, {1, i[1], i[2] + 1}); });
  x.expect([](auto& in) { return concat({in[1], in[0]}, 1); }, {2, 4, 4},
           [&](auto& i) { return i[1] == 0 ? x(1, i) : x(0, {i[0], i[1] - 1, i[2]}); });
  x.expect([](auto& in) { return stack({reshape(in[1], {8}), reshape(in[1], {8}) * 2}); }, {2, 8},
           [&](auto& i) { return x(1, {i[1] / 4, 0, i[1] % 4}) * static_cast<float>(1 + i[0]); });
  x.expect([](auto& in) { return sum(in[0], 1); }, {2, 4},
           [&](auto& i) { return sum_over(3, [&](size_t k) { return x(0, {i[0], k, i[1]}); }); }, 1e-6F);
  x.expect([](auto& in) { return reshape(sum(in[1]), {1}); }, {1},
           [&](auto&) { return sum_over(8, [&](size_t k) { return x(1, {k / 4, 0, k % 4}); }); }, 1e-6F);
}

TEST_P(MeshTest, ProductsMatchPlainLoops) {
  Operands x(mesh_, {{3, 7}, {7, 520}, {7, 2, 3}, {5, 7, 2}, {7}});
  x.expect([](auto& in) { return matmul(in[0], in[1]); }, {3, 520},
           [&](auto& i) { return sum_over(7, [&](size_t k) { return x(0, {i[0], k}) * x(1, {k, i[1]}); }); },
           1e-5F);
  const auto batched = [&](size_t b, size_t i, size_t j) {
    return sum_over(7, [&](size_t k) { return x(2, {k, b, i}) * x(3, {j, k, b}); });
  };
  x.expect([](auto& in) { return einsum("kbi,jkb->bji", in[2], in[3]); }, {2, 5, 3},
           [&](auto& i) { return batched(i[0], i[2], i[1]); }, 1e-5F);
  x.expect([](auto& in) { return einsum("kbi, jkb -> ijb", in[2], in[3]); }, {3, 5, 2},
           [&](auto& i) { return batched(i[2], i[0], i[1]); }, 1e-5F);
  x.expect([](auto& in) { return einsum("ki,kj->ji", transpose(in[0], {1, 0}), in[1]); }, {520, 3},
           [&](auto& i) { return sum_over(7, [&](size_t k) { return x(0, {i[1], k}) * x(1, {k, i[0]}); }); },
           1e-5F);
  x.expect([](auto& in) { return einsum("i,j->ij", in[4], in[4]); }, {7, 7},
           [&](auto& i) { return x(4, {i[0]}) * x(4, {i[1]}); }, 1e-6F);
}

TEST_P(MeshTest, CollectivesMatchPlainLoopsAlongAnyAxes) {
  Operands x(mesh_, {{2, 6, 3}});
  for (const std::string axes : {"x", "y", "x y", "y x"}) {
    SCOPED_TRACE(axes);
    const size_t ranks = axes == "x" ? 2 : axes == "y" ? 3 : 6;
    const auto peer = [&](size_t rank) {
      if (axes == "x") return 3 * rank + x.device() % 3;
      if (axes == "y") return x.device() / 3 * 3 + rank;
      return axes == "x y" ? rank : rank % 2 * 3 + rank / 2;
    };
    const auto own = [&] {
      size_t rank = 0;
      while (peer(rank) != x.device()) ++rank;
      return rank;
    };
    const auto column = [&](const Index& index) {
      std::vector<Floats> parts(ranks);
      for (size_t rank = 0; rank < ranks; ++rank) parts[rank] = {x.on(peer(rank), 0, index)};
      return parts;
    };
    const size_t piece = 6 / ranks;
    x.expect([&](auto& in) { return all_sum(in[0], axes); }, {2, 6, 3},
             [&](auto& i) { return testing::lane_tree_sum(column(i))[0]; });
    x.expect([&](auto& in) { return all_min(in[0], axes); }, {2, 6, 3},
             [&](auto& i) { return std::ranges::min(column(i))[0]; });
    x.expect([&](auto& in) { return all_max(in[0], axes); }, {2, 6, 3},
             [&](auto& i) { return std::ranges::max(column(i))[0]; });
    x.expect([&](auto& in) { return all_gather(in[0], axes, 1); }, {2, 6 * ranks, 3},
             [&](auto& i) { return x.on(peer(i[1] / 6), 0, {i[0], i[1] % 6, i[2]}); });
    x.expect([&](auto& in) { return reduce_scatter(in[0], axes, 1); }, {2, piece, 3},
             [&](auto& i) { return testing::lane_tree_sum(column({i[0], own() * piece + i[1], i[2]}))[0]; });
    x.expect([&](auto& in) { return all_to_all(in[0], axes, 1, 2); }, {2, piece, 3 * ranks},
             [&](auto& i) { return x.on(peer(i[2] / 3), 0, {i[0], own() * piece + i[1], i[2] % 3}); });
    x.expect(
        [&](auto& in) { return all_to_all(in[0], axes, 1, 1); }, {2, 6, 3},
        [&](auto& i) { return x.on(peer(i[1] / piece), 0, {i[0], own() * piece + i[1] % piece, i[2]}); });
    x.expect([&](auto& in) { return permute(in[0], axes, {{ranks - 1, 0}}); }, {2, 6, 3},
             [&](auto& i) { return own() == 0 ? x.on(peer(ranks - 1), 0, i) : 0; });
  }
}

// Checks the gradient of a weighted sum of the expression's result, along some random directions.
void expect_gradients(const Mesh& mesh, const std::vector<ArrayType>& types, const char* spec,
                      const Expression& expression, int line = __builtin_LINE()) {
  constexpr float kNudge = 1e-3F;
  std::vector<Floats> values;
  std::vector<ShardedArray> arguments;
  std::vector<std::string> specs;
  for (const ArrayType& type : types) {
    values.push_back(unit_floats(values.size(), count_of(type.shape)));
    arguments.push_back(mesh.place(values.back(), type.shape, type.spec));
    specs.push_back(type.spec);
  }
  const ShardMap forward([&](const Values& in) { return Values{expression(in)}; }, {spec});
  const Shape shape = forward(arguments)[0].shape();
  const Floats weights = unit_floats(99, count_of(shape));
  arguments.push_back(mesh.place(weights, shape, spec));
  std::string axes = spec;
  std::erase_if(axes, [](char c) { return c == ',' || c == '-'; });
  const std::vector<ShardedArray> slopes = ShardMap(
      [&](const Values& in) {
        return gradients(all_sum(sum(expression(in) * in.back()), axes.empty() ? "-" : axes),
                         {in.begin(), in.end() - 1});
      },
      specs)(arguments);

  for (size_t trial = 0; trial < 2 * types.size(); ++trial) {
    const size_t which = trial / 2;
    const Floats direction = unit_floats(100 + trial, values[which].size());
    const auto loss_at = [&](float distance) {
      Floats moved = values[which];
      for (size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
      std::vector<ShardedArray> nudged = arguments;
      nudged[which] = mesh.place(moved, types[which].shape, types[which].spec);
      const Floats result = forward(nudged)[0].gather();
      return sum_over(result.size(), [&](size_t i) { return double{result[i]} * weights[i]; });
    };
    const Floats slope = slopes[which].gather();
    ASSERT_EQ(slope.size(), direction.size());
    const double expected = (loss_at(kNudge) - loss_at(-kNudge)) / (2 * kNudge);
    EXPECT_NEAR(sum_over(slope.size(), [&](size_t i) { return slope[i] * direction[i]; }), expected,
                2e-3 * (1 + std::abs(expected)))
        << "line " << line << ", argument " << which;
  }
}

TEST_P(MeshTest, GradientsOfLocalOperationsMatchFiniteDifferences) {
  const std::vector<ArrayType> mixed{{{4, 6}, "x, y"}, {{6}, "y"}, {{2, 1}, ""}};
  expect_gradients(mesh_, mixed, "x, y", [](auto& in) {
    return (in[0] + in[1]) * in[2] - in[1] / (in[0] * in[0] + 1) + 2 / (3 - in[2]) / 4;
  });
  expect_gradients(mesh_, mixed, "x, y",
                   [](auto& in) { return maximum(minimum(in[0], in[1]), in[2] * 0.25F); });
  expect_gradients(mesh_, mixed, "x, y",
                   [](auto& in) { return relu(in[0]) * sigmoid(in[1]) + tanh(in[0]) * gelu(in[2]); });
  expect_gradients(mesh_, mixed, "y", [](auto& in) { return in[1]; });
  expect_gradients(mesh_, {{{4, 3, 4}, "x"}, {{2, 1, 4}, ""}}, "x", [](auto& in) {
    const Value turned = transpose(slice(concat({in[0], in[1], in[0]}, 1), 1, 2, 6), {1, 2, 0});
    return sum(stack({turned, turned * turned}), 2) * sum(in[1]);
  });
  expect_gradients(mesh_, {{{5, 2, 6}, "-, -, x"}, {{6, 5, 2}, "y"}}, "x, y",
                   [](auto& in) { return einsum("kbi,jkb->ijb", in[0], in[1]); });
}

TEST_P(MeshTest, GradientsOfCollectivesMatchFiniteDifferences) {
  const std::vector<ArrayType> one{{{12, 18}, "x, y"}};
  expect_gradients(mesh_, one, "x", [](auto& in) { return tanh(all_sum(in[0], "y")); });
  expect_gradients(mesh_, one, "x, y", [](auto& in) { return in[0] * all_sum(in[0], "y x"); });
  expect_gradients(mesh_, {{{4, 6}, "x, y"}}, "", [](auto& in) { return all_min(all_max(in[0], "y"), "x"); });
  expect_gradients(mesh_, one, "x", [](auto& in) { return all_gather(in[0], "y", 1); });
  expect_gradients(mesh_, one, "", [](auto& in) { return all_gather(in[0], "y x", 0); });
  expect_gradients(mesh_, one, "x, y", [](auto& in) { return reduce_scatter(in[0], "y", 1); });
  expect_gradients(mesh_, one, "x y", [](auto& in) { return all_to_all(in[0], "y", 0, 1); });
  expect_gradients(mesh_, one, "x, y", [](auto& in) { return permute(in[0], "y", {{0, 1}, {1, 2}}); });
  // What is the same on every device is still summed over them, and devices that tie share a gradient.
  expect_gradients(mesh_, {{{3}, ""}}, "",
                   [](auto& in) { return all_sum(in[0], "y") + all_max(in[0], "x y"); });
}

// A stack of layers, and its gradients. With `nested` blocks, pairs of layers are one and each layer another.
ShardMap deep_gradients(int nested) {
  const auto maybe_remat = [](bool wanted, const Body& body, const Values& in) {
    return wanted ? remat(body, in) : body(in);
  };
  const Body layer = [](const Values& in) {
    return Values{tanh(gelu(matmul(in[0], all_gather(in[1], "y", 0))) * 0.2F), in[1]};
  };
  const Body two = [=](const Values& in) {
    return maybe_remat(nested > 1, layer, maybe_remat(nested > 1, layer, in));
  };
  return {[=](const Values& in) {
            Values state = in;
            for (int i = 0; i < 4; ++i) state = maybe_remat(nested > 0, two, state);
            return gradients(all_sum(sum(state[0]), "x y"), in);
          },
          {"x y", "y"}};
}

TEST(ShardMap, GivesTheSameBitsWithRematOnAnyThreadsAndWithShardsApart) {
  const std::vector<Axis> axes{{"x", 2}, {"y", 3}};
  const auto run = [](const Mesh& mesh, int nested, size_t threads) {
    std::vector<Floats> slopes;
    ThreadPool(threads).run([&] {
      const auto results = deep_gradients(nested)({mesh.place(unit_floats(0, 1800 * 48), {1800, 48}, "x y"),
                                                   mesh.place(unit_floats(1, 48 * 48), {48, 48}, "y")});
      slopes = {results[0].gather(), results[1].gather()};
    });
    return slopes;
  };
  const std::vector<Floats> plain = run(Mesh::cpu(axes), 0, 1);
  EXPECT_NE(plain[1][0], 0);
  for (const int nested : {0, 1, 2}) EXPECT_TRUE(run(Mesh::cpu(axes), nested, 3) == plain) << nested;
  EXPECT_TRUE(run(separate_mesh(axes, cpu_kernels), 1, 2) == plain);

  const auto cost = [&](int nested) {
    return deep_gradients(nested).roofline(axes, {{{1800, 48}, "x y"}, {{48, 48}, "y"}});
  };
  EXPECT_LT(cost(1).peak_hbm_bytes, cost(0).peak_hbm_bytes / 2);
  EXPECT_GT(cost(1).flops, cost(0).flops);
}

TEST(ShardMap, MatchesTheCpuOnCuda) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU, or a build without CUDA";
  const std::vector<Axis> axes{{"x", 1}, {"y", cuda_device_count() > 1 ? 2U : 1U}};
  const auto run = [](const Mesh& mesh) {
    return deep_gradients(1)({mesh.place(unit_floats(0, 60 * 48), {60, 48}, "x y"),
                              mesh.place(unit_floats(1, 48 * 48), {48, 48}, "y")})[1]
        .gather();
  };
  EXPECT_THAT(run(Mesh::cuda(axes)), Pointwise(FloatNear(1e-4F), run(Mesh::cpu(axes))));
}

TEST(ShardMap, SumsOver512DevicesInTheLaneTree) {
  const Mesh mesh = Mesh::cpu({{"x", 16}, {"y", 32}});
  const Floats values = uneven_floats(0, 512 * 3);
  std::vector<Floats> parts(512);
  for (size_t rank = 0; rank < 512; ++rank) parts[rank].assign(&values[3 * rank], &values[3 * rank] + 3);
  const ShardedArray total =
      mapped_once([](auto& in) { return all_sum(in[0], "x y"); }, {mesh.place(values, {512 * 3}, "x y")}, "");
  EXPECT_EQ(total.shard(511), testing::lane_tree_sum(parts));
}

TEST(ShardMap, TracesOnceForEachLayoutAndForgetsAMeshThatIsGone) {
  int traces = 0;
  const ShardMap twice([&](const Values& in) { return ++traces, Values{in[0] * 2, in[0]}; }, {"x"});
  const size_t plans = plan_cache_counts().plans;
  {
    const Mesh mesh = Mesh::cpu({{"x", 2}});
    ShardedArray x = mesh.place(Floats{1, 2}, {2}, "x");
    for (int call = 0; call < 3; ++call) x = twice({x})[0];
    EXPECT_EQ(twice({x})[1].gather(), (Floats{8, 16}));
    EXPECT_EQ(traces, 1);
    EXPECT_EQ(twice({mesh.place(Floats{1, 2}, {2}, "")})[0].gather(), (Floats{2, 4, 2, 4}));
    EXPECT_EQ(traces, 2);
    EXPECT_EQ(plan_cache_counts().plans, plans + 2);
  }
  EXPECT_EQ(plan_cache_counts().plans, plans);
}

TEST(ShardMap, SaysWhatIsWrongWithABody) {
  const Mesh mesh = Mesh::cpu({{"x", 2}, {"y", 3}});
  const ShardedArray x = mesh.place(Floats(24), {8, 3}, "x");
  const auto expect = [&](const char* words, const Expression& expression, const char* spec = "x y") {
    EXPECT_THAT(mistake_of([&] { mapped_once(expression, {x}, spec); }), HasSubstr(words));
  };
  expect(
      "result 0: the spec \"y\" does not fit a shard of shape [4, 3]: the shards may differ along x",
      [](auto& in) { return in[0]; }, "y");
  expect("the spec \"x y\" does not fit a shard of shape []", [](auto& in) { return sum(in[0]); });
  expect("the shapes [4, 3] and [3, 4] do not broadcast",
         [](auto& in) { return in[0] + transpose(in[0], {1, 0}); });
  expect("ij,jk->ik does not fit the shapes [4, 3] and [4, 3]: j has two lengths",
         [](auto& in) { return matmul(in[0], in[0]); });
  expect("k is in only one term", [](auto& in) { return einsum("ij,ik->j", in[0], in[0]); });
  expect("is not of the form", [](auto& in) { return einsum("ij,ij", in[0], in[0]); });
  expect("cannot become [5]", [](auto& in) { return reshape(in[0], {5}); });
  expect("[0, 0] is no order", [](auto& in) { return transpose(in[0], {0, 0}); });
  expect("[2, 4) is no part of dimension 1", [](auto& in) { return slice(in[0], 1, 2, 4); });
  expect("has no dimension 2", [](auto& in) { return sum(in[0], 2); });
  expect("differ in more than dimension 0", [](auto& in) { return concat({in[0], sum(in[0], 1)}, 0); });
  expect("at least one value", [](auto&) { return stack({}); });
  expect("a collective over \"z\": the mesh has no axis \"z\"", [](auto& in) { return all_sum(in[0], "z"); });
  expect("the 3 devices along y do not divide dimension 0 of a shard of shape [4, 3]",
         [](auto& in) { return reduce_scatter(in[0], "y", 0); });
  expect("rank 1 receives twice", [](auto& in) { return permute(in[0], "y", {{0, 1}, {2, 1}}); });
  expect("there is no rank 2 among the 2 along x", [](auto& in) { return permute(in[0], "x", {{0, 2}}); });
  expect("the loss has shape [4, 3]", [](auto& in) { return gradients(in[0], in)[0]; });
  expect("the loss may differ along x", [](auto& in) { return gradients(sum(in[0]), in)[0]; });
  expect("only float32 can run", [](auto& in) { return cast(in[0], Type::kInt8); });
  Values leaked;
  mapped_once([&](auto& in) { return (leaked = in)[0]; }, {x}, "x");
  expect("outside the call of the body", [&](auto& in) { return in[0] + leaked[0]; });
  EXPECT_THAT(mistake_of([&] { relu(leaked[0]); }), HasSubstr("outside the call of the body"));

  const ShardMap same([](const Values& in) { return in; }, {"x", "x"});
  EXPECT_EQ(mistake_of([&] { same({x}); }), "the body gives 1 result, but the map has 2 specs");
  EXPECT_THAT(mistake_of([&] { same({}); }), HasSubstr("at least one argument"));
  EXPECT_THAT(mistake_of([&] { same({x, Mesh::cpu(mesh.axes()).place(Floats(2), {2}, "x")}); }),
              HasSubstr("argument 1 is on another mesh"));
  EXPECT_THAT(mistake_of([&] { same.roofline(mesh.axes(), {{{2}, "x"}, {{2}, "y"}}); }),
              HasSubstr("argument 1: the spec \"y\" does not fit an array of shape [2]"));
}

}  // namespace
}  // namespace lockstep::mesh
