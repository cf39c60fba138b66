#include "transport/messages/codec.h"

#include <capnp/dynamic.h>
#include <capnp/message.h>
#include <capnp/serialize.h>
#include <fmt/format.h>

#include <bit>
#include <type_traits>
#include <utility>

#include "base/text.h"
#include "transport/messages/fields.h"
#include "transport/messages/protocol.capnp.h"

namespace lockstep {
namespace {

using capnp::DynamicList;
using capnp::DynamicStruct;
using capnp::DynamicValue;

static_assert(std::endian::native == std::endian::little, "arrays travel as they lie in memory");

// Copying a small array into the header costs less than the round trip that a payload takes.
constexpr std::size_t kLargestInlineArray = std::size_t{16} << 10;
constexpr std::size_t kMostInlineBytes = std::size_t{256} << 10;

template <class T>
concept Text = std::is_same_v<T, std::string>;
template <class T>
concept List = !Text<T> && requires { typename T::value_type; };

void check_limit(std::size_t count, std::size_t limit, const char* what) {
  if (count <= limit) return;
  throw failure(
      fmt::format("a message has {} {}; the limit is {}", with_commas(count), what, with_commas(limit)));
}

Error malformed(std::string_view cause) { return failure(fmt::format("malformed message: {}", cause)); }

void expect(bool holds, const char* otherwise) {
  if (!holds) throw malformed(otherwise);
}

class Writer {
 public:
  std::vector<Bytes> write_message(Message& message) {
    capnp::MallocMessageBuilder builder;
    auto header = builder.initRoot<wire::Header>();
    DynamicStruct::Builder root = header;
    const auto kind = root.getSchema().getUnionFields()[message.index()];
    std::visit([&](auto& body) { put(root, kind, body); }, message);

    check_limit(parts_.size() - 1, kMaxListSize, "payloads");
    header.setPayloads(parts_.size() - 1);
    const std::size_t size = capnp::computeSerializedSizeInWords(builder) * sizeof(capnp::word);
    check_limit(size, kMaxHeaderBytes, "bytes of header");
    parts_[0] = Bytes::allocate(size);
    kj::ArrayOutputStream stream({reinterpret_cast<kj::byte*>(parts_[0].data()), size});
    capnp::writeMessage(stream, builder);
    return std::move(parts_);
  }

 private:
  // `parent` is a struct and `key` its field, or a list and an index.
  template <class Parent, class Key, class T>
  void put(Parent parent, Key key, T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      parent.set(key, value);
    } else if constexpr (std::is_enum_v<T>) {
      parent.set(key, static_cast<std::underlying_type_t<T>>(value));
    } else if constexpr (Text<T>) {
      check_limit(value.size(), kMaxHeaderBytes, "bytes of text");
      parent.set(key, capnp::Text::Reader(value.c_str(), value.size()));
    } else if constexpr (List<T>) {
      check_limit(value.size(), kMaxListSize, "elements in a list");
      auto list = parent.init(key, value.size()).template as<DynamicList>();
      for (unsigned i = 0; i < value.size(); ++i) put(list, i, value[i]);
    } else if constexpr (std::is_same_v<Parent, DynamicList::Builder>) {
      write(parent[key].template as<DynamicStruct>(), value);
    } else {
      write(parent.init(key).template as<DynamicStruct>(), value);
    }
  }

  template <class T>
  void write(DynamicStruct::Builder out, T& value) {
    const auto field = [&](const char* name, auto& member) {
      put(out, out.getSchema().getFieldByName(name), member);
    };
    codec::fields(field, value);
  }

  void write(DynamicStruct::Builder out, Error& error) {
    codec::ErrorParts parts{error.kind() == Error::Kind::kBadInput, error.where(), error.cause(),
                            error.remedy()};
    write(out, parts);
  }

  template <class T>
  void write(DynamicStruct::Builder out, Array<T>& array) {
    write_array(out.as<wire::Array>(), array.bytes());
  }

  void write_array(wire::Array::Builder out, const Bytes& bytes) {
    if (bytes.size() <= kLargestInlineArray && inline_bytes_ + bytes.size() <= kMostInlineBytes) {
      inline_bytes_ += bytes.size();
      if (!bytes.empty()) out.setBytes({reinterpret_cast<const kj::byte*>(bytes.data()), bytes.size()});
      return;
    }
    check_limit(bytes.size(), kMaxPayloadBytes, "bytes in one array");
    out.setPayloadSize(bytes.size());
    parts_.push_back(bytes);
  }

