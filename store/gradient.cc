#include "store/gradient.h"

#include <algorithm>

#include "devices/thread_pool.h"

namespace lockstep {
namespace {

// On a CPU, what stays in the cache from the norms to the hash.
constexpr std::size_t kFloatsPerTask = std::size_t{1} << 16;

// Rows of one table, or dense blocks.
struct RowSpan {
  Array<float> values;
  std::size_t width = 0;
  std::uint64_t name = 0;
  const std::uint64_t* ids = nullptr;  // Null for blocks,
  std::uint64_t first_block = 0;       // which are numbered.
  std::size_t group = kNoGroup;
};

// Each row's norm has a fixed order, and their sum is exact, so the total does not depend on who owns what.
GradientMeasures measure_span(Kernels& kernels, const RowSpan& span, bool with_fingerprint) {
  GradientMeasures measures;
  Device& device = kernels.device();
  const Array<float> norms = device.allocate<float>(span.values.size() / span.width);
  kernels.run(
      kernel::SquaredNorms{packed_matrix(span.values.data(), norms.size(), span.width), norms.data()});
  if (span.group != kNoGroup) measures.group_squares.resize(span.group + 1);
  numeric::ExactSum& squares = span.group != kNoGroup ? measures.group_squares.back()
                               : span.ids != nullptr  ? measures.table_squares
                                                      : measures.dense_squares;
  squares.add(device.download(norms).span());
  if (!with_fingerprint) return measures;
  const Array<float> values = device.download(span.values);
  for (std::size_t row = 0; row < norms.size(); ++row) {
    const std::uint64_t key = span.ids != nullptr ? span.ids[row] : span.first_block + row;
    measures.fingerprint +=
        hash128(&values[row * span.width], span.width * sizeof(float), scatter(span.name ^ key));
  }
  return measures;
}

}  // namespace

GradientMeasures measure_gradient(Kernels& kernels, const WeightLayout& layout,
                                  const ParameterSlice& gradient, bool with_fingerprint) {
  const bool on_host = kernels.device().kind() == "cpu";
  std::vector<RowSpan> spans;
  const auto cut = [&](const RowSpan& whole) {
    const std::size_t rows = whole.values.size() / whole.width;
    const std::size_t most = on_host ? ceil_div(kFloatsPerTask, whole.width) : rows;
    for (std::size_t row = 0; row < rows; row += most) {
      spans.push_back({whole.values.slice(row * whole.width, std::min(most, rows - row) * whole.width),
                       whole.width, whole.name, whole.ids != nullptr ? whole.ids + row : nullptr,
                       whole.first_block + row, whole.group});
    }
  };
  for (const DensePiece& whole : gradient.dense) {
    for (const auto& [piece, group, decays] : by_group(layout, whole))
      cut({piece.values, kDenseBlock, hash64("dense"), nullptr, piece.first / kDenseBlock, group});
  }
  for (std::size_t t = 0; t < gradient.tables.size(); ++t) {
    cut({gradient.tables[t].values, layout.tables[t].width, hash64("table/" + layout.tables[t].name),
         gradient.tables[t].ids.data(), 0, layout.tables[t].group});
  }

  std::vector<GradientMeasures> parts(spans.size());
  parallel_for(parts.size(),
               [&](std::size_t i) { parts[i] = measure_span(kernels, spans[i], with_fingerprint); });
  GradientMeasures sum;
  for (const GradientMeasures& part : parts) {
    sum.dense_squares += part.dense_squares;
    sum.table_squares += part.table_squares;
    sum.fingerprint += part.fingerprint;
    add_squares(sum.group_squares, part.group_squares);
  }
  return sum;
}

std::vector<GroupPiece> by_group(const WeightLayout& layout, const DensePiece& piece) {
  std::vector<GroupPiece> parts;
  std::size_t first = piece.first;
  std::size_t group = kNoGroup;
  bool decays = true;
  const auto cut_at = [&](std::size_t end) {
    end = std::min(end, piece.first + piece.values.size());
    if (end <= first) return;
    parts.push_back({{first, piece.values.slice(first - piece.first, end - first)}, group, decays});
    first = end;
  };
  for (const Parameter& parameter : layout.parameters) {
    if (parameter.group != group || parameter.decays != decays) cut_at(parameter.offset);
    group = parameter.group;
    decays = parameter.decays;
  }
  cut_at(SIZE_MAX);
  return parts;
}

void add_squares(std::vector<numeric::ExactSum>& sums, std::span<const numeric::ExactSum> more) {
  sums.resize(std::max(sums.size(), more.size()));
  for (std::size_t i = 0; i < more.size(); ++i) sums[i] += more[i];
}

TableRows rows_in(Kernels& kernels, const TableRows& rows, const tables::SlotSet& slots) {
  const auto wanted = [&](std::uint64_t id) { return slots[tables::slot_of(id)]; };
  const auto count = static_cast<std::size_t>(std::ranges::count_if(rows.ids, wanted));
  if (count == rows.ids.size()) return rows;
  if (count == 0) return {};
  Device& device = kernels.device();
  const std::size_t width = rows.values.size() / rows.ids.size();
  const TableRows chosen{Array<std::uint64_t>::allocate(count), device.allocate<float>(count * width),
                         Array<std::uint32_t>::allocate(rows.counts.empty() ? 0 : count),
                         Array<std::uint32_t>::allocate(rows.ages.empty() ? 0 : count)};
  const auto addresses = Array<float*>::allocate(count);
  for (std::size_t from = 0, to = 0; to < count; ++from) {
    chosen.ids[to] = rows.ids[from];
    if (!rows.counts.empty()) chosen.counts[to] = rows.counts[from];
    if (!rows.ages.empty()) chosen.ages[to] = rows.ages[from];
    addresses[to] = rows.values.data() + from * width;
    to += wanted(rows.ids[from]) ? 1 : 0;
  }
  if (width == 0) return chosen;
  kernels.run(kernel::ReadRows{
      device.upload(addresses).data(), nullptr, {}, packed_matrix(chosen.values.data(), count, width)});
  return chosen;
}

}  // namespace lockstep
