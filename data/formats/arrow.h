#pragma once

#include <arrow/c/abi.h>

#include <memory>
#include <string>

#include "data/values/value.h"

// Reads arrays of the Arrow C data interface in place, with no Arrow library.
namespace lockstep::data::formats {

// One of the interface's structs, which is released with this.
template <class Struct>
struct Released : Struct {
  Released() : Struct{} {}
  Released(const Released&) = delete;
  Released& operator=(const Released&) = delete;
  ~Released() {
    if (this->release != nullptr) this->release(this);
  }
};

values::ColumnType type_of(const ArrowSchema& schema);

// For any type but ColumnType::Kind::kOther. It needs the array's buffers, and so keeps their `owner`.
std::shared_ptr<const values::TypedColumn> arrow_column(const ArrowSchema& schema, const ArrowArray& array,
                                                        std::shared_ptr<const void> owner);

// The fields of a struct array, such as a record batch. One of kOther is null.
values::TypedColumns arrow_columns(const ArrowSchema& schema, const std::shared_ptr<const ArrowArray>& batch);

}  // namespace lockstep::data::formats
