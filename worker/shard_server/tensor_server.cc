#include "worker/shard_server/tensor_server.h"

#include <fmt/format.h>

#include <algorithm>

#include "store/gradient.h"
#include "store/tables/id_groups.h"
#include "worker/trainer/reducer.h"

namespace lockstep::servers {
namespace {

// Less work than this costs less than handing it to another thread and back.
constexpr std::size_t kBriefFloats = 65536;
constexpr std::size_t kMostWaiting = 65536;
// A push may be for this many steps beyond those that its staleness allows in flight; a later one waits.
constexpr std::uint64_t kStepsOfSlack = 1;

void expect_sound(bool holds, const char* otherwise) {
  if (!holds) throw failure(fmt::format("a client sent {}", otherwise));
}

// The rows as they were `age` commits ago. The shard can only find those for distinct ids.
Array<float> old_rows(const Shard& shard, const Array<std::uint64_t>& ids, std::size_t age) {
  static const tables::Placement kOneOwner(1, 0);
  const std::size_t width = shard.setup().layout.tables[0].width;
  const tables::IdGroups groups = tables::distinct_ids(ids.span(), kOneOwner);
  const Array<float> distinct = shard.rows(0, groups.distinct, age);
  auto rows = Array<float>::allocate(ids.size() * width);
  for (std::size_t i = 0; i < ids.size(); ++i)
    std::copy_n(&distinct[groups.index[i] * width], width, &rows[i * width]);
  return rows;
}

}  // namespace

TensorServer::TensorServer(const Context& context, TensorSpec spec, std::shared_ptr<Shard> shard,
                           std::uint64_t step)
    : Actor(context.runtime, context.supervisor),
      context_(context),
      spec_(std::move(spec)),
      state_(std::make_shared<TensorShard>(context.runtime, std::move(shard))),
      step_(step),
      gathered_(step),
      reach_(step) {}

void TensorServer::serve(const tables::SlotSet& owned, const tables::SlotSet& held,
                         std::function<void(std::uint64_t)> report) {
  owned_ = owned;
  held_ = held;
  owned_ranges_ = tables::dense_ranges(owned, dense_size_of(spec_));
  held_ranges_ = tables::dense_ranges(held, dense_size_of(spec_));
  report_ = std::move(report);
  if (!has_lanes(spec_)) return;

  // Copies sum for themselves, so to the reducer this server is owner 0 of all that it holds.
  std::vector<std::uint16_t> owners(tables::kSlots);
  for (std::size_t slot = 0; slot < tables::kSlots; ++slot) owners[slot] = held[slot] ? 0 : 1;
  tables::Placement placement(2, owners, std::vector(tables::kSlots, tables::Placement::kNobody),
                              dense_size_of(spec_));
  strips_.clear();
  for (const tables::Placement::Strip& strip : placement.strips(0)) strips_.push_back(strip.range);
  reducer_ = std::make_shared<Reducer>(
      runtime(), context_.supervisor, context_.engine.owning(),
      Reducer::Setup{context_.engine.kernels(), layout_of(spec_), std::move(placement), spec_.lanes,
                     spec_.staleness + kStepsOfSlack},
      step_, [this](Reducer::Summed summed) { hold(summed.push.step, std::move(summed.push.gradient)); },
      [this] { ++gathered_; });
}

void TensorServer::fence() {
  waiting_.clear();
  report_ = nullptr;
}

void TensorServer::resume_at(std::uint64_t step) {
  if (has_lanes(spec_)) commit(step);
  step_ = gathered_ = reach_ = step;
  sums_.clear();
  rates_.clear();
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
    apply({}, std::move(sums_.extract(step_).mapped()), rates_.extract(step_).mapped());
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

void TensorServer::in_turn(std::function<void(const std::shared_ptr<Shard>&)> task) {
  work({}, false, [shard = state_->shard(), task = std::move(task)](Shard& /*same*/, Response& /*none*/) {
    task(shard);
  });
}

void TensorServer::check(const Access& access) const {
  const ParameterSlice& slice = access.slice;
  if (access.kind == Access::Kind::kMeasure) return;
  const bool is_push = access.kind == Access::Kind::kPush;
  expect_sound(!spec_.dense || is_push || access.kind == Access::Kind::kPull,
               "a table's request for a tensor");
  if (access.kind == Access::Kind::kList) return;
  expect_sound(!access.at_step || has_lanes(spec_), "a step for a tensor that has no lanes");
  expect_sound(slice.tables.size() == (spec_.dense ? 0 : 1), "a request of the wrong shape");
  if (access.kind == Access::Kind::kPull) {
    expect_sound(spec_.dense || slice.tables[0].ids.size() <= kMostFloats / spec_.width, "too many ids");
    return;
  }
  expect_sound(!is_push || !has_lanes(spec_) || (access.at_step && access.lane < spec_.lanes),
               "a push for no lane");
  if (is_push && access.rate != spec_.rate) check_spec(at_rate(spec_, access.rate));
  expect_sound(has_shape(slice, held_ranges_, 1, table_widths(state_->shard()->setup().layout)),
               "a gradient of the wrong size");
  for (const TableRows& rows : slice.tables) {
    expect_sound(held_.all() || std::ranges::all_of(
                                    rows.ids, [&](std::uint64_t id) { return held_[tables::slot_of(id)]; }),
                 "an id that another server holds");
  }
}

std::uint64_t TensorServer::needs_of(const Access& access) const {
  if (!has_lanes(spec_)) return 0;
  // So a client that has pushed a step's last lane sees that step.
  if (!access.at_step || access.kind == Access::Kind::kMeasure) return gathered_;
  const std::uint64_t ahead = spec_.staleness + (access.kind == Access::Kind::kPush ? kStepsOfSlack : 0);
  return access.step - std::min(access.step, ahead);
}

void TensorServer::access(PeerId client, Access access) {
  const Caller caller{client, access.request};
  const std::uint64_t needs = needs_of(access);
  Request request{caller, std::move(access), needs};
  try {
    check(request.access);
    if (request.needs > step_ && waiting_.size() >= kMostWaiting) throw failure("too many calls wait for it");
  } catch (...) {
    return respond(context_.network, caller, {.status = current_status()});
  }
  if (request.needs > step_) return waiting_.push_back(std::move(request));
  carry_out(std::move(request));
}

void TensorServer::carry_out(Request request) {
  if (request.access.kind == Access::Kind::kMeasure) return measure(request.caller);
  if (request.access.kind == Access::Kind::kList) return list(request.caller);
  if (request.access.kind == Access::Kind::kAssign) return assign(request);
  if (request.access.kind == Access::Kind::kPull) return pull(request);
  if (has_lanes(spec_)) return push_lane(std::move(request));
  push_now(std::move(request));
}

void TensorServer::pull(const Request& request) {
  const std::uint64_t age = request.access.at_step ? step_ - request.needs : 0;
  if (age > spec_.staleness) {
    const std::string text =
        fmt::format("{}: step {} is over, and the next is {}", title_of(spec_), request.access.step, step_);
    return respond(context_.network, request.caller, {.status = {Status::Code::kBadInput, text}});
  }
  if (spec_.dense) {
    return work(request.caller, is_brief(request.access.slice),
                [age, ranges = owned_ranges_](Shard& shard, Response& response) {
                  std::vector<DensePiece>& pieces = response.values.dense;
                  pieces.reserve(ranges.size());
                  for (const tables::DenseRange range : ranges)
                    pieces.push_back({range.first, shard.dense_weights(range, age)});
                });
  }
  work(request.caller, is_brief(request.access.slice),
       [age, ids = request.access.slice.tables[0].ids](Shard& shard, Response& response) {
         response.values.tables.push_back({{}, age == 0 ? shard.rows(0, ids) : old_rows(shard, ids, age)});
       });
}

void TensorServer::push_now(Request request) {
  const tables::SlotSet unseen = held_ & state_->record_push(request.access.client, request.access.number);
  if (unseen.none()) return respond(context_.network, request.caller);
  ParameterSlice& gradient = request.access.slice;
  if (unseen != held_) {
    gradient.dense = dense_in(gradient.dense, tables::dense_ranges(unseen, dense_size_of(spec_)));
    for (TableRows& rows : gradient.tables) rows = rows_in(*context_.engine.kernels(), rows, unseen);
  }
  apply(request.caller, std::move(gradient), request.access.rate);
}

void TensorServer::push_lane(Request request) {
  if (request.access.lane == 0 && request.access.step >= step_)
    rates_.try_emplace(request.access.step, request.access.rate);
  request.access.slice.dense = dense_in(request.access.slice.dense, strips_);
  message::Push push{.step = request.access.step,
                     .first_lane = request.access.lane,
                     .lane_count = 1,
                     .gradient = std::move(request.access.slice),
                     .last = true};
  reducer_->on(Reducer::Piece{std::move(push), true});
  respond(context_.network, request.caller, {.step = step_});
}

void TensorServer::measure(Caller caller) {
  work(caller, true, [owned = owned_, dense = spec_.dense](Shard& shard, Response& response) {
    for (std::size_t slot = 0; slot < tables::kSlots && !dense; ++slot)
      response.rows += owned[slot] ? shard.table(0).index().size_of(slot) : 0;
  });
}

void TensorServer::list(Caller caller) {
  work(caller, false, [owned = owned_](Shard& shard, Response& response) {
    response.values.tables.push_back({Array<std::uint64_t>::copy_of(shard.ids_in(0, owned))});
  });
}

void TensorServer::assign(const Request& request) {
  work(request.caller, false, [rows = request.access.slice.tables[0]](Shard& shard, Response& /*response*/) {
    start_afresh(shard, rows);
  });
}

void TensorServer::apply(Caller caller, ParameterSlice gradient, double rate) {
  const bool brief = is_brief(gradient) && spec_.expire_after == 0;
  work(caller, brief,
       [gradient = std::move(gradient), rate, step = step_++](Shard& shard, Response& /*response*/) {
         shard.apply({&gradient, 1}, {.step = step, .update = step, .rate = rate});
       });
}

bool TensorServer::is_brief(const ParameterSlice& slice) const {
  return (spec_.dense ? spec_.width : slice.tables[0].ids.size() * std::max<std::size_t>(spec_.width, 16)) <=
         kBriefFloats;
}

void TensorServer::work(Caller caller, bool brief, std::function<void(Shard&, Response&)> task) {
  auto run = [caller, step = step_, shard = state_->shard(), task = std::move(task)] {
    Done done{caller, {.step = step}};
    try {
      task(*shard, done.response);
    } catch (...) {
      if (caller.peer == 0) throw;  // A step that was committed cannot be refused.
      return Done{caller, {.status = current_status()}};
    }
    return done;
  };
  if (queued_++ > 0 || !brief) return offload(context_.engine.owning(), std::move(run));
  this_thread_.run([&] { on(run()); });
}

void TensorServer::on(Done done) {
  --queued_;
  if (done.caller.peer != 0) respond(context_.network, done.caller, std::move(done.response));
}

void TensorServer::withdraw(Caller caller) {
  std::erase_if(waiting_, [&](const Request& request) { return caller.covers(request.caller); });
}

std::string TensorServer::what_is_lacking() const {
  if (gathered_ > step_) return fmt::format("step {} has not reached every server", step_);
  const message::Wait wait = reducer_->wait(0);
  if (wait.first == wait.last) return fmt::format("step {} lacks lane {}", wait.step, wait.first);
  return fmt::format("step {} lacks lanes {} and {}{}", wait.step, wait.first, wait.last,
                     wait.last > wait.first + 1 ? ", and maybe some between" : "");
}

void TensorServer::tick() {
  state_->forget_clients_silent_for(2 * kLongestRetry);
  if (waiting_.empty()) return;
  const std::string cause = what_is_lacking();
  for (const Request& request : waiting_)
    context_.network.send(request.caller.peer, StillWaiting{request.caller.request, cause});
}

}  // namespace lockstep::servers
