#pragma once

#include <cstdint>

// The words in which generate.py tells the codec how Cap'n Proto lays each type out.
namespace lockstep::wire {

// The sizes of a struct's two sections.
struct Shape {
  std::uint16_t data_words = 0;
  std::uint16_t pointers = 0;
};

// Where a field lies: a number in the data section, in units of its own size, and all else among the
// pointers.
struct Place {
  std::uint32_t offset = 0;
  std::uint64_t default_bits = 0;  // A number is stored XORed with these, so that zeros mean its default.
};

// For a struct: kId, kShape, and each_field(value, visit), which calls visit(name, place, member).
// For an enum: kCount.
template <class T>
struct Layout;

}  // namespace lockstep::wire
