#include "store/dense_blocks.h"

#include <algorithm>
#include <bit>

#include "devices/thread_pool.h"

namespace lockstep {
namespace {

constexpr std::size_t kAlignment = 64;

}  // namespace

const DenseBlocks::Piece& DenseBlocks::piece_at(std::size_t element) const {
  const auto found = pieces_.upper_bound(element);
  require(found != pieces_.end() && found->second.range.first <= element, "a dense block is held");
  return found->second;
}

void DenseBlocks::put(DensePiece piece, bool updatable) {
  const tables::DenseRange range{piece.first, piece.values.size() / planes_};
  const auto blocks = Array<float*>::allocate(updatable ? range.size / kDenseBlock : 0);
  for (std::size_t block = 0; block < blocks.size(); ++block)
    blocks[block] = piece.values.data() + block * kDenseBlock;
  pieces_[range.end()] = {range, std::move(piece.values), device_->upload(blocks)};
}

void DenseBlocks::add(DensePiece piece) {
  // A small array may lie anywhere in the message that brought it.
  if (std::bit_cast<std::uintptr_t>(piece.values.data()) % kAlignment != 0) {
    const Array<float> aligned = device_->allocate<float>(piece.values.size());
    device_->copy(piece.values.bytes(), aligned.bytes());
    piece.values = aligned;
  }
  put(std::move(piece), true);
}

void DenseBlocks::keep_only(const std::vector<tables::DenseRange>& ranges) {
  DenseBlocks kept(*device_, planes_);
  for (const tables::DenseRange range : ranges) {
    if (const Piece& piece = piece_at(range.first); piece.range == range) {
      kept.pieces_[range.end()] = piece;
    } else {
      kept.put(copy(range, planes_), true);
    }
  }
  *this = std::move(kept);
}

Array<float> DenseBlocks::view(tables::DenseRange range, std::size_t plane) const {
  const Piece& piece = piece_at(range.first);
  return piece.values.slice(plane * piece.range.size, piece.range.size)
      .slice(range.first - piece.range.first, range.size);
}

DensePiece DenseBlocks::copy(tables::DenseRange range, std::size_t planes) const {
  const Array<float> values = device_->allocate<float>(planes * range.size);
  parallel_blocks(range.size, tables::Placement::kStripFloats, [&](std::size_t done, std::size_t end) {
    while (done < end) {
      const std::size_t first = range.first + done;
      const tables::DenseRange part{first, std::min(end - done, piece_at(first).range.end() - first)};
      for (std::size_t plane = 0; plane < planes; ++plane)
        device_->copy(view(part, plane).bytes(), values.slice(plane * range.size + done, part.size).bytes());
      done += part.size;
    }
  });
  return {range.first, values};
}

DenseBlocks DenseBlocks::copy_all(std::size_t planes) const {
  DenseBlocks copied(*device_, planes);
  for (const auto& [end, piece] : pieces_) copied.put(copy(piece.range, planes), false);
  return copied;
}

void DenseBlocks::update(Kernels& kernels, const DensePiece& gradient, const kernel::UpdateStep& step) const {
  const Piece& piece = piece_at(gradient.first);
  const Array<float*> blocks = piece.blocks.slice((gradient.first - piece.range.first) / kDenseBlock,
                                                  gradient.values.size() / kDenseBlock);
  kernels.run(kernel::Update{step, packed_matrix(gradient.values.data(), blocks.size(), kDenseBlock),
                             blocks.data(), piece.range.size});
}

}  // namespace lockstep
