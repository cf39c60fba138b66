#include "api/output/tensorboard.h"

#include <array>
#include <bit>

namespace lockstep::output::tensorboard {
namespace {

enum Wire : std::uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

// Field numbers in event.proto and summary.proto.
constexpr unsigned kWallTime = 1;
constexpr unsigned kStep = 2;
constexpr unsigned kFileVersion = 3;
constexpr unsigned kSummary = 5;
constexpr unsigned kSessionLog = 7;
constexpr unsigned kSessionStatus = 1;
constexpr unsigned kStatusStart = 1;
constexpr unsigned kSummaryValue = 1;
constexpr unsigned kValueTag = 1;
constexpr unsigned kSimpleValue = 2;

template <class Number>
std::string little_endian(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string field(unsigned number, Wire wire, std::string_view content) {
  return varint(number << 3U | wire) + (wire == kBytes ? varint(content.size()) : "") + std::string(content);
}

std::string checked(const std::string& bytes) {
  constexpr std::uint32_t kMaskDelta = 0xa282ead8;
  return bytes + little_endian(std::rotr(crc32c(bytes), 15) + kMaskDelta);
}

std::string record(double wall_time, std::uint64_t step, const std::string& content) {
  const std::string event =
      field(kWallTime, kFixed64, little_endian(wall_time)) + field(kStep, kVarint, varint(step)) + content;
  return checked(little_endian(std::uint64_t{event.size()})) + checked(event);
}

}  // namespace

std::uint32_t crc32c(std::string_view data) {
  static constexpr auto kTable = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = (table[byte] >> 1U) ^ (table[byte] % 2 * 0x82f63b78U);
    }
    return table;
  }();
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : data) crc = kTable[(crc ^ byte) & 0xffU] ^ (crc >> 8U);
  return ~crc;
}

std::string opening(double wall_time, std::uint64_t first_step) {
  return record(wall_time, 0, field(kFileVersion, kBytes, "brain.Event:2")) +
         record(wall_time, first_step,
                field(kSessionLog, kBytes, field(kSessionStatus, kVarint, varint(kStatusStart))));
}

std::string scalars(double wall_time, std::uint64_t step,
                    std::span<const std::pair<std::string_view, double>> values) {
  std::string summary;
  for (const auto& [tag, value] : values) {
    summary += field(kSummaryValue, kBytes,
                     field(kValueTag, kBytes, tag) +
                         field(kSimpleValue, kFixed32, little_endian(static_cast<float>(value))));
  }
  return record(wall_time, step, field(kSummary, kBytes, summary));
}

}  // namespace lockstep::output::tensorboard
