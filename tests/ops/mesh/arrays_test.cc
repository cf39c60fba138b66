#include <numeric>

#include "tests/ops/mesh/meshes.h"

namespace lockstep::mesh {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

INSTANTIATE_TEST_SUITE_P(, MeshTest, ::testing::Values("cpu", "reference", "cuda_on_host"),
                         [](const auto& info) { return info.param; });

Floats counting(size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

TEST_P(MeshTest, PlacesGathersAndIndexesUnderAnySpec) {
  const Floats values = counting(6 * 12 * 6);
  for (const char* spec : {"", "x", "x y", "y x", "y, x", "-, y x", "x, -, y", " - , - , x  y "}) {
    const ShardedArray array = mesh_.place(values, {6, 12, 6}, spec);
    EXPECT_EQ(array.gather(), values) << spec;
    EXPECT_EQ(array.at({4}), Floats(&values[4 * 72], &values[5 * 72])) << spec;
    EXPECT_EQ(array.at({1, 7}), Floats(&values[72 + 42], &values[72 + 48])) << spec;
    EXPECT_THAT(array.at({5, 11, 3}), ElementsAre(429)) << spec;
  }
  EXPECT_THAT(mesh_.place(Floats{7}, {}, "").gather(), ElementsAre(7));
}

TEST_P(MeshTest, TellsCallsApartByEveryArgumentsShape) {
  const ShardedArray two = mesh_.place(counting(2), {2}, "");
  const ShardedArray three = mesh_.place(counting(3), {3}, "");
  const ShardMap join([](const Values& in) { return Values{concat(in, 0)}; }, {""});
  EXPECT_THAT(join({two, two})[0].gather(), ElementsAre(0, 1, 0, 1));
  EXPECT_THAT(join({two, two, two})[0].gather(), ElementsAre(0, 1, 0, 1, 0, 1));
  EXPECT_THAT(join({two, two, three})[0].gather(), ElementsAre(0, 1, 0, 1, 0, 1, 2));
  EXPECT_THAT(join({two, three, three})[0].gather(), ElementsAre(0, 1, 0, 1, 2, 0, 1, 2));
}

TEST_P(MeshTest, GivesEachDeviceItsShard) {
  const ShardedArray grid = mesh_.place(counting(24), {3, 8}, "y,x");
  EXPECT_EQ(grid.spec(), "y, x");
  EXPECT_THAT(grid.shard_shape(), ElementsAre(1, 4));
  EXPECT_THAT(grid.shard(1), ElementsAre(8, 9, 10, 11));
  EXPECT_THAT(grid.shard(3), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(mesh_.place(counting(6), {6}, "y x").shard(1), ElementsAre(2));
  EXPECT_THAT(mesh_.place(counting(6), {6}, "y").shard(4), ElementsAre(2, 3));
}

TEST(Mesh, AnIndexReadsOnlyTheShardsThatHoldIt) {
  const Mesh mesh = separate_mesh({{"x", 2}, {"y", 3}}, cpu_kernels);
  sharding::Shards shards = sharding::Access::shards(mesh.place(counting(12), {2, 6}, "x, y"));
  for (const size_t lost : {0, 1, 2}) shards.banks[lost] = {};
  EXPECT_THAT(sharding::Access::array(std::make_shared<sharding::Shards>(shards)).at({1}),
              ElementsAre(6, 7, 8, 9, 10, 11));
  for (const size_t lost : {3, 5}) shards.banks[lost] = {};
  EXPECT_THAT(sharding::Access::array(std::make_shared<sharding::Shards>(shards)).at({1, 3}), ElementsAre(9));
  EXPECT_THROW(sharding::Access::array(std::make_shared<sharding::Shards>(shards)).at({1}), Error);
}

TEST(Mesh, NamesTheSpecAndTheArrayThatDoNotFit) {
  const Mesh mesh = Mesh::cpu({{"x", 2}, {"y", 3}});
  const auto refusal = [&](const char* spec) {
    return mistake_of([&] { mesh.place(counting(32), {4, 8}, spec); });
  };
  EXPECT_EQ(refusal("x, y"),
            "the spec \"x, y\" does not fit an array of shape [4, 8]: dimension 1 is 8 long, which the 3 "
            "devices along y do not divide");
  EXPECT_THAT(
      refusal("x, -, -"),
      HasSubstr("\"x, -, -\" does not fit an array of shape [4, 8]: it has 3 parts for 2 dimensions"));
  EXPECT_THAT(refusal("xy"), HasSubstr("[4, 8]: the mesh has no axis \"xy\"; its axes are x y"));
  EXPECT_THAT(refusal("x, x"), HasSubstr("[4, 8]: it names x twice"));
  EXPECT_THAT(refusal("x x"), HasSubstr("[4, 8]: it names x twice"));
  EXPECT_THAT(refusal("x,"), HasSubstr("no axis is named"));
  EXPECT_EQ(mistake_of([&] { mesh.place(counting(5), {2, 3}, ""); }),
            "an array of shape [2, 3] has 6 values, not 5");
  EXPECT_THAT(mistake_of([&] { mesh.place({}, {2, 0}, ""); }), HasSubstr("has no elements"));
  EXPECT_THAT(mistake_of([&] { mesh.place({}, {size_t{1} << 32, size_t{1} << 32}, ""); }),
              HasSubstr("more than 2^40"));
  const ShardedArray array = mesh.place(counting(6), {2, 3}, "x");
  EXPECT_EQ(mistake_of([&] { array.at({0, 3}); }), "the index [0, 3] is outside an array of shape [2, 3]");
  EXPECT_THAT(mistake_of([&] { array.at({0, 0, 0}); }), HasSubstr("is outside"));
  EXPECT_THAT(mistake_of([&] { array.shard(6); }), HasSubstr("there is no device 6"));
}

TEST(Mesh, RefusesAxesThatMakeNoMesh) {
  const auto refusal = [](const std::vector<Axis>& axes) { return mistake_of([&] { Mesh::cpu(axes); }); };
  EXPECT_EQ(refusal({{"x", 32}, {"y", 16}}), "no mistake");
  EXPECT_EQ(refusal({{"x", 513}}), "a mesh may have 512 virtual devices, not 513");
  EXPECT_THAT(refusal({{"x", size_t{1} << 63}, {"y", 2}}), HasSubstr("at most 1,048,576 devices"));
  EXPECT_EQ(refusal({{"x", 0}}), "the axis x has no devices");
  EXPECT_EQ(refusal({{"x", 2}, {"x", 2}}), "two axes are named x");
  EXPECT_THAT(refusal({{"x y", 2}}), HasSubstr("letters, digits and _"));
  EXPECT_THAT(mistake_of([] { Mesh::cuda({{"x", 2}}, {0}); }), HasSubstr("2 devices, but 1 GPUs"));
  EXPECT_THROW(Mesh::cuda({{"x", 1}}, {4096}), std::runtime_error);
}

}  // namespace
}  // namespace lockstep::mesh
