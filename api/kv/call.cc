#include "api/kv/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/arithmetic.h"
#include "base/text.h"
#include "devices/thread_pool.h"
#include "store/gradient.h"
#include "store/tables/id_groups.h"

namespace lockstep::servers {
namespace {

static_assert(kMostServers <= 256, "a rank fits a byte");

// A client's cores are for its own model, so all this runs on the calling thread.
void with_kernels(const std::function<void(Kernels&)>& work) {
  static const std::shared_ptr<Kernels> kernels = cpu_kernels();
  ThreadPool(1).run([&] { work(*kernels); });
}

// A NaN is not.
bool all_within(std::span<const float> values, float limit) {
  // Magnitudes are ordered as their bits are, so only a larger one carries into the sign.
  constexpr std::uint32_t kMagnitude = 0x7fffffffU;
  const auto carry = [room = kMagnitude - std::bit_cast<std::uint32_t>(limit)](float value) {
    return (std::bit_cast<std::uint32_t>(value) & kMagnitude) + room;
  };
  constexpr std::size_t kBlock = 64;
  std::uint32_t carries = 0;
  for (; values.size() >= kBlock; values = values.subspan(kBlock)) {
    for (std::size_t i = 0; i < kBlock; ++i) carries |= carry(values[i]);
  }
  for (const float value : values) carries |= carry(value);
  return carries >> 31U == 0;
}

void expect_finite(const TensorSpec& spec, std::span<const float> values, const char* what) {
  if (!all_within(values, std::numeric_limits<float>::max()))
    throw bad_input({title_of(spec)}, fmt::format("{} an infinity or a NaN", what));
}

void check_gradient(const TensorSpec& spec, std::span<const float> values, float limit) {
  if (all_within(values, limit)) return;
  expect_finite(spec, values, "the gradient has");
  throw bad_input(
      {title_of(spec)},
      fmt::format("the gradient has a value beyond {:.2g}, which could add up to an infinity", limit),
      "clip it, or lower the rate if training has diverged");
}

DensePiece in_blocks(const TensorSpec& spec, std::span<const float> values) {
  const auto blocks = Array<float>::allocate(dense_size_of(spec));
  std::fill(std::ranges::copy(values, blocks.begin()).out, blocks.end(), 0.0F);
  return {0, blocks};
}

// For a short row, a call of memcpy costs more than the copy.
void copy_floats(const float* from, std::size_t count, float* to) {
  constexpr std::size_t kLineFloats = 16;
  std::size_t at = 0;
  for (; at + kLineFloats <= count; at += kLineFloats)
    std::memcpy(to + at, from + at, kLineFloats * sizeof(float));
  for (; at < count; ++at) to[at] = from[at];
}

// Adds the rows of each id in order, in one pass over the gradient.
Array<float> summed_rows(const TensorSpec& spec, const tables::IdGroups& groups,
                         std::span<const float> gradient) {
  constexpr std::size_t kCheckedFloats = 4096;  // They stay in the first cache for the copy.
  const std::size_t width = spec.width;
  const float limit = largest_gradient(spec);
  const auto sums = Array<float>::allocate(groups.distinct.size() * width);
  const auto begun = Array<bool>::filled(groups.distinct.size(), false);
  const float* row = gradient.data();
  for (const std::size_t place : groups.index) {
    if (row == gradient.data()) {
      const std::size_t count = std::min(round_up(kCheckedFloats, width), gradient.size());
      check_gradient(spec, gradient.first(count), limit);
      gradient = gradient.subspan(count);
    }
    float* const sum = sums.data() + place * width;
    if (std::exchange(begun[place], true)) {
      std::transform(sum, sum + width, row, sum, std::plus());
      check_gradient(spec, {sum, width}, limit);
    } else {
      copy_floats(row, width, sum);
    }
    row += width;
  }
  return sums;
}

void cut_pull(Call& call) {
  const Routing& routing = *call.routing;
  const TensorSpec& spec = call.tensor->spec;
  if (spec.dense) {
    for (std::size_t rank = 0; rank < call.parts.size(); ++rank) {
      if (!tables::dense_ranges(routing.owned[rank], dense_size_of(spec)).empty()) call.parts[rank].emplace();
    }
    return;
  }
  const Array<std::uint64_t>& ids = call.whole.tables[0].ids;
  call.owners = {};
  if (call.parts.size() == 1 && !ids.empty()) {
    call.parts[0] = call.whole;
    return;
  }
  call.owners = Array<std::uint8_t>::allocate(ids.size());
  std::uint8_t* const owners = call.owners.data();
  const std::uint16_t* const owner_by_slot = routing.view.owners.data();
  std::vector<std::size_t> counts(call.parts.size());
  const std::span<const std::uint64_t> all = ids.span();
  for (std::size_t i = 0; i < all.size(); ++i)
    owners[i] = static_cast<std::uint8_t>(owner_by_slot[tables::slot_of(all[i])]);
  for (std::size_t i = 0; i < all.size(); ++i) ++counts[owners[i]];
  std::vector<std::uint64_t*> next(counts.size());
  for (std::size_t rank = 0; rank < counts.size(); ++rank) {
    if (counts[rank] == 0) continue;
    const auto some = Array<std::uint64_t>::allocate(counts[rank]);
    call.parts[rank] = ParameterSlice{{}, {{some}}};
    next[rank] = some.data();
  }
  for (std::size_t i = 0; i < all.size(); ++i) *next[owners[i]]++ = all[i];
}

// With `groups`, the rows lie by owner.
void cut_push(Call& call, Kernels& kernels, const tables::IdGroups* groups = nullptr) {
  const Routing& routing = *call.routing;
  const TensorSpec& spec = call.tensor->spec;
  for (std::size_t rank = 0; rank < call.parts.size(); ++rank) {
    ParameterSlice part;
    if (spec.dense) {
      part.dense = dense_in(call.whole.dense, tables::dense_ranges(routing.held[rank], dense_size_of(spec)));
    } else if (const TableRows& all = call.whole.tables[0];
               groups != nullptr && routing.held[rank] == routing.owned[rank]) {
      const std::size_t first = groups->owner_starts[rank];
      const std::size_t count = groups->count_of(rank);
      part.tables.push_back({groups->ids_of(rank), all.values.slice(first * spec.width, count * spec.width),
                             all.counts.empty() ? all.counts : all.counts.slice(first, count)});
    } else {
      part.tables.push_back(rows_in(kernels, all, routing.held[rank]));
    }
    // Every server must hear of every lane, and that its rows are replaced.
    if (has_lanes(spec) || call.is(Access::Kind::kAssign) ||
        (spec.dense ? !part.dense.empty() : !part.tables[0].ids.empty()))
      call.parts[rank] = std::move(part);
  }
}

void aim(Call& call, std::shared_ptr<const Routing> routing) {
  call.routing = std::move(routing);
  const bool asks_all = call.is(Access::Kind::kMeasure) || call.is(Access::Kind::kList);
  call.parts.assign(call.routing->held.size(), asks_all ? std::optional(ParameterSlice()) : std::nullopt);
  auto& access = std::get<Access>(call.body);
  access.generation = call.routing->view.generation;
  access.tensor = call.tensor->id;
}

void expect_answer(bool fits) {
  if (!fits) throw failure("a server's response does not fit the pull");
}

void assemble_dense(const Call& call, std::span<float> values) {
  const std::size_t size = dense_size_of(call.tensor->spec);
  for (std::size_t rank = 0; rank < call.results.size(); ++rank)
    expect_answer(
        has_shape(call.results[rank], tables::dense_ranges(call.routing->owned[rank], size), 1, {}));
  for (const ParameterSlice& result : call.results) {
    for (const DensePiece& piece : result.dense)
      std::copy_n(piece.values.data(), std::min(piece.values.size(), values.size() - piece.first),
                  &values[piece.first]);
  }
}

}  // namespace

Routing::Routing(View from)
    : view(std::move(from)),
      placement(view.names.empty()
                    ? tables::Placement(1, 0)
                    : tables::Placement(view.names.size(), view.owners.span(), view.copies.span(), 0)) {
  if (view.addresses.size() != view.names.size() || view.names.size() > kMostServers)
    throw failure("the coordinator sent a view that does not fit its servers");
  owned.reserve(view.names.size());
  held.reserve(view.names.size());
  for (std::size_t rank = 0; rank < view.names.size(); ++rank) {
    owned.push_back(placement.owned_by(rank));
    held.push_back(placement.held_by(rank));
  }
  for (std::size_t t = 0; t < view.tensors.size(); ++t) by_name[view.tensors[t].spec.name] = t;
}

const TensorEntry* Routing::find(const std::string& name) const {
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : &view.tensors[found->second];
}

std::string Call::title() const {
  if (const auto* barrier = std::get_if<Barrier>(&body))
    return barrier->name.empty() ? "the barrier" : "the barrier " + quoted_text(barrier->name);
  if (const auto* change = std::get_if<Change>(&body)) {
    const std::array<std::string, 5> titles{"the list of tensors", "the making of " + title_of(change->spec),
                                            "the dropping of " + quoted_text(change->spec.name),
                                            "the save to " + change->folder,
                                            "the load from " + change->folder};
    return titles.at(static_cast<std::size_t>(change->kind));
  }
  const auto& access = std::get<Access>(body);
  constexpr std::array kVerbs{"pull of", "push to", "look at", "list of the ids of", "new rows of"};
  return fmt::format("the {} {}{}", kVerbs.at(static_cast<std::size_t>(access.kind)), title_of(tensor->spec),
                     access.at_step ? fmt::format(" for step {}", access.step) : "");
}

std::size_t Call::floats() const {
  if (!whole.dense.empty()) return whole.dense[0].values.size();
  return whole.tables.empty() ? 0 : whole.tables[0].values.size() + 2 * whole.tables[0].ids.size();
}

std::shared_ptr<Call> make_call(std::shared_ptr<const Routing> routing, const TensorEntry& tensor,
                                Access access, std::span<const std::uint64_t> ids,
                                std::span<const float> gradient) {
  auto call = std::make_shared<Call>(Call{access});
  call->tensor = {routing, &tensor};
  aim(*call, std::move(routing));
  const TensorSpec spec = at_rate(tensor.spec, access.rate);  // A gradient's limit depends on the rate.
  if (access.kind == Access::Kind::kAssign) {
    call->whole = first_values(spec, ids, gradient);
    call->whole.tables.resize(1);
    cut_again(*call, call->routing);
  }
  if (access.kind == Access::Kind::kPull) {
    if (!spec.dense) call->whole.tables.push_back({Array<std::uint64_t>::copy_of(ids)});
    cut_pull(*call);
  }
  if (access.kind != Access::Kind::kPush) return call;
  with_kernels([&](Kernels& kernels) {
    if (spec.dense) {
      check_gradient(spec, gradient, largest_gradient(spec));
      call->whole.dense.push_back(in_blocks(spec, gradient));
      return cut_push(*call, kernels);
    }
    const tables::IdGroups groups = tables::distinct_ids(ids, call->routing->placement);
    call->whole.tables.push_back(
        {groups.distinct, summed_rows(spec, groups, gradient),
         spec.min_count > 1 ? groups.sum_counts(kernels.device()) : Array<std::uint32_t>()});
    cut_push(*call, kernels, &groups);
  });
  return call;
}

void cut_again(Call& call, std::shared_ptr<const Routing> routing) {
  aim(call, std::move(routing));
  if (call.is(Access::Kind::kPull)) cut_pull(call);
  if (call.is(Access::Kind::kPush) || call.is(Access::Kind::kAssign))
    with_kernels([&](Kernels& kernels) { cut_push(call, kernels); });
}

void assemble(const Call& call, std::span<float> values) {
  if (call.tensor->spec.dense) return assemble_dense(call, values);
  const std::size_t width = call.tensor->spec.width;
  std::vector<const float*> next(call.parts.size());
  for (std::size_t rank = 0; rank < next.size(); ++rank) {
    const std::optional<ParameterSlice>& part = call.parts[rank];
    if (!part) continue;
    const std::vector<TableRows>& given = call.results[rank].tables;
    expect_answer(given.size() == 1 && given[0].values.size() == part->tables[0].ids.size() * width);
    next[rank] = given[0].values.data();
  }
  if (call.owners.empty()) std::copy_n(next[0], values.size(), values.data());
  float* row = values.data();
  for (const std::uint8_t owner : call.owners) {
    copy_floats(next[owner], width, row);
    next[owner] += width;
    row += width;
  }
}

std::vector<std::uint64_t> listed_ids(const Call& call) {
  std::vector<std::uint64_t> ids;
  for (const ParameterSlice& result : call.results) {
    for (const TableRows& rows : result.tables) ids.insert(ids.end(), rows.ids.begin(), rows.ids.end());
  }
  std::ranges::sort(ids);
  return ids;
}

ParameterSlice first_values(const TensorSpec& spec, std::span<const std::uint64_t> ids,
                            std::span<const float> values) {
  if (values.empty()) return {};
  expect_finite(spec, values, "its first values have");
  if (spec.dense) return {{in_blocks(spec, values)}};
  if (tables::distinct_ids(ids, tables::Placement(1, 0)).distinct.size() != ids.size())
    throw bad_input({title_of(spec)}, "its first rows have one id twice");
  return {{}, {{Array<std::uint64_t>::copy_of(ids), Array<float>::copy_of(values)}}};
}

}  // namespace lockstep::servers
