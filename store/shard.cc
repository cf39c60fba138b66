#include "store/shard.h"

#include <algorithm>
#include <unordered_map>

#include "base/numeric/philox.h"
#include "devices/thread_pool.h"
#include "store/snapshot.h"
#include "store/tables/device_id_map.h"

namespace lockstep {
namespace {

// Writes the part of a parameter's first values that lies in `range`.
void initialise(const Parameter& parameter, std::uint64_t seed, tables::DenseRange range, float* weights) {
  const std::size_t begin = std::max(range.first, parameter.offset);
  const std::size_t end = std::min(range.end(), parameter.offset + parameter.size);
  if (begin >= end) return;
  const std::uint64_t key = numeric::stream_key(seed, "init/" + parameter.name);
  parallel_blocks(end - begin, tables::Placement::kStripFloats, [&](std::size_t first, std::size_t last) {
    numeric::RandomWords random{};
    for (std::size_t at = begin + first; at < begin + last; ++at) {
      const std::size_t element = at - parameter.offset;
      if (element % 4 == 0) random = numeric::philox(key, static_cast<std::uint32_t>(element / 4), 0, 0);
      weights[at - range.first] = parameter.start.empty()
                                      ? parameter.init_scale * numeric::signed_unit(random.word[element % 4])
                                      : parameter.start[element];
    }
  });
}

kernel::UpdateStep without_decay(kernel::UpdateStep step) {
  step.weight_decay = 0;
  step.shrink = 1;
  return step;
}

TableRows joined(Device& device, const std::vector<TableRows>& parts) {
  if (parts.size() == 1) return parts[0];
  std::vector<std::uint64_t> ids;
  std::size_t floats = 0;
  for (const TableRows& part : parts) floats += part.values.size();
  const Array<float> values = device.allocate<float>(floats);
  floats = 0;
  for (const TableRows& part : parts) {
    ids.insert(ids.end(), part.ids.begin(), part.ids.end());
    device.copy(part.values.bytes(), values.slice(floats, part.values.size()).bytes());
    floats += part.values.size();
  }
  return {Array<std::uint64_t>::copy_of(ids), values};
}

}  // namespace

bool has_shape(const ParameterSlice& slice, const std::vector<tables::DenseRange>& ranges, std::size_t planes,
               std::span<const std::size_t> widths) {
  return std::ranges::equal(slice.dense, ranges,
                            [&](const DensePiece& piece, tables::DenseRange range) {
                              return piece.first == range.first && piece.values.size() == planes * range.size;
                            }) &&
         std::ranges::equal(slice.tables, widths, [](const TableRows& rows, std::size_t width) {
           return rows.values.size() == rows.ids.size() * width &&
                  (rows.counts.empty() || rows.counts.size() == rows.ids.size()) &&
                  (rows.ages.empty() || rows.ages.size() == rows.ids.size());
         });
}

std::vector<std::size_t> table_widths(const WeightLayout& layout) {
  std::vector<std::size_t> widths;
  widths.reserve(layout.tables.size());
  for (const TableSpec& table : layout.tables) widths.push_back(table.width);
  return widths;
}

std::size_t Shard::Setup::dense_planes() const {
  std::size_t states = dense_optimizer.state_floats(1);
  for (const Parameter& parameter : layout.parameters) {
    if (parameter.group != kNoGroup) states = std::max(states, groups.at(parameter.group).state_floats(1));
  }
  return 1 + states;
}

Shard::Shard(Setup setup)
    : setup_(std::move(setup)),
      table_kernels_(setup_.tables.memory == tables::TableMemory::kHost ? cpu_kernels() : setup_.kernels),
      dense_(device(), setup_.dense_planes()) {
  while (tables_.size() < setup_.layout.tables.size())
    tables_.push_back(new_table(tables_.size(), setup_.tables));
  past_.assign(setup_.staleness.steps,
               {DenseBlocks(device(), 1), std::vector<std::vector<TableRows>>(tables_.size())});
}

tables::EmbeddingTable Shard::new_table(std::size_t table, const tables::TableOptions& bounds,
                                        bool index_on_host) const {
  const TableSpec& spec = setup_.layout.tables[table];
  return {table_kernels_,
          spec.width,
          setup_.optimizer_of(spec).state_floats(spec.width),
          kernel::RowInit{numeric::stream_key(setup_.seed, "table/" + spec.name), spec.init_scale},
          bounds,
          index_on_host};
}

void Shard::end_snapshot() {
  if (const auto snapshot = std::exchange(snapshot_, {}).lock()) snapshot->cancel();
}

void Shard::clear_tables() {
  std::vector<tables::EmbeddingTable> old = std::exchange(tables_, {});
  tables_.reserve(old.size());
  while (tables_.size() < old.size()) tables_.push_back(new_table(tables_.size(), setup_.tables));
  for (Past& past : past_) past.tables.assign(tables_.size(), {});
  if (const auto snapshot = std::exchange(snapshot_, {}).lock()) snapshot->inherit(std::move(old));
}

void Shard::seed(const tables::SlotSet& slots, const std::function<void(const DensePiece&)>& overwrite) {
  end_snapshot();
  const std::vector<Parameter>& parameters = setup_.layout.parameters;
  for (const tables::DenseRange range : tables::dense_ranges(slots, setup_.layout.dense_size)) {
    const auto values = Array<float>::filled(dense_planes() * range.size, 0);
    parallel_for(parameters.size(),
                 [&](std::size_t i) { initialise(parameters[i], setup_.seed, range, values.data()); });
    if (overwrite) overwrite({range.first, values});
    dense_.add({range.first, device().upload(values)});
    for (Past& past : past_) past.dense.add(dense_.copy(range, 1));
  }
  held_ |= slots;
}

void Shard::unpack(const tables::SlotSet& slots, Contents contents) {
  const std::vector<tables::DenseRange> ranges = tables::dense_ranges(slots, setup_.layout.dense_size);
  const std::vector<std::size_t> widths = table_widths(setup_.layout);
  std::vector<std::size_t> strides;
  strides.reserve(tables_.size());
  for (const tables::EmbeddingTable& table : tables_) strides.push_back(table.stride());
  const bool fits = (slots & held_).none() && has_shape(contents.state, ranges, dense_planes(), strides) &&
                    contents.past.size() == past_.size() &&
                    (contents.waiting.empty() ||
                     has_shape({{}, contents.waiting}, {}, 0, std::vector<std::size_t>(tables_.size()))) &&
                    std::ranges::all_of(contents.past, [&](const ParameterSlice& past) {
                      return has_shape(past, ranges, 1, widths);
                    });
  if (!fits) throw failure("a peer sent shards that do not fit the job");

  end_snapshot();
  for (const DensePiece& piece : contents.state.dense)
    dense_.add({piece.first, device().upload(piece.values)});
  for (std::size_t t = 0; t < contents.waiting.size(); ++t) add_waiting(t, contents.waiting[t]);
  parallel_for(tables_.size(), [&](std::size_t t) { add_rows(t, contents.state.tables[t]); });
  for (std::size_t age = 0; age < past_.size(); ++age) {
    for (const DensePiece& piece : contents.past[age].dense)
      past_[age].dense.add({piece.first, device().upload(piece.values)});
    for (std::size_t t = 0; t < tables_.size(); ++t) {
      const TableRows& rows = contents.past[age].tables[t];
      past_[age].tables[t].push_back({rows.ids, table_device().upload(rows.values)});
    }
  }
  held_ |= slots;
}

void Shard::add_rows(std::size_t table, const TableRows& rows) {
  tables_[table].insert_with_state(rows.ids, table_device().upload(rows.values), rows.ages);
}

ParameterSlice Shard::pack_past(const Past& past, const tables::SlotSet& slots) const {
  ParameterSlice slice;
  for (const tables::DenseRange range : tables::dense_ranges(slots, setup_.layout.dense_size))
    slice.dense.push_back({range.first, device().download(past.dense.copy(range, 1).values)});
  for (std::vector<TableRows> parts : past.tables) {
    for (TableRows& part : parts) part = rows_in(*table_kernels_, part, slots);
    const TableRows rows = joined(table_device(), parts);
    slice.tables.push_back({rows.ids, table_device().download(rows.values)});
  }
  return slice;
}

Shard::Contents Shard::pack(const tables::SlotSet& slots) const {
  require((slots & ~held_).none(), "a shard holds the slots that it packs");
  Contents contents;
  for (const tables::DenseRange range : tables::dense_ranges(slots, setup_.layout.dense_size))
    contents.state.dense.push_back(
        {range.first, device().download(dense_.copy(range, dense_planes()).values)});
  for (const tables::EmbeddingTable& table : tables_) {
    const auto ids = Array<std::uint64_t>::copy_of(ids_in(contents.state.tables.size(), slots));
    contents.state.tables.push_back(
        {ids, table_device().download(table.read_with_state(ids)), {}, table.ages(ids, table.mark())});
    if (table.counts_ids()) contents.waiting.push_back(table.index().list_waiting(slots));
  }
  for (const Past& past : past_) contents.past.push_back(pack_past(past, slots));
  return contents;
}

std::size_t Shard::bytes_of(std::size_t slot) const {
  std::size_t floats = setup_.layout.dense_size / tables::kSlots * (dense_planes() + past_.size());
  for (const tables::EmbeddingTable& table : tables_) {
    floats += table.index().size_of(slot) * (table.stride() + 2 + (table.keeps_ages() ? 1 : 0));
    floats += table.index().waiting_in(slot) * 4;
  }
  return floats * sizeof(float);
}

void Shard::keep_only(const tables::SlotSet& slots) {
  require((slots & ~held_).none(), "a shard holds the slots that it keeps");
  end_snapshot();
  const std::vector<tables::DenseRange> ranges = tables::dense_ranges(slots, setup_.layout.dense_size);
  published_.reset();
  dense_.keep_only(ranges);
  parallel_for(tables_.size(), [&](std::size_t t) { tables_[t].keep_only(slots); });
  for (Past& past : past_) {
    past.dense.keep_only(ranges);
    for (std::vector<TableRows>& parts : past.tables) {
      for (TableRows& part : parts) part = rows_in(*table_kernels_, part, slots);
    }
  }
  held_ = slots;
}

const DenseBlocks& Shard::published() {
  if (!published_) published_ = dense_.copy_all(1);
  return *published_;
}

Array<float> Shard::dense_weights(tables::DenseRange range, std::size_t age) {
  if (age > 0) return past_.at(age - 1).dense.view(range);
  const bool outlasts_a_commit = setup_.staleness.steps > 0 || setup_.staleness.async;
  return (outlasts_a_commit ? published() : dense_).view(range);
}

Array<float> Shard::rows(std::size_t table, const Array<std::uint64_t>& ids, std::size_t age) const {
  const Array<float> stored = stored_rows(table, ids, age);
  return tables_lie_apart() ? device().upload(stored) : stored;
}

Array<float> Shard::rows_on_host(std::size_t table, const Array<std::uint64_t>& ids, std::size_t age) const {
  return table_device().download(stored_rows(table, ids, age));
}

TableRows Shard::present_rows(std::size_t table, std::span<const std::uint64_t> ids) const {
  const Array<float*> addresses = tables_[table].locate(ids);
  const auto present = Array<std::uint64_t>::allocate(ids.size());
  std::size_t count = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (addresses[i] == nullptr) continue;
    present[count] = ids[i];
    addresses[count++] = addresses[i];
  }
  const Array<float> rows = tables_[table].read_at(addresses.slice(0, count), {}, tables_[table].width());
  return {present.slice(0, count), table_device().download(rows)};
}

