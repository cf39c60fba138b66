#include "store/tables/row_chunks.h"

#include <algorithm>
#include <bit>

namespace lockstep::tables {
namespace {

constexpr std::size_t kChunkFloats = std::size_t{1} << 19;       // At least a huge page.
constexpr std::size_t kFirstChunkFloats = std::size_t{1} << 12;  // So that a small table takes little memory.

}  // namespace

RowChunks::RowChunks(std::shared_ptr<Kernels> kernels, std::size_t width, std::size_t state_floats,
                     kernel::RowInit init)
    : kernels_(std::move(kernels)), width_(width), init_(init), places_{.stride = width + state_floats} {
  places_.chunk_bits = std::countr_zero(std::bit_ceil(ceil_div(kChunkFloats, stride())));
  places_.skipped_rows = (std::size_t{1} << places_.chunk_bits) - ceil_div(kFirstChunkFloats, stride());
}

Array<float*> RowChunks::addresses(std::span<const std::uint32_t> rows) const {
  auto found = Array<float*>::allocate(rows.size());
  std::ranges::transform(rows, found.begin(), [&](std::uint32_t row) { return address(row); });
  return found;
}

kernel::RowPlaces RowChunks::on_device() const {
  if (starts_on_device_.empty())
    starts_on_device_ = kernels_->device().upload(Array<float*>::copy_of(starts_));
  kernel::RowPlaces places = places_;
  places.chunks = starts_on_device_.data();
  return places;
}

void RowChunks::note_chunks() {
  starts_.resize(std::min(starts_.size(), chunks_.size()));
  while (starts_.size() < chunks_.size()) starts_.push_back(chunks_[starts_.size()].data());
  places_.chunks = starts_.data();
  starts_on_device_ = {};
}

// Taking memory holds up a GPU's step, so there the table grows by a sixteenth at a time.
void RowChunks::reserve(std::size_t count) {
  if (has_room_for(count)) return;
  const std::size_t spare = kernels_->has_one_stream() ? chunks_.size() / 16 : 0;
  while (chunks_.size() <= places_.chunk_of(count - 1) + spare) {
    const std::size_t rows =
        (std::size_t{1} << places_.chunk_bits) - (chunks_.empty() ? places_.skipped_rows : 0);
    chunks_.push_back(kernels_->device().zeros<float>(rows * stride()));
  }
  note_chunks();
}

void RowChunks::truncate(std::size_t count) {
  if (places_.chunk_of(count) >= chunks_.size()) return;
  chunks_.resize(places_.chunk_of(count) + 1);
  note_chunks();
  const std::size_t used = places_.place_in_chunk(count);
  kernels_->device().zero(chunks_.back().slice(used, chunks_.back().size() - used).bytes());
}

void RowChunks::initialise(const Array<std::uint64_t>& ids, const Array<float*>& addresses,
                           std::size_t floats) const {
  if (ids.empty()) return;
  Device& device = kernels_->device();
  const Array<float> values = device.allocate<float>(ids.size() * floats);
  if (floats > width_) device.zero(values.bytes());
  const Matrix rows = packed_matrix(values.data(), ids.size(), floats);
  kernels_->run(kernel::ReadRows{device.zeros<float*>(ids.size()).data(), device.upload(ids).data(), init_,
                                 rows.columns(0, width_)});
  kernels_->run(kernel::WriteRows{rows, device.upload(addresses).data()});
}

}  // namespace lockstep::tables
