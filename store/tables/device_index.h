#pragma once

#include <optional>

#include "store/tables/device_id_map.h"
#include "store/tables/table_index.h"

namespace lockstep::tables {

// An index in a GPU's memory. A step with resident ids neither waits for the GPU nor shows the host an id.
class DeviceIndex final : public TableIndex {
 public:
  DeviceIndex(Kernels& kernels, const TableOptions& bounds);

  std::size_t size() const override;
  std::size_t size_of(std::size_t slot) const override { return rows_.size_of(slot); }
  std::size_t waiting_in(std::size_t slot) const override { return waiting_ ? waiting_->size_of(slot) : 0; }
  std::size_t numbers() const override { return rows_.numbers(); }
  std::uint32_t clock() const override { return rows_.view().clock; }

  std::vector<Entry> find(std::span<const std::uint64_t> ids) const override { return find_in(rows_, ids); }
  Array<float*> locate(std::span<const std::uint64_t> ids, const RowChunks& chunks) const override;
  Array<float*> locate_for_step(const Array<std::uint64_t>& ids, const std::uint64_t* uploaded,
                                const RowChunks& chunks) const override;
  std::size_t parts() const override { return ceil_div(rows_.capacity(), kNumbersInAPart); }
  std::vector<Entry> list(std::size_t part, const SlotSet& slots) const override;
  TableRows list_waiting(const SlotSet& slots) const override;

  Array<float*> admit(std::span<const TableRows> gradient, RowChunks& chunks,
                      const Dropping& dropping) override;
  std::vector<std::uint32_t> add(std::span<const std::uint64_t> ids, std::span<const std::uint32_t> ages,
                                 RowChunks& chunks) override;
  void add_waiting(const TableRows& waiting) override;
  std::vector<RowIndex::Move> keep_only(const SlotSet& slots) override;

  // As locate_for_step() and admit(), with an address for each of the ids' places. For `offsets`, see
  // kernel::SightIds, and for `order`, kernel::PlaceRows.
  Array<float*> addresses_of(const kernel::DistinctIds& ids, const RowChunks& chunks) const;
  Array<float*> step(const kernel::DistinctIds& ids, const std::uint32_t* offsets, const std::uint32_t* order,
                     RowChunks& chunks, const Dropping& dropping);
  // Those whose counts a step should hear of when it waits.
  std::vector<const DeviceIdMap*> maps() const;

 private:
  static constexpr std::size_t kNumbersInAPart = std::size_t{1} << 20U;

  Device& device() const { return kernels_.device(); }
  std::vector<Entry> find_in(const DeviceIdMap& map, std::span<const std::uint64_t> ids) const;
  void expect_absent(const DeviceIdMap& map, std::span<const std::uint64_t> ids) const;
  void evict_and_admit(const DeviceIdMap& map, const kernel::DistinctIds& ids, kernel::Sighting* sightings,
                       const Dropping& dropping) const;

  Kernels& kernels_;
  TableOptions bounds_;
  DeviceIdMap rows_;
  std::optional<DeviceIdMap> waiting_;
};

}  // namespace lockstep::tables
