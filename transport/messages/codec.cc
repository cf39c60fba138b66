#include "transport/messages/codec.h"

#include <capnp/any.h>
#include <capnp/message.h>
#include <capnp/serialize.h>
#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/text.h"
#include "transport/messages/layouts.capnp.h"

namespace lockstep {
namespace wire {
namespace {

using capnp::AnyPointer;
using capnp::AnyStruct;

static_assert(std::endian::native == std::endian::little, "numbers travel as they lie in memory");

// Copying a small array into the header costs less than the round trip that a payload takes.
constexpr std::size_t kLargestInlineArray = std::size_t{16} << 10;
constexpr std::size_t kMostInlineBytes = std::size_t{256} << 10;

template <class T, template <class...> class Template>
constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <class T>
concept Text = std::is_same_v<T, std::string>;
// A vector, a std::array or an optional.
template <class T>
concept List = !Text<T> && requires { typename T::value_type; };

// A union is its tag, and a pointer to the struct that it holds.
constexpr Shape kUnionShape{1, 1};
constexpr Place kUnionTag;
constexpr Place kUnionBody;

template <class T>
constexpr Shape shape_of() {
  if constexpr (kIsA<T, Array>) {
    return ArrayLayout::kShape;
  } else if constexpr (kIsA<T, std::variant>) {
    return kUnionShape;
  } else if constexpr (std::is_same_v<T, Error>) {
    return ErrorLayout::kShape;
  } else {
    return Layout<T>::kShape;
  }
}

// The type of a number on the wire.
template <class T>
using Stored = std::conditional_t<std::is_enum_v<T>, std::uint16_t, T>;
template <class T>
constexpr unsigned kBitsOf = std::is_same_v<T, bool> ? 1 : 8 * sizeof(Stored<T>);

template <class T>
auto elements_of(T& list) {
  if constexpr (kIsA<std::remove_const_t<T>, std::optional>) {
    return std::span(list ? &*list : nullptr, list ? 1 : 0);
  } else {
    return std::span(list.data(), list.size());
  }
}

// What a value is before it is read.
template <class T>
T blank() {
  if constexpr (std::is_same_v<T, Error>) {
    return failure("");
  } else {
    return T{};
  }
}

void check_limit(std::size_t count, std::size_t limit, const char* what) {
  if (count <= limit) return;
  throw failure(
      fmt::format("a message has {} {}; the limit is {}", with_commas(count), what, with_commas(limit)));
}

Error malformed(std::string_view cause) { return failure(fmt::format("malformed message: {}", cause)); }

void expect(bool holds, const char* otherwise) {
  if (!holds) throw malformed(otherwise);
}

// The functions that touch Cap'n Proto's own inline code are not inlined, so each message costs little to
// compile.
class Writer {
 public:
  // With no payloads, every array goes into the header.
  explicit Writer(bool has_payloads) : has_payloads_(has_payloads) {}

  std::vector<Bytes> write_message(const Message& message) {
    AnyStruct::Builder header = init(builder_.getRoot<AnyPointer>(), HeaderLayout::kShape);
    std::visit(
        [&]<class Body>(const Body& body) {
          put(header, HeaderLayout::kKind, Layout<Body>::kId);
          put(header, HeaderLayout::kBody, body);
        },
        message);
    check_limit(parts_.size() - 1, kMaxListSize, "payloads");
    put(header, HeaderLayout::kPayloads, static_cast<std::uint32_t>(parts_.size() - 1));
    parts_[0] = flatten();
    return std::move(parts_);
  }

  template <class T>
  Bytes write_root(const T& value) {
    write(builder_.getRoot<AnyPointer>(), value);
    return flatten();
  }

 private:
  Bytes flatten() {
    const std::size_t size = capnp::computeSerializedSizeInWords(builder_) * sizeof(capnp::word);
    check_limit(size, kMaxHeaderBytes, "bytes of header");
    Bytes bytes = Bytes::allocate(size);
    kj::ArrayOutputStream stream({reinterpret_cast<kj::byte*>(bytes.data()), size});
    capnp::writeMessage(stream, builder_);
    return bytes;
  }

  [[gnu::noinline]] static AnyStruct::Builder init(AnyPointer::Builder out, Shape shape) {
    return out.initAsAnyStruct(shape.data_words, shape.pointers);
  }

  [[gnu::noinline]] static AnyPointer::Builder pointer(AnyStruct::Builder& out, Place place) {
    return out.getPointerSection()[place.offset];
  }

