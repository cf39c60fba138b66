#include "base/storage/bucket_mirror.h"

#include "base/log.h"
#include "base/storage/buckets.h"

namespace lockstep::storage {

BucketMirror::BucketMirror(std::string bucket_folder, const std::string& kept)
    : bucket_folder_(std::move(bucket_folder)) {
  if (const std::string object = bucket_folder_ + "/" + kept; real_files().exists(object))
    real_files().replace(path() + "/" + kept, real_files().map(object).text());
  sender_.emplace([this] {
    const auto began = std::chrono::steady_clock::now();
    try {
      catch_up();
    } catch (const Error& error) {
      log_debug(error.what());  // The next round sends it, or the last call reports it.
    }
    return std::chrono::seconds(2) + 20 * (std::chrono::steady_clock::now() - began);
  });
}

void BucketMirror::catch_up(std::uint64_t largest) {
  const std::scoped_lock lock(mutex_);
  for (const Entry& file : entries_of(path())) {
    const std::pair state(file.size, file.changed);
    if (file.name.starts_with('.') || file.size > largest || sent_[file.name] == state) continue;
    upload(path() + "/" + file.name, bucket_folder_ + "/" + file.name);
    sent_[file.name] = state;
  }
}

}  // namespace lockstep::storage
