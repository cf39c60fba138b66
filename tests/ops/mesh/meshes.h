#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ops/mesh/shards.h"
#include "tests/coordinator/fenced_device.h"
#include "tests/ops/mesh/collective_cases.h"

namespace lockstep::mesh {

using testing::Floats;
using testing::uneven_floats;

// Each device has kernels and memory of its own, as a GPU has.
inline Mesh separate_mesh(const std::vector<Axis>& axes, std::shared_ptr<Kernels> (*make)()) {
  const sharding::Grid grid(axes);
  std::vector<std::shared_ptr<Kernels>> kernels(grid.size());
  std::ranges::generate(kernels, make);
  return sharding::Access::mesh_of(grid, DeviceGroup(kernels));
}

// The parameter names the devices of a mesh of x = 2 by y = 3.
class MeshTest : public ::testing::TestWithParam<std::string> {
 protected:
  static Mesh make_mesh() {
    const std::vector<Axis> axes{{"x", 2}, {"y", 3}};
    if (GetParam() == "cpu") return Mesh::cpu(axes);
    return separate_mesh(axes, GetParam() == "reference" ? reference_kernels : testing::fenced_cuda_kernels);
  }

  Mesh mesh_ = make_mesh();
};

inline std::string mistake_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::invalid_argument& mistake) {
    return mistake.what();
  }
  return "no mistake";
}

}  // namespace lockstep::mesh