std::vector<std::uint64_t> Shard::ids_in(std::size_t table, const tables::SlotSet& slots) const {
  const tables::TableIndex& index = tables_[table].index();
  std::vector<std::uint64_t> ids;
  for (std::size_t part = 0; part < index.parts(); ++part) {
    for (const tables::TableIndex::Entry& entry : index.list(part, slots)) ids.push_back(entry.id);
  }
  return ids;
}

Array<float> Shard::stored_rows(std::size_t table, const Array<std::uint64_t>& ids, std::size_t age) const {
  const tables::EmbeddingTable& live = tables_[table];
  if (age == 0) return live.read(ids);
  std::unordered_map<std::uint64_t, std::size_t> places(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) places.emplace(ids[i], i);
  // The earliest commit that touched a row has the value that is wanted, so it comes last.
  const Array<float*> addresses = live.locate(ids.span());
  for (std::size_t commit = 0; commit < age; ++commit) {
    for (const TableRows& old : past_.at(commit).tables[table]) {
      for (std::size_t i = 0; i < old.ids.size(); ++i) {
        if (const auto place = places.find(old.ids[i]); place != places.end())
          addresses[place->second] = old.values.data() + i * live.width();
      }
    }
  }
  return live.read_at(addresses, ids, live.width());
}

void Shard::remember(std::span<const ParameterSlice> gradient) {
  Past past{published(), std::vector<std::vector<TableRows>>(tables_.size())};
  parallel_for(tables_.size(), [&](std::size_t t) {
    for (const ParameterSlice& slice : gradient)
      past.tables[t].push_back({slice.tables[t].ids, tables_[t].read(slice.tables[t].ids)});
  });
  past_.pop_back();
  past_.push_front(std::move(past));
}

