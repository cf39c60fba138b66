#include "worker/shard_server/tensor_server.h"

#include <fmt/format.h>

#include <algorithm>

#include "store/gradient.h"
#include "store/tables/id_groups.h"
#include "worker/trainer/reducer.h"

namespace lockstep::servers {
namespace {

// Less work than this costs less than handing it to another thread and back.
constexpr std::size_t kBriefFloats = 16384;
constexpr std::size_t kMostWaiting = 65536;
// A push may be for this many steps beyond those that its staleness allows in flight; a later one waits.
constexpr std::uint64_t kStepsOfSlack = 1;

void expect_sound(bool holds, const char* otherwise) {
  if (!holds) throw failure(fmt::format("a client sent {}", otherwise));
}

// The rows as they were `age` commits ago. The shard can only find those for distinct ids.
Array<float> old_rows(const Shard& shard, const Array<std::uint64_t>& ids, std::size_t age) {
  static const Placement kOneOwner(1, 0);
  const std::size_t width = shard.setup().layout.tables[0].width;
  const IdGroups groups = distinct_ids(ids.span(), kOneOwner);
  const Array<float> distinct = shard.rows(0, groups.distinct, age);
  auto rows = Array<float>::allocate(ids.size() * width);
  for (std::size_t i = 0; i < ids.size(); ++i)
    std::copy_n(&distinct[groups.index[i] * width], width, &rows[i * width]);
  return rows;
}

}  // namespace

TensorServer::TensorServer(const Premises& premises, Listed listed, std::shared_ptr<Shard> shard,
                           std::uint64_t step)
    : Actor(premises.runtime, premises.supervisor),
      premises_(premises),
      listed_(std::move(listed)),
      shard_(std::move(shard)),
      step_(step),
      gathered_(step),
      reach_(step) {}

void TensorServer::serve(const SlotSet& owned, const SlotSet& held,
                         std::function<void(std::uint64_t)> report) {
  owned_ = owned;
  held_ = held;
  owned_ranges_ = dense_ranges(owned, spec().dense_size());
  held_ranges_ = dense_ranges(held, spec().dense_size());
  report_ = std::move(report);
  if (!spec().stepped()) return;

  // Copies sum for themselves, so to the reducer this server is owner 0 of all that it holds.
  Slots owners(kSlots);
  for (std::size_t slot = 0; slot < kSlots; ++slot) owners[slot] = held[slot] ? 0 : 1;
  Placement placement(2, owners, Slots(kSlots, Placement::kNobody), spec().dense_size());
  strips_.clear();
  for (const Placement::Strip& strip : placement.strips(0)) strips_.push_back(strip.range);
  reducer_ = std::make_shared<Reducer>(
      runtime(), premises_.supervisor, premises_.engine.owning(),
      Reducer::Setup{premises_.engine.kernels(), layout_of(spec()), std::move(placement), spec().lanes,
                     spec().staleness + kStepsOfSlack},
      step_, [this](Reducer::Summed summed) { hold(summed.push.step, std::move(summed.push.gradient)); },
      [this] { ++gathered_; });
}

void TensorServer::fence() {
  waiting_.clear();
  report_ = nullptr;
}

void TensorServer::settle(std::uint64_t step) {
  if (spec().stepped()) commit(step);
  step_ = gathered_ = reach_ = step;
  sums_.clear();
  reducer_.reset();
}

void TensorServer::hold(std::uint64_t step, ParameterSlice sum) {
  sums_.emplace(step, std::move(sum));
  if (step != reach_) return;
  while (sums_.contains(reach_)) ++reach_;
  if (report_) report_(reach_);
}

void TensorServer::commit(std::uint64_t step) {
  if (step > reach_) throw failure("the directory committed a step that was not summed");
  while (step_ < step) {
    apply({}, std::move(sums_.extract(step_).mapped()));
    for (auto request = waiting_.begin(); request != waiting_.end();) {
      if (request->needs > step_) {
        ++request;
        continue;
      }
      carry_out(std::move(*request));
      request = waiting_.erase(request);
    }
  }
}

void TensorServer::check(const Request& request) const {
  const auto& [asker, access, portion, needs] = request;
  if (access.kind == Access::Kind::kMeasure) return;
  expect_sound(!access.at_step || spec().stepped(), "a step for a tensor that has no lanes");
  expect_sound(portion.tables.size() == (spec().dense ? 0 : 1), "a request of the wrong shape");
  if (access.kind == Access::Kind::kPull) {
    expect_sound(spec().dense || portion.tables[0].ids.size() <= kMostFloats / spec().width, "too many ids");
    return;
  }
  expect_sound(access.kind == Access::Kind::kPush, "a request of an unknown kind");
  expect_sound(!spec().stepped() || (access.at_step && access.lane < spec().lanes), "a push for no lane");
  expect_sound(has_shape(portion, held_ranges_, 1, table_widths(shard_->setup().layout)),
               "a gradient of the wrong size");
  for (const TableRows& rows : portion.tables) {
    expect_sound(
        held_.all() || std::ranges::all_of(rows.ids, [&](std::uint64_t id) { return held_[slot_of(id)]; }),
        "an id that another server holds");
  }
}

std::uint64_t TensorServer::needs_of(const Access& access) const {
  if (!spec().stepped()) return 0;
  // So a client that has pushed a step's last lane sees that step.
  if (!access.at_step || access.kind == Access::Kind::kMeasure) return gathered_;
  const std::uint64_t ahead = spec().staleness + (access.kind == Access::Kind::kPush ? kStepsOfSlack : 0);
  return access.step - std::min(access.step, ahead);
}

void TensorServer::access(Asker asker, const Access& access, std::vector<ParameterSlice> portions) {
  Request request{asker, access, portions.empty() ? ParameterSlice() : std::move(portions[0]),
                  needs_of(access)};
  try {
    check(request);
    if (request.needs > step_ && waiting_.size() >= kMostWaiting) throw failure("too many calls wait for it");
  } catch (...) {
    return answer(premises_.network, asker, {current_trouble()});
  }
  if (request.needs > step_) return waiting_.push_back(std::move(request));
  carry_out(std::move(request));
}

void TensorServer::carry_out(Request request) {
  if (request.access.kind == Access::Kind::kMeasure) return measure(request.asker);
  if (request.access.kind == Access::Kind::kPull) return pull(request);
  if (spec().stepped()) return push_lane(std::move(request));
  push_now(std::move(request));
}

void TensorServer::pull(const Request& request) {
  const std::uint64_t age = request.access.at_step ? step_ - request.needs : 0;
  if (age > spec().staleness) {
    const std::string text =
        fmt::format("{}: step {} is over, and the next is {}", spec().title(), request.access.step, step_);
    return answer(premises_.network, request.asker, {{Fault::kBadInput, text}});
  }
  if (spec().dense) {
    return work(request.asker, is_brief(request.portion),
                [age, ranges = owned_ranges_](Shard& shard, Done& done) {
                  std::vector<DensePiece>& pieces = done.portions.emplace_back().dense;
                  pieces.reserve(ranges.size());
                  for (const DenseRange range : ranges)
                    pieces.push_back({range.first, shard.dense_weights(range, age)});
                });
  }
  work(request.asker, is_brief(request.portion),
       [age, ids = request.portion.tables[0].ids](Shard& shard, Done& done) {
         done.portions.push_back({{}, {{{}, age == 0 ? shard.rows(0, ids) : old_rows(shard, ids, age)}}});
       });
}

void TensorServer::push_now(Request request) {
  Pushes& pushes = pushes_[request.access.client];
  pushes.heard_at = runtime().now();
  SlotSet unseen = held_;
  // A client's pushes arrive in order, and so do those that it sends again.
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    if (pushes.last[slot] >= request.access.number) unseen.reset(slot);
    pushes.last[slot] = std::max(pushes.last[slot], request.access.number);
  }
  if (unseen.none()) return answer(premises_.network, request.asker);
  ParameterSlice& gradient = request.portion;
  if (unseen != held_) {
    gradient.dense = dense_in(gradient.dense, dense_ranges(unseen, spec().dense_size()));
    for (TableRows& rows : gradient.tables) rows = rows_in(*premises_.engine.kernels(), rows, unseen);
  }
  apply(request.asker, std::move(gradient));
}

