#include "ops/kernels/cpu/rearrange.h"

#include <algorithm>
#include <cstring>

#include "devices/thread_pool.h"

namespace lockstep::cpu {
namespace {

using Dimension = kernel::Rearrange::Dimension;

void copy_tile(const float* x, float* y, Dimension rows, Dimension columns) {
  // A call of memcpy costs more than a short row does.
  constexpr std::size_t kShortRow = 16;
  constexpr std::size_t kQuad = 4;
  const bool adjoin = columns.x_step == 1 && columns.y_step == 1;
  const auto each_row = [&](const auto& copy) {
    for (std::size_t row = 0; row < rows.extent; ++row) copy(x + row * rows.x_step, y + row * rows.y_step);
  };
  if (adjoin && columns.extent > kShortRow)
    return each_row(
        [&](const float* from, float* to) { std::memcpy(to, from, columns.extent * sizeof(float)); });
  if (columns.x_step == 0 && columns.y_step == 1)
    return each_row([&](const float* from, float* to) { std::fill_n(to, columns.extent, *from); });
  const std::size_t in_quads = adjoin ? columns.extent / kQuad * kQuad : 0;
  if (in_quads > 0) {
    each_row([&](const float* from, float* to) {
      for (std::size_t column = 0; column < in_quads; column += kQuad)
        std::memcpy(to + column, from + column, kQuad * sizeof(float));
    });
  }
  if (in_quads == columns.extent) return;
  each_row([&](const float* from, float* to) {
    for (std::size_t column = in_quads; column < columns.extent; ++column)
      to[column * columns.y_step] = from[column * columns.x_step];
  });
}

}  // namespace

void rearrange(const kernel::Rearrange& args) {
  constexpr std::size_t kTileFloats = std::size_t{1} << 14;
  constexpr std::size_t kTaskFloats = std::size_t{1} << 16;
  constexpr std::size_t kLineFloats = 16;
  const Dimension& rows = args.rows;
  const Dimension& columns = args.columns;
  const std::size_t planes = args.volumes.extent * args.planes.extent;
  if (planes * rows.extent * columns.extent == 0) return;
  if (planes == 1 && rows.extent * columns.extent <= kTileFloats)
    return copy_tile(args.x, args.y, rows, columns);

  // A transpose goes a cache line's width at a time, so that the lines that it crosses stay in the cache.
  const bool crosses = columns.x_step > 1 || columns.y_step > 1;
  const std::size_t width = std::min(columns.extent, crosses ? kLineFloats : kTileFloats);
  const std::size_t height = std::min(rows.extent, kTileFloats / width);
  const std::size_t across = ceil_div(columns.extent, width);
  const std::size_t tiles = across * ceil_div(rows.extent, height);
  parallel_blocks(planes * tiles, kTaskFloats / (width * height), [&](std::size_t begin, std::size_t end) {
    for (std::size_t tile = begin; tile < end; ++tile) {
      const std::size_t volume = tile / tiles / args.planes.extent;
      const std::size_t plane = tile / tiles % args.planes.extent;
      const std::size_t row = tile % tiles / across * height;
      const std::size_t column = tile % across * width;
      const auto offset = [&](std::size_t Dimension::* step) {
        return volume * args.volumes.*step + plane * args.planes.*step + row * rows.*step +
               column * columns.*step;
      };
      copy_tile(args.x + offset(&Dimension::x_step), args.y + offset(&Dimension::y_step),
                {std::min(height, rows.extent - row), rows.x_step, rows.y_step},
                {std::min(width, columns.extent - column), columns.x_step, columns.y_step});
    }
  });
}

}  // namespace lockstep::cpu
