#include "data/rows/rows.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "devices/thread_pool.h"

namespace lockstep::data::rows {
namespace {

constexpr std::uint64_t kSmallestSpillFile = std::uint64_t{32} << 20U;

template <class Block, class Action>
void for_each_array(Block& block, const Action& action) {
  std::apply([&](auto&... array) { (action(array), ...); }, RowBlock::arrays(block));
}

void load_block(const Spill::Entry& entry, const Partition& partition, RowBlock& block) {
  std::uint64_t offset = entry.offset;
  auto length = entry.lengths.begin();
  for_each_array(block, [&](auto& array) {
    array.resize(*length++);
    const std::size_t size = std::span(array).size_bytes();
    require(entry.file->read(offset, array.data(), size) == size, "spilled rows can be read back");
    offset += size;
  });
  block.size = entry.rows;
  block.parts.resize(entry.rows);
  for (std::size_t row = 0; row < entry.rows; ++row) {
    block.parts[row] =
        partition.part_of(entry.first_row + row, block.split_groups.empty() ? 0 : block.split_groups[row],
                          block.times.empty() ? 0 : block.times[row]);
  }
}

}  // namespace

std::size_t blocks_at_once() { return std::clamp<std::size_t>(2 * available_cores(), 8, 32); }

std::size_t files_at_once() { return std::min(available_cores(), blocks_at_once() / 2); }

Spill::Entry Spill::store(const RowBlock& block) {
  std::uint64_t size = 0;
  for_each_array(block, [&](const auto& array) { size += std::span(array).size_bytes(); });
  Entry entry{.rows = block.size};
  {
    // Files grow with the data, so that there are never many.
    const std::scoped_lock lock(storing_);
    if (!file_ || file_bytes_ > std::max(kSmallestSpillFile, bytes_ / 16)) {
      file_ = std::make_shared<files::File>(files::File::create_aside(folder_));
      file_bytes_ = 0;
    }
    entry.file = file_;
    entry.offset = std::exchange(file_bytes_, file_bytes_ + size);
    bytes_ += size;
  }
  const auto began = std::chrono::steady_clock::now();
  std::uint64_t offset = entry.offset;
  for_each_array(block, [&](const auto& array) {
    const auto bytes = std::as_bytes(std::span(array));
    entry.file->write(offset, bytes.data(), bytes.size());
    offset += bytes.size();
    entry.lengths.push_back(array.size());
  });
  writing_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  return entry;
}

void Spill::append(Entry entry) {
  if (entry.rows == 0) return;
  entry.first_row = rows_;
  rows_ += entry.rows;
  entries_.push_back(std::move(entry));
}

void Spill::clear() {
  entries_.clear();
  file_.reset();
  bytes_ = 0;
  rows_ = 0;
}

std::size_t Spill::load(std::size_t first, const Partition& partition, std::vector<RowBlock>& blocks) const {
  blocks.resize(std::min(blocks_at_once(), entries_.size() - first));
  parallel_for(blocks.size(),
               [&](std::size_t index) { load_block(entries_[first + index], partition, blocks[index]); });
  return first + blocks.size();
}

void Spill::visit(const Partition& partition, const Visitor& visitor) const {
  std::vector<RowBlock> blocks;
  for (std::size_t next = 0; next < entries_.size(); visitor(blocks)) next = load(next, partition, blocks);
}

void Spill::drain(const Partition& partition, const Visitor& visitor) {
  std::vector<RowBlock> blocks;
  for (std::size_t next = 0; next < entries_.size(); visitor(blocks)) {
    const std::size_t first = std::exchange(next, load(next, partition, blocks));
    for (std::size_t index = first; index < next; ++index) entries_[index].file.reset();
  }
  clear();
}

}  // namespace lockstep::data::rows
