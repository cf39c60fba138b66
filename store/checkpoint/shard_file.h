#pragma once

#include <string>
#include <vector>

#include "store/checkpoint/checkpoint.h"
#include "store/checkpoint/safetensors.h"
#include "store/snapshot.h"

namespace lockstep::checkpoint {

struct SavedShard {
  ShardRecord record;
  Hash128 fingerprint;  // The shards' fingerprints add up to the job's, however many there are.
};

// Writes file `number` of a checkpoint that has `count`.
SavedShard save_shard(Snapshot& snapshot, storage::Files& files, const std::string& folder,
                      std::size_t number, std::size_t count);

// One file of a checkpoint, mapped. An `age` above 0 asks for what the commit so many steps back overwrote.
class ShardFile {
 public:
  struct Dense {
    std::size_t first = 0;
    ConstMatrix planes;  // The weights, then a row for each of the optimizer's states.

    // Copies elements of the flat vector, and gives back the memory that they were mapped in.
    void read(storage::Files& files, std::size_t plane, std::size_t from, std::span<float> values) const;
  };

  struct Rows {
    Array<std::uint64_t> ids;   // Ascending, at age 0.
    ConstMatrix values;         // With their state, at age 0.
    Array<std::uint64_t> ages;  // The steps since each was seen. Empty if the job kept none.
    Array<float> floats;        // What `values` views.

    // Rows [first, first + count), as Shard::add_rows() takes them. They still lie in the file.
    TableRows piece(std::size_t first, std::size_t count) const;
  };

  ShardFile(storage::Files& files, const std::string& path);

  std::size_t shard_count() const { return number("shards"); }
  std::size_t oldest_age() const { return version_ == 1 ? 0 : number("past"); }
  std::vector<Dense> dense(std::size_t age = 0) const;
  Rows table(const TableSpec& table, std::size_t age = 0) const;
  // The ids that were being counted, as Shard::add_waiting() takes them.
  TableRows waiting(const TableSpec& table) const;
  // Those that it has anything of; all, if it is too old to say.
  tables::SlotSet slots() const;
  const SafetensorsFile& file() const { return file_; }

  Error damaged(const std::string& cause) const { return file_.damaged(cause); }

 private:
  std::size_t number(const std::string& key) const;
  // Whether every table has the tensors of ages, or of waiting ids.
  bool has(const std::string& what) const { return version_ >= 3 && number(what) != 0; }
  Array<std::uint64_t> list(const std::string& name, std::size_t size) const;
  ConstMatrix matrix(const std::string& name) const;

  SafetensorsFile file_;
  std::size_t version_ = 0;
};

// They are checked to hold each dense block once.
std::vector<ShardFile> open_shard_files(storage::Files& files, const std::string& folder,
                                        const WeightLayout& layout);
std::vector<ShardFile::Dense> dense_in_order(const std::vector<ShardFile>& shards, std::size_t age = 0);

// Gives a shard some slots of a checkpoint that any number of owners wrote. It reads only the files that have
// any of them and, given the manifest's records, checks those as it goes.
void restore_shard(Shard& shard, const tables::SlotSet& slots, storage::Files& files,
                   const std::string& folder, std::span<const ShardRecord> records = {});

}  // namespace lockstep::checkpoint
