#include "base/bytes.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/arithmetic.h"
#include "base/block_cache.h"

namespace lockstep {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kMaxIdleBytes = std::size_t{1} << 30;

void* allocate_host(std::size_t size) {
  const bool huge = size >= kHugePage;
  void* block = nullptr;
  if (posix_memalign(&block, huge ? kHugePage : kCacheLine, size) != 0) return nullptr;
  // Table rows are read at random, where small pages would cost a TLB miss each.
  if (huge) madvise(block, size, MADV_HUGEPAGE);
  return block;
}

// malloc() keeps blocks of up to a kilobyte for each thread, and hands them out sooner than the cache could.
constexpr std::size_t kLargestSmallBlock = 896;

[[maybe_unused]] std::shared_ptr<void> small_block(std::size_t size) {
  auto block = std::make_shared_for_overwrite<std::byte[]>(round_up(size, kCacheLine) + kCacheLine);
  std::byte* const aligned =
      block.get() + (kCacheLine - reinterpret_cast<std::uintptr_t>(block.get()) % kCacheLine);
  return {std::move(block), aligned};
}

BlockCache& host_blocks() {
  static const auto cache = std::make_shared<BlockCache>(BlockCache::Source{
      allocate_host, [](void* block, std::size_t /*size*/) { std::free(block); }, kMaxIdleBytes});
  return *cache;
}

}  // namespace

Bytes Bytes::allocate(std::size_t size) {
  if (size == 0) return {};
#ifdef __SANITIZE_ADDRESS__
  // The cache's rounding and reuse would hide overruns and stale views.
  std::shared_ptr<void> block(allocate_host(size), std::free);
  if (!block) throw std::bad_alloc();
#else
  std::shared_ptr<void> block = size <= kLargestSmallBlock ? small_block(size) : host_blocks().take(size);
#endif
  void* data = block.get();
  return {std::move(block), data, size};
}

void Bytes::release_idle() {
  host_blocks().release_idle();
  malloc_trim(0);
}

Bytes Bytes::copy_of(const void* data, std::size_t size) {
  Bytes copy = allocate(size);
  if (size != 0) std::memcpy(copy.data(), data, size);
  return copy;
}

}  // namespace lockstep
