// What bench/segment_sum.py calls: the public segment_sum(), and a plain read to measure the memory by.

#include <atomic>
#include <cstdint>
#include <cstring>

#include <lockstep/segment.h>
#include "devices/thread_pool.h"

namespace {

using lockstep::DataType;
using lockstep::Segments;

void sum(const void* values, std::size_t width, DataType type, const Segments& segments, void* result) {
  lockstep::InputRows input(static_cast<const float*>(values), segments.rows(), width);
  lockstep::OutputRows output(static_cast<float*>(result), segments.count(), width);
  input.type = output.type = type;
  lockstep::segment_sum(input, segments, output);
}

// Touches each cache line once, in some interleaved streams.
std::uint64_t touch(const std::byte* from, std::size_t bytes, std::size_t streams, std::size_t ahead) {
  constexpr std::size_t kLine = 64;
  const std::size_t length = bytes / streams / kLine * kLine;
  std::uint64_t seen = 0;
  for (std::size_t at = 0; at < length; at += kLine) {
    for (const std::byte* line = from + at; line < from + streams * length; line += length) {
      std::uint64_t word = 0;
      if (ahead > 0 && at + ahead < length) __builtin_prefetch(line + ahead);
      std::memcpy(&word, line, sizeof word);
      seen ^= word;
    }
  }
  return seen;
}

}  // namespace

extern "C" {

void sum_by_ids(const void* values, std::size_t width, DataType type, const std::int32_t* ids,
                std::size_t rows, std::size_t count, void* result) {
  sum(values, width, type, Segments::from_ids({ids, rows}, count), result);
}

void sum_by_offsets(const void* values, std::size_t width, DataType type, const std::int64_t* offsets,
                    std::size_t count, void* result) {
  sum(values, width, type, Segments::from_offsets({offsets, count + 1}), result);
}

std::uint64_t read_memory(const std::byte* memory, std::size_t bytes, std::size_t streams,
                          std::size_t ahead) {
  std::atomic<std::uint64_t> seen = 0;
  lockstep::parallel_blocks(bytes, std::size_t{4} << 20U, [&](std::size_t begin, std::size_t end) {
    seen ^= touch(memory + begin, end - begin, streams, ahead);
  });
  return seen;
}
}
