#include "data/formats/arrow.h"

#include <hwy/base.h>

#include <charconv>
#include <cstring>
#include <functional>

#include "base/error.h"
#include "data/files/unicode.h"

namespace lockstep::data::formats {
namespace {

// The value in a slot that is not null. Slots count from the start of the buffers.
using SlotReader = std::function<values::CellValue(const ArrowArray&, std::size_t slot)>;

template <class Item>
Item item_at(const void* buffer, std::size_t index) {
  Item item;
  std::memcpy(&item, static_cast<const char*>(buffer) + index * sizeof item, sizeof item);
  return item;
}

bool bit_at(const void* buffer, std::size_t index) {
  return (item_at<std::uint8_t>(buffer, index / 8) >> (index % 8) & 1U) != 0;
}

std::string_view bytes_at(const void* buffer, std::size_t first, std::size_t size) {
  return size == 0 ? "" : std::string_view(static_cast<const char*>(buffer) + first, size);
}

// The number after so many commas, in a format such as "d:38,10,128".
int parameter(std::string_view format, int commas, int otherwise) {
  std::size_t at = format.find(':');
  for (; commas > 0 && at != std::string_view::npos; --commas) at = format.find(',', at + 1);
  if (at != std::string_view::npos) std::from_chars(format.begin() + at + 1, format.end(), otherwise);
  return otherwise;
}

// Metadata is a count of pairs, and then each key and value after its size.
bool has_uuids(const ArrowSchema& schema) {
  const char* at = schema.metadata;
  const auto take_size = [&] {
    return item_at<std::uint32_t>(std::exchange(at, at + sizeof(std::uint32_t)), 0);
  };
  const auto take_text = [&] {
    const std::size_t size = take_size();
    return std::string_view(std::exchange(at, at + size), size);
  };
  for (std::uint32_t left = at == nullptr ? 0 : take_size(); left > 0; --left) {
    const std::string_view key = take_text();
    if (take_text() == "arrow.uuid" && key == "ARROW:extension:name") return true;
  }
  return false;
}

template <class Stored, class As>
values::CellValue read_number_slot(const ArrowArray& array, std::size_t slot) {
  return static_cast<As>(item_at<Stored>(array.buffers[1], slot));
}

values::CellValue text_or_binary(std::string_view bytes, bool is_text) {
  return is_text && files::is_utf8(bytes) ? values::CellValue(bytes) : values::Binary{bytes};
}

template <class Offset, bool kIsText>
values::CellValue read_bytes_slot(const ArrowArray& array, std::size_t slot) {
  const auto first = item_at<Offset>(array.buffers[1], slot);
  return text_or_binary(
      bytes_at(array.buffers[2], first, item_at<Offset>(array.buffers[1], slot + 1) - first), kIsText);
}

// A view has a size, and then the bytes if they are few, or else where they are.
template <bool kIsText>
values::CellValue read_view_slot(const ArrowArray& array, std::size_t slot) {
  struct View {
    std::uint32_t size, prefix, buffer, offset;
  };
  const auto view = item_at<View>(array.buffers[1], slot);
  return text_or_binary(view.size <= sizeof view - sizeof view.size
                            ? bytes_at(array.buffers[1], slot * sizeof view + sizeof view.size, view.size)
                            : bytes_at(array.buffers[2 + view.buffer], view.offset, view.size),
                        kIsText);
}

SlotReader time_reader(std::string_view format) {
  constexpr std::string_view kUnits = "smun";
  constexpr std::int64_t kSecondsADay = 86'400;
  if (format == "tdD") {
    return [](const ArrowArray& array, std::size_t slot) {
      return values::Time{values::Time::Kind::kDate,
                          item_at<std::int32_t>(array.buffers[1], slot) * kSecondsADay};
    };
  }
  const std::size_t kind = std::string_view("dstD").find(format[1]);
  const std::size_t unit = kUnits.find(format[2]);
  if (kind == std::string_view::npos || unit == std::string_view::npos) return {};
  const values::Time like{static_cast<values::Time::Kind>(kind), 0, 3 * static_cast<int>(unit)};
  const bool is_narrow = format == "tts" || format == "ttm";
  return [=](const ArrowArray& array, std::size_t slot) {
    return values::Time{like.kind,
                        is_narrow ? item_at<std::int32_t>(array.buffers[1], slot)
                                  : item_at<std::int64_t>(array.buffers[1], slot),
                        like.digits};
  };
}

// Empty unless the type has one value in each slot.
SlotReader cell_reader(const ArrowSchema& schema) {
  using std::int64_t;
  using std::uint64_t;
  static const std::pair<std::string_view, values::CellValue (*)(const ArrowArray&, std::size_t)> kPlain[] = {
      {"n", [](const ArrowArray& /*array*/, std::size_t /*slot*/) { return values::CellValue(); }},
      {"b", [](const ArrowArray& array,
               std::size_t slot) { return values::CellValue(bit_at(array.buffers[1], slot)); }},
      {"c", read_number_slot<std::int8_t, int64_t>},
      {"C", read_number_slot<std::uint8_t, int64_t>},
      {"s", read_number_slot<std::int16_t, int64_t>},
      {"S", read_number_slot<std::uint16_t, int64_t>},
      {"i", read_number_slot<std::int32_t, int64_t>},
      {"I", read_number_slot<std::uint32_t, int64_t>},
      {"l", read_number_slot<int64_t, int64_t>},
      {"L", read_number_slot<uint64_t, uint64_t>},
      {"e",
       [](const ArrowArray& array, std::size_t slot) {
         return values::CellValue(hwy::F32FromF16(item_at<hwy::float16_t>(array.buffers[1], slot)));
       }},
      {"f", read_number_slot<float, float>},
      {"g", read_number_slot<double, double>},
      {"u", read_bytes_slot<std::uint32_t, true>},
      {"U", read_bytes_slot<uint64_t, true>},
      {"vu", read_view_slot<true>},
      {"z", read_bytes_slot<std::uint32_t, false>},
      {"Z", read_bytes_slot<uint64_t, false>},
      {"vz", read_view_slot<false>}};
  const std::string_view format = schema.format;
  for (const auto& [name, reader] : kPlain) {
    if (name == format) return reader;
  }
  if (format.starts_with("w:")) {
    return [size = static_cast<std::size_t>(parameter(format, 0, 0)), is_uuid = has_uuids(schema)](
               const ArrowArray& array, std::size_t slot) {
      return values::Binary{bytes_at(array.buffers[1], slot * size, size), is_uuid};
    };
  }
  if (format.starts_with("d:")) {
    return [size = static_cast<std::size_t>(parameter(format, 2, 128) / 8), scale = parameter(format, 1, 0)](
               const ArrowArray& array, std::size_t slot) {
      return values::Decimal{bytes_at(array.buffers[1], slot * size, size), scale};
    };
  }
  return format.size() >= 3 && format[0] == 't' ? time_reader(format) : SlotReader();
}

// A list's view has a buffer of sizes; any other list ends where the next begins.
template <class Offset>
SlotReader list_reader(const values::TypedColumn* items, bool is_view) {
  return [=](const ArrowArray& array, std::size_t slot) {
    const auto first = item_at<Offset>(array.buffers[1], slot);
    return values::List{items, first,
                        is_view ? first + item_at<Offset>(array.buffers[2], slot)
                                : item_at<Offset>(array.buffers[1], slot + 1)};
  };
}

bool is_arrow_list(std::string_view format) {
  return format == "+l" || format == "+L" || format == "+vl" || format == "+vL" || format.starts_with("+w:");
}

class ArrowColumn final : public values::TypedColumn {
 public:
  // A field of a struct starts `skipped` rows in.
  ArrowColumn(const ArrowSchema& schema, const ArrowArray& array, std::shared_ptr<const void> owner,
              std::int64_t skipped = 0)
      : array_(array),
        owner_(std::move(owner)),
        first_(static_cast<std::size_t>(array.offset + skipped)),
        valid_(array.null_count != 0 && array.n_buffers > 0 ? array.buffers[0] : nullptr),
        read_(cell_reader(schema)) {
    if (schema.dictionary != nullptr) {
      inner_ = std::make_unique<ArrowColumn>(*schema.dictionary, *array.dictionary, nullptr);
      read_ = [this, index = std::move(read_)](const ArrowArray& from, std::size_t slot) {
        return look_up(index(from, slot));
      };
    } else if (const std::string_view format = schema.format; is_arrow_list(format)) {
      inner_ = std::make_unique<ArrowColumn>(*schema.children[0], *array.children[0], nullptr);
      read_ = lists_reader(format);
    }
  }

