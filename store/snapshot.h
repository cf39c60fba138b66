#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "store/shard.h"

namespace lockstep {

// Some slots of a shard as they were at one moment, for one other thread to read while commits go on.
// Taking it copies only the waiting lists. A commit first sets aside what it is about to overwrite or drop,
// if that is still unread. Floats come out in the host's memory.
class Snapshot {
 public:
  // On the shard's thread. It ends the shard's earlier snapshot, as any change of the shard's slots ends this
  // one. Reading then throws.
  static std::shared_ptr<Snapshot> take(const std::shared_ptr<Shard>& shard, const tables::SlotSet& slots);

  const Shard::Setup& setup() const { return shard_->setup(); }
  const std::vector<tables::DenseRange>& ranges() const { return ranges_; }
  std::size_t dense_planes() const { return planes_; }
  std::size_t row_floats(std::size_t table) const { return live_[table].stride(); }
  const tables::SlotSet& slots() const { return slots_; }
  bool keeps_ages(std::size_t table) const { return live_[table].keeps_ages(); }
  // None unless ids are counted.
  const std::optional<TableRows>& waiting(std::size_t table) const { return tables_[table].waiting; }

  // Ascending. Ask for them, and for their ages, before their rows.
  Array<std::uint64_t> ids(std::size_t table);
  Array<std::uint32_t> ages(std::size_t table, const Array<std::uint64_t>& ids);
  // With their state. Ask for a table's rows once, in the order of its ids.
  Array<float> rows(std::size_t table, const Array<std::uint64_t>& ids);
  // Every plane of part of one of the ranges.
  Array<float> dense(tables::DenseRange range);
  // One plane of it.
  Array<float> dense(tables::DenseRange range, std::size_t plane);
  void done_with_dense();
  // What the last commits overwrote, the latest first.
  std::vector<ParameterSlice> past() const;

  // From any thread, without waiting: further reads throw.
  void abandon() { abandoned_ = true; }

 private:
  friend class Shard;

  struct FrozenTable {
    tables::EmbeddingTable::Mark mark;
    tables::EmbeddingTable overwritten;
    std::vector<std::uint32_t> ages;  // Of those rows, by number.
    std::optional<TableRows> waiting;
    std::optional<std::uint64_t> read_up_to;  // The last id that was read.
  };

  Snapshot(std::shared_ptr<Shard> shard, const tables::SlotSet& slots);
  // Abandons it, and waits for a read that has begun.
  void cancel();
  // The shard holds the lock while it applies the gradient.
  std::unique_lock<std::mutex> before(std::span<const ParameterSlice> gradient);
  // Takes the tables over from a shard that has no more use for them.
  void inherit(std::vector<tables::EmbeddingTable> tables);
  void set_aside(std::size_t table, const Array<std::uint64_t>& ids);
  std::unique_lock<std::mutex> reading();

  std::shared_ptr<const Shard> shard_;
  std::span<const tables::EmbeddingTable> live_;  // They stay where they are when they are inherited.
  tables::SlotSet slots_;
  std::vector<tables::DenseRange> ranges_;
  std::size_t planes_;
  std::deque<Shard::Past> past_;
  std::atomic<bool> abandoned_ = false;

  std::mutex mutex_;  // Guards the shard's tables and dense blocks, and what follows.
  DenseBlocks dense_;
  bool dense_is_live_ = true;
  std::vector<FrozenTable> tables_;
  std::vector<tables::EmbeddingTable> inherited_;
};

}  // namespace lockstep
