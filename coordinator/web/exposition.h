#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

// Prometheus' text format.
namespace lockstep::web {

inline constexpr const char* kExpositionType = "text/plain; version=0.0.4; charset=utf-8";

// NAME="VALUE", whatever the value holds.
std::string label(std::string_view name, const Json& value);

class Exposition {
 public:
  // A counter if its name ends in _total, and otherwise a gauge.
  void family(std::string_view name, std::string_view help);
  // Adds to the last family. A series may appear only once.
  void sample(const std::vector<std::string>& labels, const Json& value, double divisor = 1);
  // A whole family. There is a count for each bound, and a last one for what is above them all.
  void histogram(std::string_view name, std::string_view help, std::span<const double> bounds,
                 std::span<const std::uint64_t> counts, double sum);

  const std::string& text() const { return text_; }

 private:
  void begin(std::string_view name, std::string_view help, std::string_view type);

  std::string text_;
  std::string name_;
  std::set<std::string> seen_;
};

}  // namespace lockstep::web