void Shard::commit_table(std::size_t table, std::span<const ParameterSlice> gradient,
                         std::span<const tables::ResidentIds> resident, const kernel::UpdateStep& step,
                         Snapshot* snapshot) {
  tables::EmbeddingTable::Dropping dropping;
  if (snapshot != nullptr || !past_.empty()) {
    dropping = [&](const Array<std::uint64_t>& dropped) {
      if (snapshot != nullptr) snapshot->set_aside(table, dropped);
      if (!past_.empty()) past_.front().tables[table].push_back({dropped, tables_[table].read(dropped)});
    };
  }
  if (!resident.empty()) {
    if (snapshot != nullptr) snapshot->set_aside(table, resident[table].download(device()));
    return tables_[table].commit(resident[table], gradient[0].tables[table].values, step, dropping);
  }
  std::vector<TableRows> parts;
  parts.reserve(gradient.size());
  for (const ParameterSlice& slice : gradient) {
    TableRows& part = parts.emplace_back(slice.tables[table]);
    if (tables_lie_apart()) part.values = device().download(part.values);
  }
  tables_[table].commit(parts, step, dropping);
}

// The tables hear their sizes in the same wait, so that they never need one to know how far to grow.
GradientMeasures Shard::measure(const ResidentGradient& gradient, const Array<float>& losses) const {
  const Measurement measurement(*setup_.kernels, setup_.layout, gradient.floats, gradient.ids, losses);
  std::vector<const tables::DeviceIdMap*> maps;
  for (const tables::EmbeddingTable& table : tables_)
    std::ranges::copy(table.maps(), std::back_inserter(maps));
  std::vector<Bytes> wanted{measurement.on_device()};
  for (const tables::DeviceIdMap* map : maps) wanted.push_back(map->counter().bytes());
  const std::vector<Bytes> found = device().download_all(wanted);
  for (std::size_t i = 0; i < maps.size(); ++i) maps[i]->hear_count(Array<std::uint32_t>(found[1 + i])[0]);
  return measurement.read(found[0]);
}