  [[gnu::noinline]] static void put_bits(AnyStruct::Builder& out, Place place, unsigned width,
                                         std::uint64_t bits) {
    bits ^= place.default_bits;
    const std::size_t first = std::size_t{place.offset} * width;
    kj::byte* at = out.getDataSection().begin() + first / 8;
    if (width == 1) {
      *at |= bits << (first % 8);
    } else {
      std::memcpy(at, &bits, width / 8);
    }
  }

  template <class T>
  void put(AnyStruct::Builder& out, Place place, const T& value) {
    if constexpr (Number<T>) {
      const auto stored = static_cast<Stored<T>>(value);
      std::uint64_t bits = 0;
      std::memcpy(&bits, &stored, sizeof(stored));
      put_bits(out, place, kBitsOf<T>, bits);
    } else {
      write(pointer(out, place), value);
    }
  }

  [[gnu::noinline]] static void write(AnyPointer::Builder out, const std::string& text) {
    check_limit(text.size(), kMaxHeaderBytes, "bytes of text");
    if (!text.empty()) out.setAs<capnp::Text>({text.c_str(), text.size()});
  }

  template <class T>
  [[gnu::noinline]] void write(AnyPointer::Builder out, const T& value) {
    if constexpr (List<T>) {
      write_list<typename T::value_type>(out, elements_of(value));
    } else {
      fill(init(out, shape_of<T>()), value);
    }
  }

  template <class T>
  void write_list(AnyPointer::Builder out, std::span<const T> values) {
    check_limit(values.size(), kMaxListSize, "elements in a list");
    const auto size = static_cast<unsigned>(values.size());
    if (size == 0) return;
    if constexpr (Number<T>) {
      auto list = out.initAs<capnp::List<Stored<T>>>(size);
      for (unsigned i = 0; i < size; ++i) list.set(i, static_cast<Stored<T>>(values[i]));
    } else if constexpr (Text<T> || List<T>) {
      auto list = out.initAsAnyList(capnp::ElementSize::POINTER, size).as<capnp::List<AnyPointer>>();
      for (unsigned i = 0; i < size; ++i) write(list[i], values[i]);
    } else {
      auto list = out.initAsListOfAnyStruct(shape_of<T>().data_words, shape_of<T>().pointers, size);
      for (unsigned i = 0; i < size; ++i) fill(list[i], values[i]);
    }
  }

  template <class T>
  void fill(AnyStruct::Builder out, const T& value) {
    Layout<T>::each_field(
        value, [&](const char* /*name*/, Place place, const auto& member) { put(out, place, member); });
  }

  template <class... Bodies>
  void fill(AnyStruct::Builder out, const std::variant<Bodies...>& value) {
    put(out, kUnionTag, static_cast<std::uint16_t>(value.index()));
    std::visit([&](const auto& body) { put(out, kUnionBody, body); }, value);
  }

  void fill(AnyStruct::Builder out, const Error& error) {
    put(out, ErrorLayout::kBadInput, error.kind() == Error::Kind::kBadInput);
    put(out, ErrorLayout::kFile, error.where().file);
    put(out, ErrorLayout::kLine, error.where().line);
    put(out, ErrorLayout::kCause, error.cause());
    put(out, ErrorLayout::kRemedy, error.remedy());
    put(out, ErrorLayout::kDiskIsFull, error.disk_is_full());
  }

  template <class T>
  void fill(AnyStruct::Builder out, const Array<T>& array) {
    fill_array(out, array.bytes());
  }

  [[gnu::noinline]] void fill_array(AnyStruct::Builder out, const Bytes& bytes) {
    if (bytes.empty()) return;
    if (!has_payloads_ ||
        (bytes.size() <= kLargestInlineArray && inline_bytes_ + bytes.size() <= kMostInlineBytes)) {
      inline_bytes_ += bytes.size();
      check_limit(inline_bytes_, kMaxHeaderBytes, "bytes of header");
      return pointer(out, ArrayLayout::kBytes)
          .setAs<capnp::Data>({reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()});
    }
    check_limit(bytes.size(), kMaxPayloadBytes, "bytes in one array");
    put(out, ArrayLayout::kPayloadSize, std::uint64_t{bytes.size()});
    parts_.push_back(bytes);
  }

  bool has_payloads_;
  capnp::MallocMessageBuilder builder_;
  std::vector<Bytes> parts_{1};
  std::size_t inline_bytes_ = 0;
};

class Reader {
 public:
  explicit Reader(std::span<const Bytes> parts) : header_(parts[0]), payloads_(parts.subspan(1)) {}

  static std::uint32_t payload_count(AnyPointer::Reader root) {
    return get_bits(as_struct(root), HeaderLayout::kPayloads, kBitsOf<std::uint32_t>);
  }

