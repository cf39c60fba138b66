#include "store/model_file/row_type.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/text.h"
#include "ops/kernels/element.h"

namespace lockstep::model_file {
namespace {

constexpr std::array kRowTypeNames{"f32", "f16", "int8"};

void refuse_beyond(float limit, RowType type, std::span<const float> values) {
  const auto beyond = std::ranges::find_if_not(values, [&](float value) { return std::abs(value) <= limit; });
  if (beyond == values.end()) return;
  throw bad_input({"--rows"},
                  fmt::format("a table holds {}, which does not fit in {}", *beyond, name_of(type)),
                  "use --rows f32");
}

// It is rounded up to 16 bits, so that its product with any int8 is exact.
float scale_of(std::span<const float> row) {
  constexpr float kLeast = 0x1p-100F;
  constexpr std::uint32_t kLowBits = 0xFF;
  float largest = 0;
  for (const float value : row) largest = std::max(largest, std::abs(value));
  const auto scale =
      std::bit_cast<float>((std::bit_cast<std::uint32_t>(largest / 127) + kLowBits) & ~kLowBits);
  return scale < kLeast ? 0 : scale;
}

}  // namespace

const char* name_of(RowType type) { return kRowTypeNames.at(static_cast<std::size_t>(type)); }

RowType row_type_named(const std::string& name, const Origin& where) {
  const auto* found = std::ranges::find(kRowTypeNames, name);
  if (found == kRowTypeNames.end())
    throw bad_input(where, "rows are f32, f16 or int8, and not " + quoted_text(name));
  return static_cast<RowType>(found - kRowTypeNames.begin());
}

checkpoint::ElementType element_type_of(RowType type) {
  using enum checkpoint::ElementType;
  return std::array{kF32, kF16, kI8}.at(static_cast<std::size_t>(type));
}

void PackedRows::widen(std::size_t number, std::span<float> values) const {
  if (type == RowType::kF16) {
    const auto* halves = reinterpret_cast<const std::uint16_t*>(row(number));
    std::transform(halves, halves + values.size(), values.begin(), kernel::from_float16);
  } else {
    const auto* steps = reinterpret_cast<const std::int8_t*>(row(number));
    std::transform(steps, steps + values.size(), values.begin(),
                   [scale = scales[number]](std::int8_t step) { return static_cast<float>(step) * scale; });
  }
}

void RowPacker::pack(std::span<const float> rows) {
  if (type_ == RowType::kF32) {
    elements_.assign(std::as_bytes(rows).begin(), std::as_bytes(rows).end());
  } else if (type_ == RowType::kF16) {
    refuse_beyond(65504, type_, rows);
    elements_.resize(rows.size() * sizeof(std::uint16_t));
    std::ranges::transform(rows, reinterpret_cast<std::uint16_t*>(elements_.data()), kernel::to_float16);
  } else {
    refuse_beyond(0x1p127F, type_, rows);
    elements_.resize(rows.size());
    scales_.resize(rows.size() / width_);
    for (std::size_t r = 0; r < scales_.size(); ++r) {
      const std::span row = rows.subspan(r * width_, width_);
      const float scale = scales_[r] = scale_of(row);
      std::ranges::transform(row, reinterpret_cast<std::int8_t*>(&elements_[r * width_]),
                             [scale](float value) {
                               return static_cast<std::int8_t>(scale == 0 ? 0 : std::rint(value / scale));
                             });
    }
  }
}

void RowPacker::round(std::span<float> rows) {
  if (type_ == RowType::kF32 || rows.empty()) return;
  pack(rows);
  const std::size_t count = rows.size() / width_;
  const PackedRows packed{type_, elements_.data(), elements_.size() / count, scales_.data()};
  for (std::size_t r = 0; r < count; ++r) packed.read(r, rows.subspan(r * width_, width_));
}

}  // namespace lockstep::model_file