void TensorServer::push_lane(Request request) {
  request.portion.dense = dense_in(request.portion.dense, strips_);
  message::Push push{.step = request.access.step,
                     .first_lane = request.access.lane,
                     .lane_count = 1,
                     .gradient = std::move(request.portion),
                     .last = true};
  reducer_->on(Reducer::Piece{std::move(push), true});
  answer(premises_.network, request.asker, {.step = step_});
}

void TensorServer::measure(Asker asker) {
  work(asker, true, [owned = owned_, dense = spec().dense](Shard& shard, Done& done) {
    for (std::size_t slot = 0; slot < kSlots && !dense; ++slot)
      done.answer.rows += owned[slot] ? shard.table(0).index().size_of(slot) : 0;
  });
}

void TensorServer::apply(Asker asker, ParameterSlice gradient) {
  const bool brief = is_brief(gradient) && spec().expire_after == 0;
  work(asker, brief, [gradient = std::move(gradient), step = step_++](Shard& shard, Done& /*done*/) {
    shard.apply({&gradient, 1}, {step, step});
  });
}

bool TensorServer::is_brief(const ParameterSlice& portion) const {
  return (spec().dense
              ? spec().width
              : portion.tables[0].ids.size() * std::max<std::size_t>(spec().width, 16)) <= kBriefFloats;
}

