#pragma once

#include <optional>
#include <span>
#include <string>

#include "store/checkpoint/checkpoint.h"

namespace lockstep::checkpoint {

// Follows the reader of a mapped shard file: it hashes what has been passed, and gives its pages back.
class ShardCheck {
 public:
  // With no record, it checks nothing. Throws bad_input, as finish() does.
  ShardCheck(storage::Files& files, std::string path, Bytes content, std::optional<ShardRecord> record);

  // `place` is in the content.
  void reach(const void* place);
  void finish();

 private:
  storage::Files* files_;
  std::string path_;
  Bytes content_;
  std::optional<ShardRecord> record_;
  Hasher hasher_;
  std::size_t passed_ = 0;
};

// Reads all of a folder's shards, and throws bad_input for the first that does not match its record.
void check_shards(storage::Files& files, const std::string& folder, std::span<const ShardRecord> records);

}  // namespace lockstep::checkpoint