  values::CellValue at(std::size_t row) const override {
    return valid_ == nullptr || bit_at(valid_, first_ + row) ? read_(array_, first_ + row)
                                                             : values::CellValue();
  }

 private:
  values::CellValue look_up(const values::CellValue& index) const {
    const auto* narrow = std::get_if<std::int64_t>(&index);
    const auto row = narrow != nullptr ? static_cast<std::uint64_t>(*narrow) : std::get<std::uint64_t>(index);
    if (std::cmp_greater_equal(row, inner_->array_.length))
      throw bad_input({}, "an index lies outside its dictionary");
    return inner_->at(row);
  }

  SlotReader lists_reader(std::string_view format) const {
    if (format.ends_with('l')) return list_reader<std::uint32_t>(inner_.get(), format[1] == 'v');
    if (format.ends_with('L')) return list_reader<std::uint64_t>(inner_.get(), format[1] == 'v');
    return [items = inner_.get(), size = static_cast<std::size_t>(parameter(format, 0, 0))](
               const ArrowArray& /*array*/, std::size_t slot) {
      return values::List{items, slot * size, (slot + 1) * size};
    };
  }

  const ArrowArray& array_;
  std::shared_ptr<const void> owner_;
  std::size_t first_;
  const void* valid_;
  SlotReader read_;
  std::unique_ptr<ArrowColumn> inner_;  // A dictionary's values, or a list's items.
};

}  // namespace

values::ColumnType type_of(const ArrowSchema& schema) {
  using enum values::ColumnType::Kind;
  if (schema.dictionary != nullptr) return type_of(*schema.dictionary);
  const std::string_view format = schema.format;
  const bool is_float = format == "e" || format == "f" || format == "g";
  if (cell_reader(schema)) return {kCells, is_float ? "float" : "value"};
  if (!is_arrow_list(format))
    return {kOther, format == "+s" ? "struct" : format == "+m" ? "map" : std::string(format)};
  const values::ColumnType item = type_of(*schema.children[0]);
  return {item.kind != kCells    ? kOther
          : item.name == "float" ? kListsOfFloats
                                 : kLists,
          "list<" + item.name + ">"};
}

std::shared_ptr<const values::TypedColumn> arrow_column(const ArrowSchema& schema, const ArrowArray& array,
                                                        std::shared_ptr<const void> owner) {
  return std::make_shared<ArrowColumn>(schema, array, std::move(owner));
}

values::TypedColumns arrow_columns(const ArrowSchema& schema,
                                   const std::shared_ptr<const ArrowArray>& batch) {
  values::TypedColumns columns(static_cast<std::size_t>(schema.n_children));
  for (std::size_t at = 0; at < columns.size(); ++at) {
    if (type_of(*schema.children[at]).kind != values::ColumnType::Kind::kOther)
      columns[at] =
          std::make_shared<ArrowColumn>(*schema.children[at], *batch->children[at], batch, batch->offset);
  }
  return columns;
}

}  // namespace lockstep::data::formats