void Shard::apply(std::span<const ParameterSlice> gradient, const Verdict& verdict) {
  if (!past_.empty()) remember(verdict.skip ? gradient.first(0) : gradient);
  update(gradient, {}, verdict);
}

void Shard::apply(const ResidentGradient& gradient, const Verdict& verdict) {
  update({&gradient.floats, 1}, gradient.ids, verdict);
}

void Shard::update(std::span<const ParameterSlice> gradient, std::span<const tables::ResidentIds> resident,
                   const Verdict& verdict) {
  if (verdict.skip) return;
  published_.reset();
  const std::shared_ptr<Snapshot> snapshot = snapshot_.lock();
  const std::unique_lock<std::mutex> changing =
      snapshot ? snapshot->before(gradient) : std::unique_lock<std::mutex>();

  const auto step_of = [&](std::size_t group, const optimizers::Optimizer& usual, float usual_clip) {
    const bool is_usual = group == kNoGroup;
    const optimizers::Optimizer& optimizer = is_usual ? usual : setup_.groups.at(group);
    return optimizer.at_rate(verdict.rate.value_or(optimizer.rate_at(verdict.step, verdict.plateaus)),
                             verdict.update, is_usual ? usual_clip : verdict.group_clips.at(group));
  };
  table_kernels_->for_each(tables_.size() + 1, [&](std::size_t part) {
    if (part < tables_.size()) {
      return commit_table(
          part, gradient, resident,
          step_of(setup_.layout.tables[part].group, setup_.table_optimizer, verdict.table_clip),
          snapshot.get());
    }
    for (const ParameterSlice& slice : gradient) {
      for (const DensePiece& whole : slice.dense) {
        for (const auto& [piece, group, decays] : by_group(setup_.layout, whole)) {
          const kernel::UpdateStep step = step_of(group, setup_.dense_optimizer, verdict.dense_clip);
          dense_.update(*setup_.kernels, piece, decays ? step : without_decay(step));
        }
      }
    }
  });
}

}  // namespace lockstep
