#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace lockstep {

// Keeps freed blocks for reuse, so that a steady step asks the system for no memory. Safe from any thread.
class BlockCache : public std::enable_shared_from_this<BlockCache> {
 public:
  struct Source {
    std::function<void*(std::size_t)> allocate;  // Null when memory has run out.
    std::function<void(void*, std::size_t)> release;
    std::size_t max_idle_bytes = 0;
    // The idle block with the lowest address goes first, so that the same requests get the same addresses.
    bool repeats_addresses = false;
  };

  // Hold it in a shared_ptr: blocks keep their cache alive.
  explicit BlockCache(Source source) : source_(std::move(source)) {}
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache() { release_idle(); }

  // Throws std::bad_alloc. The content is whatever the last user left.
  std::shared_ptr<void> take(std::size_t bytes);
  void release_idle();
  // Ends a period. While more than `keep_bytes` are idle, it releases blocks that have been for `periods`.
  void release_stale(std::size_t keep_bytes, std::size_t periods);

 private:
  struct Idle {
    void* block = nullptr;
    std::thread::id freed_by;
    std::size_t period = 0;
  };

  Idle& choose(std::vector<Idle>& blocks) const;
  void give_back(void* block, std::size_t bytes);

  Source source_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<Idle>> idle_;
  std::size_t idle_bytes_ = 0;
  std::size_t period_ = 0;
};

}  // namespace lockstep
