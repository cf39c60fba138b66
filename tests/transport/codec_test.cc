#include "transport/messages/codec.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/scratch.h"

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

ExactSum sum_of(float value) {
  ExactSum sum;
  sum.add({&value, 1});
  return sum;
}

// One of each kind, with no member left at its default.
std::vector<Message> examples() {
  const Duty duty{1, 2, "member", "key", {"a", "b"}, "host", true, false, true, true};
  const Standing standing{duty, true, false, true, "cause"};
  const Generation generation{~std::uint64_t{0}, 2};
  const std::vector ids{counting<std::uint64_t>(3), counting<std::uint64_t>(0),
                        counting<std::uint64_t>(5000)};
  const std::vector rows{counting<float>(9001), counting<float>(7)};
  const ParameterSlice portion{{{256, rows[0]}, {512, rows[1]}}, {{ids[0], rows[1]}, {ids[2], rows[0]}}};
  const Tally tally{3, 4, 5, 0.1, 6};
  const Verdict verdict{tally, 0.3F, 0.7F, true};
  const auto slots = [](std::size_t count) { return counting<std::uint16_t>(count); };
  const Pull pull{generation, 3, 4, ids, true};
  return {Hello{"name", "address", "host", "build", "processor", "device", true, "gpu", {"a", "b"}},
          Heartbeat{
              generation, true, "stuck", 0.25, {Wait::For::kCopy, 3, 4, 5}, {6, 7, 0.5}, {8, 1, 2, 3, 4, 5}},
          Drain{},
          Dismiss{"cause"},
          Fence{generation},
          Fenced{generation, 3, 4, tally, 5, slots(6), slots(7), {verdict, verdict}},
          Start{generation,
                std::string("a\0\xff", 3),
                "model",
                "samples",
                {"x:1", "", "y:2"},
                3,
                4,
                slots(5),
                slots(6),
                slots(7),
                tally,
                true,
                {verdict},
                "folder",
                true},
          Fetch{generation, 3, slots(4)},
          Parcel{generation, 3, slots(4), portion, {portion, {}}},
          Ready{generation, counting<std::uint8_t>(128)},
          Assign{generation, 3, 4, 5, counting<std::uint32_t>(2), counting<std::uint8_t>(128)},
          pull,
          Pulled{generation, 3, 4, {counting<float>(5)}, rows},
          Push{generation, 3, 4, 5, 6, portion, true, sum_of(0.1F), {pull}},
          Copy{generation, 3, 4, portion},
          Reduced{generation, 3, sum_of(1e30F), sum_of(NAN), sum_of(2), {4, 5}},
          Commit{generation, verdict},
          Save{generation, 3, "folder"},
          Saved{generation, 3, 4, {5, 6}, {7, 8}, "failure"},
          Failed{generation, bad_input({"job.toml", 3}, "cause", "remedy")},
          PeerLost{generation, 3, "cause"},
          duty,
          standing,
          Enlist{"name", 1, "host", "build", "processor", "device", 2, "dialled", standing, 3, 4, {"a", "b"}},
          Request{1, "verb", "arguments", {portion, {}}},
          Reply{1, "body", {portion}}};
}

struct Anything {
  template <class T>
  operator T() const;
};

// An aggregate's members as the compiler sees them, so that one which the codec forgets is still compared.
template <class T>
auto members(const T& value) {
  using A = Anything;
  if constexpr (std::is_same_v<T, Start>) {
    const auto& [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o] = value;
    return std::tie(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o);
  } else if constexpr (std::is_same_v<T, Enlist>) {
    const auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value;
    return std::tie(a, b, c, d, e, f, g, h, i, j, k, l);
  } else if constexpr (requires { T{A{}, A{}, A{}, A{}, A{}, A{}, A{}, A{}, A{}}; }) {
    const auto& [a, b, c, d, e, f, g, h, i] = value;
    return std::tie(a, b, c, d, e, f, g, h, i);
  } else if constexpr (requires { T{A{}, A{}, A{}, A{}, A{}, A{}, A{}, A{}}; }) {
    const auto& [a, b, c, d, e, f, g, h] = value;
    return std::tie(a, b, c, d, e, f, g, h);
  } else if constexpr (requires { T{A{}, A{}, A{}, A{}, A{}, A{}, A{}}; }) {
    const auto& [a, b, c, d, e, f, g] = value;
    return std::tie(a, b, c, d, e, f, g);
  } else if constexpr (requires { T{A{}, A{}, A{}, A{}, A{}, A{}}; }) {
    const auto& [a, b, c, d, e, f] = value;
    return std::tie(a, b, c, d, e, f);
  } else if constexpr (requires { T{A{}, A{}, A{}, A{}, A{}}; }) {
    const auto& [a, b, c, d, e] = value;
    return std::tie(a, b, c, d, e);
  } else if constexpr (requires { T{A{}, A{}, A{}, A{}}; }) {
    const auto& [a, b, c, d] = value;
    return std::tie(a, b, c, d);
  } else if constexpr (requires { T{A{}, A{}, A{}}; }) {
    const auto& [a, b, c] = value;
    return std::tie(a, b, c);
  } else if constexpr (requires { T{A{}, A{}}; }) {
    const auto& [a, b] = value;
    return std::tie(a, b);
  } else if constexpr (requires { T{A{}}; }) {
    const auto& [a] = value;
    return std::tie(a);
  } else {
    return std::tuple();
  }
}

template <class T>
bool same(const T& left, const T& right) {
  if constexpr (std::is_same_v<T, Error>) {
    return left.kind() == right.kind() && std::string_view(left.what()) == right.what();
  } else if constexpr (std::ranges::range<T>) {
    return std::ranges::equal(left, right, [](const auto& a, const auto& b) { return same(a, b); });
  } else if constexpr (std::equality_comparable<T>) {
    return left == right;
  } else {
    const auto others = members(right);
    return std::apply(
        [&](const auto&... a) {
          return std::apply([&](const auto&... b) { return (same(a, b) && ...); }, others);
        },
        members(left));
  }
}

TEST(Codec, EveryKindOfMessageComesBackTheSame) {
  const std::vector<Message> messages = examples();
  ASSERT_EQ(messages.size(), std::variant_size_v<Message>);
  for (const Message& message : messages) {
    const std::vector<Bytes> parts = encode(message);
    EXPECT_EQ(payload_count(parts[0]), parts.size() - 1);
    const Message decoded = decode(parts);
    ASSERT_EQ(decoded.index(), message.index());
    std::visit(
        [&]<class T>(const T& body) { EXPECT_TRUE(same(body, std::get<T>(decoded))) << message.index(); },
        message);
  }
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
  EXPECT_TRUE(same(std::get<Pulled>(decode(parts)), pulled));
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
