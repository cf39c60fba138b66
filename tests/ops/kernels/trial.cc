#include "tests/ops/kernels/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/numeric/philox.h"

namespace lockstep::testing {
namespace {

constexpr std::uint32_t kGuard = 0x7FC0BEEF;
constexpr std::size_t kAlignedMargin = 64;

bool is_guard(float value) { return std::bit_cast<std::uint32_t>(value) == kGuard; }

bool matches(float actual, float expected, Tolerance tolerance) {
  if (std::bit_cast<std::uint32_t>(actual) == std::bit_cast<std::uint32_t>(expected)) return true;
  if (is_guard(actual) || is_guard(expected)) return false;
  if (std::isnan(expected)) return std::isnan(actual);
  if (tolerance.terms == 0 || std::isinf(expected)) return false;
  return std::abs(actual - expected) <=
         4e-7F * static_cast<float>(tolerance.terms) + 2e-6F * std::abs(expected);
}

std::string describe(std::size_t matrix, const Buffer& buffer, const float* actual, float expected) {
  const auto text = [](float value) { return is_guard(value) ? "a guard" : fmt::format("{}", value); };
  const std::ptrdiff_t offset = actual - buffer.view.data;
  const auto stride = static_cast<std::ptrdiff_t>(std::max<std::size_t>(buffer.view.stride, 1));
  return fmt::format("matrix {} ({} by {}) has {} at row {}, column {}, and should have {}", matrix,
                     buffer.view.rows, buffer.view.width, text(*actual), offset / stride, offset % stride,
                     text(expected));
}

}  // namespace

// SplitMix64's mixer.
std::uint64_t random_bits(std::uint64_t stream, std::uint64_t index) {
  std::uint64_t bits = ((stream << 40U) + index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31U);
}

float ordinary(std::uint64_t random) { return numeric::signed_unit(static_cast<std::uint32_t>(random)); }

Values sprinkled(std::vector<float> rare, std::uint64_t period) {
  return [rare = std::move(rare), period](std::uint64_t random) {
    const std::uint64_t choice = random >> 32U;
    return choice % period == 0 ? rare[choice / period % rare.size()] : ordinary(random);
  };
}

std::size_t Trial::samples() const {
  return std::clamp(batch_.samples, first_row(), first_row() + rows()) - first_row();
}

Matrix Trial::input(std::size_t width, const Values& values) {
  return lay_out(rows(), width, first_row(), values);
}

float* Trial::column(const Values& values) {
  return place({nullptr, rows(), 1, 1}, 1, first_row(), values).data;
}

Matrix Trial::table(std::size_t rows, std::size_t width, const Values& values) {
  return lay_out(rows, width, 0, values);
}

const float* Trial::parameter(std::size_t count, const Values& values) {
  return place({nullptr, 1, count, count}, kAlignedMargin, 0, values).data;
}

kernel::LaneGradients Trial::gradients(std::size_t count) {
  const std::size_t stride = round_up(count + 1, 64);
  return {place({nullptr, batch_.lanes, count, stride}, kAlignedMargin, batch_.first_lane, nullptr).data,
          stride};
}

std::byte* Trial::scratch(std::size_t bytes) {
  return kept_.emplace_back(kernels_.device().allocate_bytes(bytes)).data();
}

Matrix Trial::lay_out(std::size_t rows, std::size_t width, std::size_t first_row, const Values& values) {
  if (layout_ == Layout::kPacked)
    return place({nullptr, rows, width, width}, kAlignedMargin, first_row, values);
  const std::size_t gap = 1 + buffers_.size();  // No two matrices have the same stride by design.
  return place({nullptr, rows, width, width + gap}, kAlignedMargin + 2 * gap - 1, first_row, values);
}

Matrix Trial::place(Matrix shape, std::size_t margin, std::size_t first_row, const Values& values) {
  const std::size_t size = margin + shape.rows * shape.stride + kAlignedMargin;
  const auto host = Array<float>::filled(size, std::bit_cast<float>(kGuard));
  shape.data = host.data() + margin;
  for (std::size_t row = 0; values && row < shape.rows; ++row) {
    for (std::size_t column = 0; column < shape.width; ++column) {
      shape(row, column) = values(random_bits(buffers_.size(), (first_row + row) * shape.width + column));
    }
  }
  const Array<float> memory = kernels_.device().upload(host);
  shape.data = memory.data() + margin;
  buffers_.push_back({memory, shape, first_row});
  return shape;
}

std::vector<Buffer> Trial::download() const {
  std::vector<Buffer> buffers = buffers_;
  for (Buffer& buffer : buffers) {
    const std::ptrdiff_t margin = buffer.view.data - buffer.memory.data();
    buffer.memory = kernels_.device().download(buffer.memory);
    buffer.view.data = buffer.memory.data() + margin;
  }
  return buffers;
}

std::string difference(const std::vector<Buffer>& actual, const std::vector<Buffer>& expected,
                       Tolerance tolerance) {
  for (std::size_t matrix = 0; matrix < expected.size(); ++matrix) {
    const float* wanted = expected[matrix].memory.data();
    for (const float& value : actual[matrix].memory) {
      if (!matches(value, *wanted, tolerance)) return describe(matrix, actual[matrix], &value, *wanted);
      ++wanted;
    }
  }
  return "";
}

std::string lane_difference(const std::vector<Buffer>& alone, const std::vector<Buffer>& together) {
  for (std::size_t matrix = 0; matrix < alone.size(); ++matrix) {
    const Buffer& part = alone[matrix];
    for (std::size_t row = 0; row < part.view.rows; ++row) {
      for (std::size_t column = 0; column < part.view.width; ++column) {
        const float& value = part.view(row, column);
        const float wanted = together[matrix].view(part.first_row + row, column);
        if (!is_guard(value) && !matches(value, wanted, kExact))
          return describe(matrix, part, &value, wanted);
      }
    }
  }
  return "";
}

}  // namespace lockstep::testing
