#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "transport/messages/messages.h"

namespace lockstep {

// Raise it in each release whose schemas differ from the last, or whose job keys or cached samples do, since
// messages carry the one and name the other.
inline constexpr std::uint32_t kProtocolVersion = 6;

inline constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxPayloadBytes = std::size_t{16} << 30;
// Of a list's elements, and of a message's payloads.
inline constexpr std::size_t kMaxListSize = 65536;

// The Cap'n Proto header, which holds the small arrays, and then each large array, uncopied.
// Throws if the message is over a limit.
std::vector<Bytes> encode(const Message& message);

// These two throw on anything malformed. Parts must be aligned to 8 bytes.
std::size_t payload_count(const Bytes& header);
// The message's arrays are views of `parts`.
Message decode(std::span<const Bytes> parts);

// For a type that its schema marks $packed: one Cap'n Proto message, with no payloads and the same limits.
template <class T>
Bytes pack(const T& value);
template <class T>
T unpack(const Bytes& bytes);

}  // namespace lockstep
