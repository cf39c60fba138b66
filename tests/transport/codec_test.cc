#include "transport/messages/codec.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdio>
#include <numeric>
#include <random>

#include "tests/support/scratch.h"
#include "transport/messages/layouts.capnp.h"

namespace lockstep {
namespace {

using namespace message;
using testing::error_of;
using ::testing::HasSubstr;

template <class T>
Array<T> counting(std::size_t count) {
  const auto array = Array<T>::allocate(count);
  std::iota(array.begin(), array.end(), T(count));
  return array;
}

// Gives each member of a value, at any depth, a value of its own.
class Filler {
 public:
  template <class T>
  void fill(T& value) {
    const std::uint64_t number = ++count_;
    if constexpr (std::is_same_v<T, bool>) {
      value = number % 2 == 0;
    } else if constexpr (std::is_arithmetic_v<T>) {
      value = static_cast<T>(number * 0x0101010101010101);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(number % wire::Layout<T>::kCount);
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = std::string("\0\xff", 2) + std::to_string(number);
    } else if constexpr (std::is_same_v<T, Error>) {
      value = Error(static_cast<Error::Kind>(number % 3), {"job.toml", number}, "cause", "remedy");
    } else if constexpr (requires { value.bytes(); }) {
      value = counting<std::remove_reference_t<decltype(value[0])>>(number % 3 == 0 ? 9001 : number % 7);
    } else if constexpr (requires { value.begin(); }) {
      if constexpr (requires { value.resize(0); }) value.resize(2);
      for (auto& element : value) fill(element);
    } else {
      wire::Layout<T>::each_field(value,
                                  [this](const char*, wire::Place, auto& member) { this->fill(member); });
    }
  }

  template <class T>
  void fill(std::optional<T>& value) {
    if constexpr (std::is_same_v<T, Error>) {
      fill(value.emplace(failure("")));
    } else {
      fill(value.emplace(T{}));
    }
  }

  template <class... Bodies>
  void fill(std::variant<Bodies...>& value) {
    const std::size_t chosen = ++count_ % sizeof...(Bodies);
    std::size_t index = 0;
    ((index++ == chosen ? fill(value.template emplace<Bodies>()) : void()), ...);
  }

  template <class... Bodies>
  std::vector<Message> one_of_each(const std::variant<Bodies...>* /*kinds*/) {
    std::vector<Message> messages;
    (fill(std::get<Bodies>(messages.emplace_back(Bodies{}))), ...);
    return messages;
  }

  explicit Filler(std::uint64_t seed) : count_(seed) {}

 private:
  std::uint64_t count_;
};

std::vector<Message> examples(std::uint64_t seed = 0) {
  return Filler(seed).one_of_each(static_cast<const Message*>(nullptr));
}

template <class T>
std::string shown(const T& value);

template <class T>
std::string shown(const std::optional<T>& value) {
  return value ? shown(*value) : "none";
}

template <class... Bodies>
std::string shown(const std::variant<Bodies...>& value) {
  return std::to_string(value.index()) + std::visit([](const auto& body) { return shown(body); }, value);
}

// Equal only for equal values.
template <class T>
std::string shown(const T& value) {
  std::string text = "(";
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    text.append(reinterpret_cast<const char*>(&value), sizeof(value));
  } else if constexpr (std::is_same_v<T, Error>) {
    text += shown(value.kind()) + value.what();
  } else if constexpr (requires { value.bytes(); }) {
    text += value.bytes().text();
  } else if constexpr (std::ranges::range<T>) {
    for (const auto& element : value) text += shown(element);
  } else {
    wire::Layout<T>::each_field(value,
                                [&](const char*, wire::Place, const auto& member) { text += shown(member); });
  }
  return text + ")";
}

TEST(Codec, EveryKindOfMessageComesBackTheSame) {
  for (std::uint64_t seed = 0; seed < 16; ++seed) {
    for (const Message& message : examples(seed)) {
      const std::vector<Bytes> parts = encode(message);
      EXPECT_EQ(payload_count(parts[0]), parts.size() - 1);
      EXPECT_TRUE(shown(MessageVariant(decode(parts))) == shown(MessageVariant(message)))
          << "kind " << message.index() << ", seed " << seed;
    }
  }
}

// What Cap'n Proto's own tool writes for a value in its text format, which `type` of `schema` is.
Bytes written_by_capnp(const std::string& schema, const std::string& type, const std::string& text) {
  const std::string command = "echo '" + text +
                              "' | '" LOCKSTEP_CAPNP "' convert text:binary '" LOCKSTEP_SCHEMAS "'/" +
                              schema + " " + type;
  // NOLINTNEXTLINE(bugprone-command-processor): the command is the test's own.
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "r"), pclose);
  const Bytes bytes = Bytes::allocate(4096);
  return bytes.slice(0, std::fread(bytes.data(), 1, bytes.size(), pipe.get()));
}

