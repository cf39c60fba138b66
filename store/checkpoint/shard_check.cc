#include "store/checkpoint/shard_check.h"

#include <algorithm>

#include "devices/thread_pool.h"

namespace lockstep::checkpoint {

ShardCheck::ShardCheck(storage::Files& files, std::string path, Bytes content,
                       std::optional<ShardRecord> record)
    : files_(&files), path_(std::move(path)), content_(std::move(content)), record_(record) {
  if (record_ && content_.size() != record_->size)
    throw bad_input({path_}, "it is not the size that was written");
}

void ShardCheck::reach(const void* place) {
  constexpr std::size_t kWindow = std::size_t{16} << 20;
  const auto end = static_cast<std::size_t>(static_cast<const std::byte*>(place) - content_.data());
  while (passed_ < end) {
    const std::size_t size = std::min(end - passed_, kWindow - passed_ % kWindow);
    // As a task, so that it counts as progress.
    if (record_) parallel_for(1, [&](std::size_t /*only*/) { hasher_.add(content_.data() + passed_, size); });
    passed_ += size;
    // All of it, since touching a page also maps those before it.
    if (passed_ % kWindow == 0 || passed_ == content_.size()) files_->page_out(content_);
  }
}

void ShardCheck::finish() {
  reach(content_.data() + content_.size());
  if (record_ && hasher_.digest() != record_->checksum)
    throw bad_input({path_}, "it does not match its checksum");
}

void check_shards(storage::Files& files, const std::string& folder, std::span<const ShardRecord> records) {
  for (std::size_t shard = 0; shard < records.size(); ++shard) {
    const std::string path = shard_path(folder, shard);
    ShardCheck(files, path, files.map(path), records[shard]).finish();
  }
}

}  // namespace lockstep::checkpoint
