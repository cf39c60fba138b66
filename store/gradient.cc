#include "store/gradient.h"

#include <algorithm>

namespace lockstep {

GradientMeasures& GradientMeasures::operator+=(const GradientMeasures& other) {
  dense_squares += other.dense_squares;
  table_squares += other.table_squares;
  fingerprint += other.fingerprint;
  group_squares.resize(std::max(group_squares.size(), other.group_squares.size()));
  for (std::size_t i = 0; i < other.group_squares.size(); ++i) group_squares[i] += other.group_squares[i];
  loss += other.loss;
  return *this;
}

// Each row's norm has a fixed order, and their sum is exact, so the total does not depend on who owns what.
Measurement::Measurement(Kernels& kernels, const WeightLayout& layout, const ParameterSlice& gradient,
                         std::span<const tables::ResidentIds> ids, const Array<float>& losses) {
  // On a CPU, what stays in the cache from the norms to the hash.
  constexpr std::size_t kFloatsPerTask = std::size_t{1} << 16;
  Device& device = kernels.device();
  const auto cut = [&](const Array<float>& values, std::size_t width, const Part& whole) {
    const std::size_t rows = values.size() / width;
    const std::size_t most = kernels.has_one_stream() ? rows : ceil_div(kFloatsPerTask, width);
    for (std::size_t row = 0; row < rows; row += most) {
      kernel::Measure& args = parts_.emplace_back(whole).args;
      args.x = packed_matrix(&values[row * width], std::min(most, rows - row), width);
      args.first_number += row;
      if (args.ids != nullptr) args.ids += row;
    }
  };
  for (const DensePiece& whole : gradient.dense) {
    const std::vector<GroupPiece> pieces = by_group(layout, whole);
    for (auto piece = pieces.begin(); piece != pieces.end();) {
      const std::size_t first = piece->piece.first;
      const std::size_t group = piece->group;
      std::size_t size = 0;
      for (; piece != pieces.end() && piece->group == group; ++piece) size += piece->piece.values.size();
      cut(whole.values.slice(first - whole.first, size), kDenseBlock,
          {{.name = hash64("dense"), .first_number = first / kDenseBlock},
           &GradientMeasures::dense_squares,
           group});
    }
  }
  std::vector<Array<std::uint64_t>> uploaded_ids;
  for (std::size_t t = 0; t < gradient.tables.size(); ++t) {
    const TableSpec& table = layout.tables[t];
    const kernel::DistinctIds own =
        ids.empty()
            ? kernel::DistinctIds{uploaded_ids.emplace_back(device.upload(gradient.tables[t].ids)).data()}
            : ids[t].view();
    cut(gradient.tables[t].values, table.width,
        {{.name = hash64("table/" + table.name), .ids = own.ids, .live_rows = own.live},
         &GradientMeasures::table_squares,
         table.group});
  }
  cut(losses, 1, {{.of_losses = true}, &GradientMeasures::loss});

  results_ = device.allocate<kernel::Measures>(parts_.size());
  kernels.for_each(parts_.size(), [&](std::size_t i) {
    parts_[i].args.result = &results_[i];
    kernels.run(parts_[i].args);
  });
}

GradientMeasures Measurement::read(const Bytes& on_host) const {
  const Array<kernel::Measures> results(on_host);
  GradientMeasures measures;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const std::size_t group = parts_[i].group;
    if (group != kNoGroup) measures.group_squares.resize(std::max(measures.group_squares.size(), group + 1));
    (group != kNoGroup ? measures.group_squares[group] : measures.*parts_[i].sum) += results[i].sum;
    measures.fingerprint += results[i].fingerprint;
  }
  return measures;
}

GradientMeasures measure_gradient(Kernels& kernels, const WeightLayout& layout,
                                  const ParameterSlice& gradient) {
  const Measurement measurement(kernels, layout, gradient);
  return measurement.read(kernels.device().download_bytes(measurement.on_device()));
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