  Message read_message(AnyPointer::Reader root) {
    expect(payload_count(root) == payloads_.size(), "it has another number of payloads than it says");
    const AnyStruct::Reader header = as_struct(root);
    Message message;
    read_body(get_bits(header, HeaderLayout::kKind, kBitsOf<std::uint64_t>),
              pointer(header, HeaderLayout::kBody), message);
    expect(payloads_.empty(), "a payload belongs to no array");
    return message;
  }

  [[gnu::noinline]] static void read(AnyPointer::Reader in, std::string& value) {
    const capnp::Text::Reader text = in.getAs<capnp::Text>();
    value.assign(text.begin(), text.size());
  }

  template <class T>
  [[gnu::noinline]] void read(AnyPointer::Reader in, T& value) {
    if constexpr (List<T>) {
      read_list(in, value);
    } else {
      fill(as_struct(in), value);
    }
  }

 private:
  template <class... Bodies>
  void read_body(std::uint64_t kind, AnyPointer::Reader in, std::variant<Bodies...>& message) {
    const bool known =
        ((kind == Layout<Bodies>::kId && (read(in, message.template emplace<Bodies>()), true)) || ...);
    expect(known, "its kind is unknown");
  }

  [[gnu::noinline]] static AnyStruct::Reader as_struct(AnyPointer::Reader in) {
    return in.getAs<AnyStruct>();
  }

  [[gnu::noinline]] static capnp::AnyList::Reader as_list(AnyPointer::Reader in,
                                                          capnp::ElementSize elements) {
    const capnp::AnyList::Reader list = in.getAs<capnp::AnyList>();
    expect(list.size() == 0 || list.getElementSize() == elements, "a list has the wrong kind of elements");
    return list;
  }

  // Here and in get_bits(), a field beyond the end of its section has its default.
  [[gnu::noinline]] static AnyPointer::Reader pointer(const AnyStruct::Reader& in, Place place) {
    const auto pointers = in.getPointerSection();
    return place.offset < pointers.size() ? pointers[place.offset] : AnyPointer::Reader();
  }

  [[gnu::noinline]] static std::uint64_t get_bits(const AnyStruct::Reader& in, Place place, unsigned width) {
    const auto data = in.getDataSection();
    const std::size_t first = std::size_t{place.offset} * width;
    if (first + width > 8 * data.size()) return place.default_bits;
    std::uint64_t bits = 0;
    std::memcpy(&bits, data.begin() + first / 8, (width + 7) / 8);
    if (width == 1) bits = (bits >> (first % 8)) & 1U;
    return bits ^ place.default_bits;
  }

  template <class T>
  static T checked(Stored<T> stored) {
    if constexpr (std::is_enum_v<T>) expect(stored < Layout<T>::kCount, "an enum has no such value");
    return static_cast<T>(stored);
  }

  template <class T>
  void get(const AnyStruct::Reader& in, Place place, T& value) {
    if constexpr (Number<T>) {
      const std::uint64_t bits = get_bits(in, place, kBitsOf<T>);
      Stored<T> stored{};
      std::memcpy(&stored, &bits, sizeof(stored));
      value = checked<T>(stored);
    } else {
      read(pointer(in, place), value);
    }
  }

  template <class T>
  static auto sized(T& list, std::size_t size) {
    check_limit(size, kMaxListSize, "elements in a list");
    if constexpr (kIsA<T, std::vector>) {
      list = T(size);
    } else if constexpr (kIsA<T, std::optional>) {
      if (size > 0) list.emplace(blank<typename T::value_type>());
    }
    expect(elements_of(list).size() == size, "a list has the wrong length");
    return elements_of(list);
  }

  template <class T>
  void read_list(AnyPointer::Reader in, T& value) {
    using Element = typename T::value_type;
    unsigned i = 0;
    if constexpr (Number<Element>) {
      const auto list = in.getAs<capnp::List<Stored<Element>>>();
      for (Element& element : sized(value, list.size())) element = checked<Element>(list[i++]);
    } else if constexpr (Text<Element> || List<Element>) {
      const auto list = as_list(in, capnp::ElementSize::POINTER).as<capnp::List<AnyPointer>>();
      for (Element& element : sized(value, list.size())) read(list[i++], element);
    } else {
      const auto list = as_list(in, capnp::ElementSize::INLINE_COMPOSITE).as<capnp::List<AnyStruct>>();
      for (Element& element : sized(value, list.size())) fill(list[i++], element);
    }
  }

