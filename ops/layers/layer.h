#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"

namespace lockstep {

inline constexpr std::size_t kMaxLayers = 10'000;
inline constexpr std::size_t kMaxLayerWidth = std::size_t{1} << 20;  // Of one vector.

using LayerSetting = std::variant<bool, std::int64_t, double, std::string, std::vector<std::string>,
                                  std::vector<std::int64_t>>;

// One entry of a [[model.layer]] list. The built-in model kinds are such lists too.
struct Layer {
  std::string name;
  std::string op;
  std::vector<std::string> inputs;  // Earlier layers, or "numbers". None means the layer before.
  std::map<std::string, LayerSetting> settings;
  Origin where;
};

// What each sample offers a model.
struct Features {
  // A column of bags that keep their order. Those that line up have one number.
  struct Sequence {
    std::uint32_t column = 0;
    std::size_t number = 0;
  };

  // A run of the numbers.
  struct Vector {
    std::string name;
    std::size_t first = 0;
    std::size_t width = 0;
  };

  std::size_t numbers = 0;
  std::vector<std::string> categories;
  bool entries = false;       // A list of (index, value), as in libsvm.
  std::size_t positions = 1;  // The numbers are this many vectors.
  std::size_t tokens = 0;     // Unless it is 0, each number is a token's, and below this.
  std::size_t bags = 0;       // So many of the categories, at their end, are columns of bags.
  std::vector<Sequence> sequences;
  std::size_t longest = 1;  // The most positions of one.
  std::vector<Vector> vectors;
  std::vector<std::string> number_names;  // Those columns are the first of the numbers.
  // Unless it is 0, the tokens continue a text of up to so many, and attention keeps its keys and values.
  std::size_t continued = 0;
};

}  // namespace lockstep