void TensorServer::work(Asker asker, bool brief, std::function<void(Shard&, Done&)> task) {
  auto run = [asker, step = step_, shard = shard_, task = std::move(task)] {
    Done done{asker, {.step = step}};
    try {
      task(*shard, done);
    } catch (...) {
      if (asker.peer == 0) throw;  // A step that was committed cannot be refused.
      return Done{asker, {current_trouble()}};
    }
    return done;
  };
  if (queued_++ > 0 || !brief) return offload(premises_.engine.owning(), std::move(run));
  this_thread_.run([&] { on(run()); });
}

void TensorServer::on(Done done) {
  --queued_;
  if (done.asker.peer != 0) answer(premises_.network, done.asker, done.answer, std::move(done.portions));
}

void TensorServer::withdraw(Asker asker) {
  std::erase_if(waiting_, [&](const Request& request) { return asker.covers(request.asker); });
}

std::string TensorServer::lack() const {
  if (gathered_ > step_) return fmt::format("step {} has not reached every server", step_);
  const message::Wait wait = reducer_->wait(0);
  if (wait.first == wait.last) return fmt::format("step {} lacks lane {}", wait.step, wait.first);
  return fmt::format("step {} lacks lanes {} and {}{}", wait.step, wait.first, wait.last,
                     wait.last > wait.first + 1 ? ", and maybe some between" : "");
}

void TensorServer::tick() {
  std::erase_if(pushes_, [&](const auto& entry) {
    return runtime().now() - entry.second.heard_at > 2 * kLongestRetry;
  });
  if (waiting_.empty()) return;
  const Answer news{.waiting = lack()};
  for (const Request& request : waiting_) answer(premises_.network, request.asker, news);
}

Ledger TensorServer::ledger(const SlotSet& slots) const {
  Ledger ledger{as_list(slots)};
  for (const auto& [client, pushes] : pushes_) {
    for (const std::uint16_t slot : ledger.slots) ledger.last_pushes[client].push_back(pushes.last[slot]);
  }
  return ledger;
}

void TensorServer::take_up(const Ledger& ledger) {
  for (auto& [client, pushes] : pushes_) {
    for (const std::uint16_t slot : ledger.slots) pushes.last.at(slot) = 0;
  }
  for (const auto& [client, numbers] : ledger.last_pushes) {
    Pushes& pushes = pushes_[client];
    pushes.heard_at = runtime().now();
    for (std::size_t i = 0; i < ledger.slots.size(); ++i) pushes.last.at(ledger.slots[i]) = numbers.at(i);
  }
}

}  // namespace lockstep::servers
