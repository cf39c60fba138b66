// The expected figures are those of JAX's roofline, unless a comment works them out.

#include <gtest/gtest.h>
#include <lockstep/mesh.h>

#include <sstream>

#include "ops/mesh/link_cost.h"

namespace lockstep::mesh {
namespace {

std::vector<Axis> cube() { return {{"x", 2}, {"y", 2}, {"z", 2}}; }

ArrayType square(const char* spec, Type type = Type::kFloat32) { return {{8, 8}, spec, type}; }

// "FLOPS HBM PEAK", then "AXIS=BYTES/HOPS" for each axis.
std::string figures(const Roofline& cost) {
  std::ostringstream text;
  text << cost.flops << ' ' << cost.hbm_bytes << ' ' << cost.peak_hbm_bytes;
  for (const auto& [axis, link] : cost.links) text << ' ' << axis << '=' << link.bytes << '/' << link.hops;
  return text.str();
}

TEST(Roofline, MinAndMax) {
  const ShardMap map([](const Values& in) { return Values{all_min(in[0], "x y"), all_max(in[1], "z")}; },
                     {"z, -", "x y, -"});
  EXPECT_EQ(figures(map.roofline(cube(), {square("z, x y"), square("x y, z")})), "0 0 64 x=6/4 y=6/4 z=4/2");
}

TEST(Roofline, GatherProductsAndScatter) {
  const ShardMap map(
      [](const Values& in) {
        const Value batched =
            einsum("bik,kbj->bij", reshape(all_gather(in[0], "x", 1), {1, 8, 8}), reshape(in[1], {8, 1, 4}));
        const Value first = reshape(slice(cast(batched, Type::kInt8), 0, 0, 1), {8, 4});
        return Values{reduce_scatter(cast(matmul(first, in[2]), Type::kInt8), "x", 1)};
      },
      {"-, x"});
  EXPECT_EQ(figures(map.roofline(cube(), {square("-, x", Type::kInt8), square("-, x", Type::kInt8),
                                          square("x, -", Type::kInt8)})),
            "1024 256 128 x=64/4");
}

TEST(Roofline, ProductAndSum) {
  const ShardMap map([](const Values& in) { return Values{all_sum(matmul(in[0], in[1]), "x y")}; }, {"z, -"});
  const std::vector<ArrayType> arguments{square("z, x y"), square("x y, -")};
  EXPECT_EQ(figures(map.roofline(cube(), arguments)), "128 224 128 x=96/8 y=96/8");
  // The left side is 32 bytes, the right 64 and the result 128.
  EXPECT_EQ(map.roofline(cube(), arguments, Pinned::kLeft).hbm_bytes, 64);
  EXPECT_EQ(map.roofline(cube(), arguments, Pinned::kRight).hbm_bytes, 160);
  EXPECT_EQ(map.roofline(cube(), arguments, Pinned::kBoth).hbm_bytes, 0);
}

TEST(Roofline, AllToAll) {
  const ShardMap map(
      [](const Values& in) { return Values{all_to_all(in[0], "x y", 0, 1), all_to_all(in[1], "z", 0, 1)}; },
      {"z x y, -", "x y z, -"});
  EXPECT_EQ(figures(map.roofline(cube(), {square("z, x y"), square("x y, z")})),
            "0 0 64 x=32/2 y=32/2 z=32/1");
}

TEST(Roofline, Permute) {
  const ShardMap map(
      [](const Values& in) {
        return Values{permute(in[0], "x y", {{0, 3}, {3, 0}, {1, 2}, {2, 1}}),
                      permute(in[1], "z", {{1, 0}, {0, 1}})};
      },
      {"z, x y", "x y, z"});
  EXPECT_EQ(figures(map.roofline(cube(), {square("z, x y"), square("x y, z")})),
            "0 0 64 x=64/2 y=64/2 z=64/1");
}

TEST(Roofline, Gradient) {
  const ShardMap map([](const Values& in) { return Values{matmul(all_gather(in[0], "x", 1), in[1])}; },
                     {"x, -"});
  const std::vector<ArrayType> arguments{square("-, x", Type::kInt8), square("-, -", Type::kInt8)};
  EXPECT_EQ(figures(map.roofline(cube(), arguments)), "1024 192 128 x=32/2");
  EXPECT_EQ(figures(map.backward_roofline(cube(), arguments)), "2048 768 384 x=192/6");
  // JAX's peak has one byte more, for the constant.
  const ShardMap doubling([](const Values& in) { return Values{in[0] * 2}; }, {"x, -"});
  EXPECT_EQ(figures(doubling.roofline(cube(), {{{16, 8}, "x, -", Type::kInt8}})), "0 0 64");
}

TEST(Roofline, AxisOfOneDevice) {
  const ShardMap map(
      [](const Values& in) {
        const Value summed = all_sum(reduce_scatter(all_gather(all_min(in[0], "x"), "x", 1), "x", 1), "x");
        return Values{permute(all_to_all(summed, "x", 0, 1), "x", {{1, 0}, {0, 1}})};
      },
      {"x, -"});
  EXPECT_EQ(figures(map.roofline({{"x", 1}, {"y", 2}, {"z", 4}}, {square("x, -")})), "0 0 256 x=0/0");
}

Values gathered_product(const Values& in) { return {matmul(in[0], all_gather(in[1], "x", 0))}; }

TEST(Roofline, Remat) {
  const ShardMap map([](const Values& in) { return remat(gathered_product, in); }, {"x, -"});
  const std::vector<ArrayType> arguments{square("x, -"), square("x, -")};
  EXPECT_EQ(figures(map.roofline(cube(), arguments)), "512 512 384 x=128/2");
  EXPECT_EQ(figures(map.backward_roofline(cube(), arguments)), "1024 512 320 x=128/4");
  // Without it the gathered side is saved, and not gathered again.
  EXPECT_EQ(figures(ShardMap(gathered_product, {"x, -"}).backward_roofline(cube(), arguments)),
            "1024 512 320 x=64/2");
}

TEST(Roofline, DropsDeadCodeAndMeasuresANestedBodyAlone) {
  const auto body = [](const Values& in) {
    all_sum(matmul(in[0], in[1]), "y");
    const Values small =
        remat([](const Values& part) { return Values{sum(all_gather(part[0], "x", 0))}; }, {in[0]});
    return Values{small[0], in[1]};
  };
  // Outside the block, 128 + 256 bytes are live. Within it, the 256 gathered are not added to the second
  // argument's.
  EXPECT_EQ(figures(ShardMap(body, {""}).roofline(cube(), {square("x"), square(""), square("")})),
            "0 0 384 x=128/2");
}

TEST(Roofline, PricesUnevenAxesAndLongRoutes) {
  const auto both = [](cost::Traffic link) { return std::pair<int, int>(link.bytes, link.hops); };
  const std::vector<std::size_t> axes{3, 8};
  // A share of 50 goes round the 8, and then 400 round the 3.
  EXPECT_EQ(both(cost::all_gather(101, axes)), std::pair(50 * 7 + 400 * 2, 16));
  EXPECT_EQ(both(cost::all_to_all(100, axes)), std::pair(100 * 24 / 2 / 6, 5));
  // The tie from 0 to 4 goes up, over the link that 3 to 2 takes. From 1 to 6 the way down is shorter.
  const std::vector<std::pair<std::size_t, std::size_t>> pairs{{0, 4}, {3, 2}, {5, 5}, {9, 14}};
  EXPECT_EQ(both(cost::permute(10, axes, pairs)), std::pair(20, 4));
  const ShardMap map([](const Values& in) { return Values{all_sum(in[0], "x")}; }, {""});
  EXPECT_EQ(figures(map.roofline({{"x", 4096}}, {{{4096, 4096}, "x"}})), "0 0 16384 x=32760/8192");
}

}  // namespace
}  // namespace lockstep::mesh