  template <class T>
  void fill(const AnyStruct::Reader& in, T& value) {
    Layout<T>::each_field(value,
                          [&](const char* /*name*/, Place place, auto& member) { get(in, place, member); });
  }

  template <class... Bodies>
  void fill(const AnyStruct::Reader& in, std::variant<Bodies...>& value) {
    const std::uint64_t tag = get_bits(in, kUnionTag, kBitsOf<std::uint16_t>);
    expect(tag < sizeof...(Bodies), "its kind is unknown");
    std::size_t index = 0;
    ((index++ == tag ? get(in, kUnionBody, value.template emplace<Bodies>()) : void()), ...);
  }

  void fill(const AnyStruct::Reader& in, Error& error) {
    bool is_bad_input = false;
    bool disk_is_full = false;
    Origin where;
    std::string cause;
    std::string remedy;
    get(in, ErrorLayout::kBadInput, is_bad_input);
    get(in, ErrorLayout::kFile, where.file);
    get(in, ErrorLayout::kLine, where.line);
    get(in, ErrorLayout::kCause, cause);
    get(in, ErrorLayout::kRemedy, remedy);
    get(in, ErrorLayout::kDiskIsFull, disk_is_full);
    const Error::Kind otherwise = disk_is_full ? Error::Kind::kDiskFull : Error::Kind::kFailure;
    error = Error(is_bad_input ? Error::Kind::kBadInput : otherwise, where, cause, remedy);
  }

  template <class T>
  void fill(const AnyStruct::Reader& in, Array<T>& array) {
    Bytes bytes = read_array(in);
    expect(bytes.size() % sizeof(T) == 0, "an array ends within an element");
    expect(std::bit_cast<std::uintptr_t>(bytes.data()) % alignof(T) == 0, "an array is not aligned");
    array = Array<T>(std::move(bytes));
  }

  [[gnu::noinline]] Bytes read_array(const AnyStruct::Reader& in) {
    const std::uint64_t payload_size = get_bits(in, ArrayLayout::kPayloadSize, kBitsOf<std::uint64_t>);
    if (payload_size == 0) {
      const capnp::Data::Reader data = pointer(in, ArrayLayout::kBytes).getAs<capnp::Data>();
      if (data.size() == 0) return {};
      return header_.slice(reinterpret_cast<const std::byte*>(data.begin()) - header_.data(), data.size());
    }
    expect(!payloads_.empty(), "an array has no payload");
    const Bytes& payload = payloads_.front();
    payloads_ = payloads_.subspan(1);
    expect(payload.size() == payload_size, "a payload has another size than its array");
    return payload;
  }

  Bytes header_;
  std::span<const Bytes> payloads_;  // Those not yet taken.
};

template <class Use>
auto with_root(const Bytes& bytes, Use use) {
  check_limit(bytes.size(), kMaxHeaderBytes, "bytes of header");
  expect(!bytes.empty() && bytes.size() % sizeof(capnp::word) == 0, "its header is not whole words");
  const kj::ArrayPtr words(reinterpret_cast<const capnp::word*>(bytes.data()),
                           bytes.size() / sizeof(capnp::word));
  // Each word is read about once, so pointers that overlap cannot make a small header cost much.
  const capnp::ReaderOptions limits{.traversalLimitInWords = 2 * words.size(), .nestingLimit = 16};
  try {
    capnp::FlatArrayMessageReader reader(words, limits);
    expect(reader.getEnd() == words.end(), "bytes follow its header");
    return use(reader.getRoot<AnyPointer>());
  } catch (const kj::Exception& exception) {
    throw malformed(exception.getDescription().cStr());
  }
}

}  // namespace
}  // namespace wire

std::vector<Bytes> encode(const Message& message) { return wire::Writer(true).write_message(message); }

std::size_t payload_count(const Bytes& header) {
  const std::size_t count = wire::with_root(header, wire::Reader::payload_count);
  wire::check_limit(count, kMaxListSize, "payloads");
  return count;
}

Message decode(std::span<const Bytes> parts) {
  wire::expect(!parts.empty(), "it has no header");
  return wire::with_root(
      parts[0], [&](capnp::AnyPointer::Reader root) { return wire::Reader(parts).read_message(root); });
}

template <class T>
Bytes pack(const T& value) {
  return wire::Writer(false).write_root(value);
}

template <class T>
T unpack(const Bytes& bytes) {
  T value;
  wire::with_root(bytes,
                  [&](capnp::AnyPointer::Reader root) { wire::Reader({&bytes, 1}).read(root, value); });
  return value;
}

}  // namespace lockstep

#include "transport/messages/instances.capnp.h"
