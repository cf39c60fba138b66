#include "base/block_cache.h"

#include <algorithm>
#include <bit>
#include <new>
#include <span>
#include <utility>

#include "base/arithmetic.h"

namespace lockstep {
namespace {

// Four sizes to each power of two, so that requests which vary a little share blocks.
std::size_t size_class(std::size_t bytes) {
  constexpr std::size_t kSmallest = 64;
  return round_up(std::max(bytes, kSmallest), std::max(kSmallest, std::bit_floor(bytes) / 4));
}

}  // namespace

BlockCache::Idle& BlockCache::choose(std::vector<Idle>& blocks) const {
  if (source_.repeats_addresses) return *std::ranges::min_element(blocks, {}, &Idle::block);
  // One that this thread has just used is still in its core's cache.
  constexpr std::size_t kLookedAt = 8;
  const auto latest = std::span(blocks).last(std::min(blocks.size(), kLookedAt));
  const auto own =
      std::ranges::find(latest.rbegin(), latest.rend(), std::this_thread::get_id(), &Idle::freed_by);
  return own == latest.rend() ? blocks.back() : *own;
}

std::shared_ptr<void> BlockCache::take(std::size_t bytes) {
  if (bytes > SIZE_MAX / 4) throw std::bad_alloc();
  const std::size_t size = size_class(bytes);
  void* block = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    if (std::vector<Idle>& blocks = idle_[size]; !blocks.empty()) {
      block = std::exchange(choose(blocks), blocks.back()).block;
      blocks.pop_back();
      idle_bytes_ -= size;
    }
  }
  if (block == nullptr) block = source_.allocate(size);
  if (block == nullptr) {
    release_idle();
    block = source_.allocate(size);
  }
  if (block == nullptr) throw std::bad_alloc();
  return {block, [cache = shared_from_this(), size](void* freed) { cache->give_back(freed, size); }};
}

void BlockCache::give_back(void* block, std::size_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    if (idle_bytes_ + bytes <= source_.max_idle_bytes) {
      idle_[bytes].push_back({block, std::this_thread::get_id(), period_});
      idle_bytes_ += bytes;
      return;
    }
  }
  source_.release(block, bytes);
}

void BlockCache::release_idle() { release_stale(0, 0); }

// A source may wait for a device as it releases, so the lock is not held meanwhile.
void BlockCache::release_stale(std::size_t keep_bytes, std::size_t periods) {
  std::vector<std::pair<void*, std::size_t>> stale;
  {
    const std::scoped_lock lock(mutex_);
    ++period_;
    for (auto sized = idle_.begin(); sized != idle_.end() && idle_bytes_ > keep_bytes; ++sized) {
      std::erase_if(sized->second, [&](const Idle& idle) {
        if (period_ - idle.period < periods) return false;
        stale.emplace_back(idle.block, sized->first);
        idle_bytes_ -= sized->first;
        return true;
      });
    }
  }
  for (const auto& [block, size] : stale) source_.release(block, size);
}

}  // namespace lockstep