  std::vector<Bytes> parts_{1};
  std::size_t inline_bytes_ = 0;
};

template <std::size_t Index = 0>
Message blank_message(std::size_t index) {
  if constexpr (Index == std::variant_size_v<Message>) {
    throw malformed("its kind is unknown");
  } else if (index != Index) {
    return blank_message<Index + 1>(index);
  } else if constexpr (std::is_same_v<std::variant_alternative_t<Index, Message>, message::Failed>) {
    return message::Failed{{}, failure("")};
  } else {
    return Message(std::in_place_index<Index>);
  }
}

class Reader {
 public:
  explicit Reader(std::span<const Bytes> parts) : header_(parts[0]), payloads_(parts.subspan(1)) {}

  Message read_message(wire::Header::Reader header) {
    expect(header.getPayloads() == payloads_.size(), "it has another number of payloads than it says");
    const auto kind = static_cast<unsigned>(header.which());
    Message message = blank_message(kind);
    const DynamicStruct::Reader root = header;
    std::visit([&](auto& body) { read(root.get(root.getSchema().getUnionFields()[kind]), body); }, message);
    expect(payloads_.empty(), "a payload belongs to no array");
    return message;
  }

 private:
  template <class T>
  void read(const DynamicValue::Reader& in, T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      value = in.as<T>();
    } else if constexpr (std::is_same_v<T, message::Wait::For>) {
      value = static_cast<T>(in.as<std::uint8_t>());
      expect(value <= T::kNothing, "a wait's kind is unknown");
    } else if constexpr (Text<T>) {
      const auto text = in.as<capnp::Text>();
      value.assign(text.begin(), text.size());
    } else if constexpr (List<T>) {
      const auto list = in.as<DynamicList>();
      check_limit(list.size(), kMaxListSize, "elements in a list");
      if constexpr (requires { value.resize(0); }) value.resize(list.size());
      expect(value.size() == list.size(), "a list has the wrong length");
      for (unsigned i = 0; i < list.size(); ++i) read(list[i], value[i]);
    } else {
      const auto field = [this, from = in.as<DynamicStruct>()](const char* name, auto& member) {
        this->read(from.get(name), member);
      };
      codec::fields(field, value);
    }
  }

  void read(const DynamicValue::Reader& in, Error& error) {
    codec::ErrorParts parts;
    read(in, parts);
    error = Error(parts.bad_input ? Error::Kind::kBadInput : Error::Kind::kFailure, parts.where, parts.cause,
                  parts.remedy);
  }

  template <class T>
  void read(const DynamicValue::Reader& in, Array<T>& array) {
    Bytes bytes = read_array(in.as<wire::Array>());
    expect(bytes.size() % sizeof(T) == 0, "an array ends within an element");
    expect(std::bit_cast<std::uintptr_t>(bytes.data()) % alignof(T) == 0, "an array is not aligned");
    array = Array<T>(std::move(bytes));
  }

  Bytes read_array(wire::Array::Reader in) {
    if (in.isBytes()) {
      const auto data = in.getBytes();
      if (data.size() == 0) return {};
      return header_.slice(reinterpret_cast<const std::byte*>(data.begin()) - header_.data(), data.size());
    }
    expect(in.isPayloadSize(), "an array's kind is unknown");
    expect(!payloads_.empty(), "an array has no payload");
    const Bytes& payload = payloads_.front();
    payloads_ = payloads_.subspan(1);
    expect(payload.size() == in.getPayloadSize(), "a payload has another size than its array");
    return payload;
  }

  Bytes header_;
  std::span<const Bytes> payloads_;  // Those not yet taken.
};

template <class Use>
auto with_header(const Bytes& bytes, Use use) {
  check_limit(bytes.size(), kMaxHeaderBytes, "bytes of header");
  expect(!bytes.empty() && bytes.size() % sizeof(capnp::word) == 0, "its header is not whole words");
  const kj::ArrayPtr words(reinterpret_cast<const capnp::word*>(bytes.data()),
                           bytes.size() / sizeof(capnp::word));
  // Each word is read about once, so pointers that overlap cannot make a small header cost much.
  const capnp::ReaderOptions limits{.traversalLimitInWords = 2 * words.size(), .nestingLimit = 8};
  try {
    capnp::FlatArrayMessageReader reader(words, limits);
    expect(reader.getEnd() == words.end(), "bytes follow its header");
    return use(reader.getRoot<wire::Header>());
  } catch (const kj::Exception& exception) {
    throw malformed(exception.getDescription().cStr());
  }
}

}  // namespace

std::vector<Bytes> encode(Message message) { return Writer().write_message(message); }

std::size_t payload_count(const Bytes& header) {
  const std::size_t count = with_header(header, [](wire::Header::Reader root) { return root.getPayloads(); });
  check_limit(count, kMaxListSize, "payloads");
  return count;
}

Message decode(std::span<const Bytes> parts) {
  expect(!parts.empty(), "it has no header");
  return with_header(parts[0], [&](wire::Header::Reader root) { return Reader(parts).read_message(root); });
}

}  // namespace lockstep