TEST(Codec, TheBytesAreCapnProtosOwn) {
  const control::Control greeting = control::Greeting{7, "here", false, true};
  const Bytes theirs = written_by_capnp("control.capnp", "Control",
                                        R"((greeting = (version = 7, locality = "here", tcp = true)))");
  EXPECT_EQ(pack(greeting).text(), theirs.text());
  EXPECT_EQ(unpack<control::Control>(theirs), greeting);
  EXPECT_EQ(pack<control::Control>(control::Switched{}).text(),
            written_by_capnp("control.capnp", "Control", "(switched = ())").text());
  EXPECT_THAT(
      error_of([] {
        unpack<control::Control>(written_by_capnp("control.capnp", "Control", "(offer = (key = [1]))"));
      }),
      HasSubstr("wrong length"));
}

TEST(Codec, LargeArraysAreNotCopiedAndSmallOnesRideInTheHeader) {
  const Pulled pulled{.dense = {counting<float>(100000)}, .rows = {counting<float>(3), counting<float>(100)}};
  const std::vector<Bytes> parts = encode(pulled);
  ASSERT_EQ(parts.size(), 2);
  EXPECT_EQ(std::get<Pulled>(decode(parts)).dense.at(0).data(), pulled.dense[0].data());
}

TEST(Codec, ManySmallArraysDoNotSwellTheHeader) {
  const Pulled pulled{.rows = std::vector(1000, counting<float>(1000))};
  const std::vector<Bytes> parts = encode(pulled);
  EXPECT_LT(parts[0].size(), 300000);
  EXPECT_TRUE(shown(std::get<Pulled>(decode(parts))) == shown(pulled));
}

TEST(Codec, PayloadsMustMatchTheHeader) {
  const std::vector<Bytes> parts = encode(Pulled{.dense = {counting<float>(100000)}});
  const auto error_with = [](const std::vector<Bytes>& changed) {
    return error_of([&] { decode(changed); });
  };
  EXPECT_THAT(error_with({}), HasSubstr("no header"));
  EXPECT_THAT(error_with({parts[0]}), HasSubstr("number of payloads"));
  EXPECT_THAT(error_with({parts[0], parts[1], parts[1]}), HasSubstr("number of payloads"));
  EXPECT_THAT(error_with({parts[0], parts[1].slice(0, 8)}), HasSubstr("another size"));
  EXPECT_THAT(error_with({parts[0], Bytes::allocate(400001).slice(1, 400000)}), HasSubstr("not aligned"));
}

TEST(Codec, LimitsAreEnforced) {
  const Bytes unread(nullptr, nullptr, kMaxPayloadBytes + 4);
  EXPECT_THAT(error_of([&] { encode(Pulled{.dense = {Array<float>(unread)}}); }), HasSubstr("the limit is"));
  EXPECT_THAT(error_of([&] { payload_count(unread); }), HasSubstr("the limit is 67,108,864"));
  EXPECT_THAT(error_of([] { encode(Start{.addresses = std::vector<std::string>(kMaxListSize + 1)}); }),
              HasSubstr("the limit is 65,536"));
}

TEST(Codec, EveryTruncatedHeaderIsRefused) {
  for (const Message& message : examples()) {
    std::vector<Bytes> parts = encode(message);
    while (!parts[0].empty()) {
      parts[0] = parts[0].slice(0, parts[0].size() - 4);
      ASSERT_THROW(decode(parts), Error) << message.index() << " cut to " << parts[0].size();
    }
  }
}

TEST(Codec, AMutatedHeaderIsRefusedOrGivesAWholeMessage) {
  std::seed_seq seed{7};
  std::mt19937 random(seed);
  std::size_t refused = 0;
  std::size_t accepted = 0;
  for (const Message& message : examples()) {
    for (int round = 0; round < 1000; ++round) {
      std::vector<Bytes> parts = encode(message);
      for (unsigned edits = 1 + random() % 3; edits > 0; --edits) {
        const unsigned mask = random() % 2 == 0 ? 1U << (random() % 8) : random();
        parts[0].data()[random() % parts[0].size()] ^= static_cast<std::byte>(mask);
      }
      std::vector<Bytes> again;
      if (error_of([&] { again = encode(decode(parts)); }) != "no error") {
        ++refused;
        continue;
      }
      ++accepted;
      ASSERT_EQ(encode(decode(again))[0].text(), again[0].text());
    }
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace lockstep
