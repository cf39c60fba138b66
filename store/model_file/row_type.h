#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "store/checkpoint/safetensors.h"

// How a model's file holds the rows of its tables. A row that is packed and read again packs to the same
// bytes, so an export can be made from another with no loss.
namespace lockstep::model_file {

enum class RowType : std::uint8_t { kF32, kF16, kInt8 };

const char* name_of(RowType type);
// Throws bad_input for any but those names.
RowType row_type_named(const std::string& name, const Origin& where);

// With its scale, a row of one int8 would be larger than a float.
inline RowType type_of_table(RowType model, std::size_t width) {
  return model == RowType::kInt8 && width == 1 ? RowType::kF32 : model;
}

checkpoint::ElementType element_type_of(RowType type);

// Rows where they lie.
struct PackedRows {
  RowType type = RowType::kF32;
  const std::byte* data = nullptr;
  std::size_t stride = 0;         // In bytes.
  const float* scales = nullptr;  // For int8: each row's, by which its elements are multiplied.

  const std::byte* row(std::size_t number) const { return data + number * stride; }
  void read(std::size_t number, std::span<float> values) const {
    if (type != RowType::kF32) return widen(number, values);
    // A call takes longer than it does to copy one float.
    if (values.size() == 1) return void(std::memcpy(values.data(), row(number), sizeof(float)));
    std::memcpy(values.data(), row(number), values.size_bytes());
  }
  void widen(std::size_t number, std::span<float> values) const;
};

class RowPacker {
 public:
  RowPacker(RowType type, std::size_t width) : type_(type), width_(width) {}

  // Throws bad_input for a value that the type cannot hold.
  void pack(std::span<const float> rows);
  // Of the rows that were packed last.
  std::span<const std::byte> elements() const { return elements_; }
  std::span<const float> scales() const { return scales_; }

  // Gives the rows the values that they would be read back with.
  void round(std::span<float> rows);

 private:
  RowType type_;
  std::size_t width_;
  std::vector<std::byte> elements_;
  std::vector<float> scales_;
};

}  // namespace lockstep::model_file
