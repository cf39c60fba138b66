#include <lockstep/kv.h>

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "api/kv/local_servers.h"
#include "api/kv/session.h"
#include "base/arithmetic.h"
#include "base/text.h"
#include "worker/shard_server/stored_files.h"

namespace lockstep {
inline namespace v1 {
namespace kv {

using servers::Access;
using servers::Call;
using servers::Change;
using servers::Status;
using servers::TensorSpec;

struct LocalCluster::State : LocalServers {
  using LocalServers::LocalServers;
};

struct Client::State {
  std::optional<LocalCluster> cluster;  // First, so that it ends last.
  std::shared_ptr<servers::Session> session;
};

struct Stored::State {
  std::shared_ptr<const Client::State> client;
  TensorSpec spec;
  Options options;  // Its rate is that of this handle's pushes.
};

struct Ticket::State {
  struct Piece {
    std::shared_ptr<Call> call;
    std::span<float> values;  // Until they are written.
  };

  explicit State(std::shared_ptr<const Client::State> its_client) : client(std::move(its_client)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    for (const Piece& piece : pieces) client->session->cancel(piece.call);
  }

  std::shared_ptr<const Client::State> client;
  std::vector<Piece> pieces;
  std::mutex writing;
};

namespace {

[[noreturn]] void throw_publicly(const servers::Status& status) {
  if (status.code == Status::Code::kBadInput) throw std::invalid_argument(status.text);
  if (status.code == Status::Code::kLost) throw Lost(status.text);
  if (status.code == Status::Code::kTimeout) throw Timeout(status.text);
  throw std::runtime_error(status.text);
}

// Turns Lockstep's own exceptions into those that the header names.
template <class Work>
auto publicly(const Work& work) {
  try {
    return work();
  } catch (const servers::StatusError& error) {
    throw_publicly({error.code, error.what()});
  } catch (const Error& error) {
    throw_publicly(servers::status_of(error));
  }
}

void refuse_unless(bool holds, const TensorSpec& spec, const char* otherwise) {
  if (!holds) throw std::invalid_argument(fmt::format("{}: {}", title_of(spec), otherwise));
}

void check_floats(const TensorSpec& spec, std::size_t ids, std::size_t floats) {
  const std::size_t rows = spec.dense ? 1 : ids;
  refuse_unless(rows <= servers::kMostFloats / spec.width, spec, "one call may have at most 2^30 floats");
  if (floats == rows * spec.width) return;
  throw std::invalid_argument(fmt::format("{}: {} {}, not {}", title_of(spec),
                                          spec.dense ? "it has" : "a row for each id makes",
                                          counted(rows * spec.width, "float"), with_commas(floats)));
}

TensorSpec spec_of(const std::string& name, bool dense, std::size_t width, const Options& options) {
  const Optimizer& rule = options.optimizer;
  const optimizers::OptimizerKind& kind =
      *publicly([&] { return &optimizers::optimizer_kind(rule.kind, {servers::title_of({name, dense})}); });
  const auto [beta1, beta2] = kind.betas.value_or(optimizers::OptimizerSettings().betas);
  const auto given_or = [](double given, double usual) {
    return given == Optimizer::kDefaultDecay ? usual : given;
  };
  return {name,
          dense,
          width,
          rule.kind,
          rule.rate,
          rule.momentum,
          given_or(rule.beta1, beta1),
          given_or(rule.beta2, beta2),
          rule.epsilon,
          given_or(rule.weight_decay, kind.weight_decay),
          rule.l1,
          rule.l2,
          options.lanes,
          options.staleness,
          options.init_scale,
          options.seed,
          options.min_count,
          options.expire_after,
          options.max_rows};
}

Options options_of(const TensorSpec& spec) {
  return {{spec.optimizer, spec.rate, spec.momentum, spec.beta1, spec.beta2, spec.epsilon, spec.weight_decay,
           spec.l1, spec.l2},
          spec.lanes,
          spec.staleness,
          spec.init_scale,
          spec.seed,
          spec.min_count,
          spec.expire_after,
          spec.max_rows};
}

std::shared_ptr<Call> call_on(const Stored::State& stored, const Access& access, Table::Ids ids = {},
                              std::span<const float> gradient = {}) {
  const TensorSpec& spec = stored.spec;
  const std::shared_ptr<const servers::Routing> routing = stored.client->session->routing();
  const servers::TensorEntry* entry = routing->find(spec.name);
  if (entry == nullptr) throw Lost(title_of(spec) + " was dropped");
  if (entry->spec != spec)
    throw Lost(fmt::format("{} was replaced by one with {}", title_of(spec),
                           servers::difference(entry->spec, spec)));
  if (!routing->view.loss.empty()) throw Lost(routing->view.loss);
  return servers::make_call(routing, *entry, access, ids, gradient);
}

void start_piece(Ticket::State& ticket, const Stored::State& stored, const Access& access, Table::Ids ids,
                 std::span<const float> gradient, std::span<float> values) {
  publicly([&] {
    const std::shared_ptr<Call> call = call_on(stored, access, ids, gradient);
    stored.client->session->start(call);
    ticket.pieces.push_back({call, values});
  });
}

Ticket started_pull(const Stored::State& stored, Table::Ids ids, std::span<float> values,
                    std::optional<std::uint64_t> step) {
  check_floats(stored.spec, ids.size(), values.size());
  refuse_unless(!step || has_lanes(stored.spec), stored.spec, "it has no lanes, and so no steps");
  const Access access{.kind = Access::Kind::kPull, .at_step = step.has_value(), .step = step.value_or(0)};
  // A long pull goes in pieces, so that one travels while the next is read.
  constexpr std::size_t kFewestFloats = std::size_t{1} << 17;
  constexpr std::size_t kMostPieces = 64;
  const std::size_t width = stored.spec.width;
  const std::size_t rows = std::max(ceil_div(kFewestFloats, width), ceil_div(ids.size(), kMostPieces));
  const auto ticket = std::make_shared<Ticket::State>(stored.client);
  for (; ids.size() > rows; ids = ids.subspan(rows), values = values.subspan(rows * width))
    start_piece(*ticket, stored, access, ids.first(rows), {}, values.first(rows * width));
  start_piece(*ticket, stored, access, ids, {}, values);
  return Ticket(ticket);
}

Ticket started_push(const Stored::State& stored, Table::Ids ids, std::span<const float> gradient,
                    std::optional<Turn> turn) {
  const TensorSpec& spec = stored.spec;
  check_floats(spec, ids.size(), gradient.size());
  refuse_unless(!turn || has_lanes(spec), spec, "it has no lanes, and so no steps");
  refuse_unless(turn || !has_lanes(spec), spec, "it has lanes, so a push names its step and its lane");
  const auto [step, lane] = turn.value_or(Turn{});
  if (turn && lane >= spec.lanes)
    throw std::invalid_argument(
        fmt::format("{}: it has {}, and so no lane {}", title_of(spec), counted(spec.lanes, "lane"), lane));
  const Access access{.kind = Access::Kind::kPush,
                      .at_step = turn.has_value(),
                      .step = step,
                      .lane = lane,
                      .rate = stored.options.optimizer.rate};
  const auto ticket = std::make_shared<Ticket::State>(stored.client);
  start_piece(*ticket, stored, access, ids, gradient, {});
  return Ticket(ticket);
}

std::shared_ptr<Call> performed(const Stored::State& stored, Access::Kind kind, Table::Ids ids = {},
                                std::span<const float> rows = {}) {
  return publicly([&] {
    std::shared_ptr<Call> call = call_on(stored, {.kind = kind}, ids, rows);
    stored.client->session->perform(call);
    return call;
  });
}

std::shared_ptr<const Stored::State> with_rate(Stored::State stored, double rate) {
  publicly([&] { servers::check_new_spec(servers::at_rate(stored.spec, rate)); });
  stored.options.optimizer.rate = rate;
  return std::make_shared<Stored::State>(std::move(stored));
}

// Returns the view that follows from it.
std::shared_ptr<const servers::Routing> ask(const Client::State& client, Change change) {
  return publicly([&] {
    client.session->perform(std::make_shared<Call>(Call{std::move(change)}));
    return client.session->routing();
  });
}

std::shared_ptr<const Stored::State> created(const std::shared_ptr<const Client::State>& client,
                                             const TensorSpec& spec, Table::Ids ids,
                                             std::span<const float> values) {
  ParameterSlice start = publicly([&] {
    servers::check_new_spec(spec);
    if (!ids.empty() || !values.empty()) check_floats(spec, ids.size(), values.size());
    return servers::first_values(spec, ids, values);
  });
  ask(*client, {.kind = Change::Kind::kCreate, .spec = spec, .first_values = std::move(start)});
  return std::make_shared<Stored::State>(Stored::State{client, spec, options_of(spec)});
}

std::vector<std::string> names_in(const servers::Routing& routing) {
  std::vector<std::string> names;
  names.reserve(routing.by_name.size());
  for (const auto& [name, place] : routing.by_name) names.push_back(name);
  return names;
}

std::shared_ptr<const Stored::State> opened(const std::shared_ptr<const Client::State>& client,
                                            const std::string& name, bool dense) {
  const std::shared_ptr<const servers::Routing> routing = ask(*client, {});
  const servers::TensorEntry* entry = routing->find(name);
  if (entry == nullptr) {
    const std::vector<std::string> names = names_in(*routing);
    throw std::invalid_argument(fmt::format("there is no {}; {}", servers::title_of({name, dense}),
                                            names.empty() ? "the cluster has none" : suggest(name, names)));
  }
  refuse_unless(entry->spec.dense == dense, entry->spec,
                dense ? "it is not a dense tensor" : "it is not a table");
  return std::make_shared<Stored::State>(Stored::State{client, entry->spec, options_of(entry->spec)});
}

std::string absolute_folder(const std::string& folder) {
  std::string path = folder.empty() ? folder : std::filesystem::absolute(folder).string();
  if (path.empty() || path.find('\0') != std::string::npos)
    throw std::invalid_argument("a folder's path is not empty, and has no zero byte: " + quoted_text(folder));
  return path;
}

std::string setting(const std::string& given, const char* variable, const char* what) {
  if (!given.empty()) return given;
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0')
    throw std::invalid_argument(fmt::format("give {}, or set {}", what, variable));
  return value;
}

std::shared_ptr<servers::Session> session_for(const Connection& connection) {
  constexpr std::chrono::hours kLongestTimeout{24 * 365};
  if (connection.timeout.count() <= 0 || connection.timeout > kLongestTimeout)
    throw std::invalid_argument("a timeout is from a millisecond to a year");
  return publicly([&] {
    const std::string address =
        setting(connection.coordinator, "LOCKSTEP_COORDINATOR", "the coordinator's address");
    const tls::Token token = connection.token.empty()
                                 ? tls::Token::from_file(setting(connection.token_file, "LOCKSTEP_TOKEN_FILE",
                                                                 "a token or its file"))
                                 : tls::Token::from_text(connection.token, "the token");
    return servers::Session::open({address, connection.timeout, connection.while_waiting}, token);
  });
}

}  // namespace

bool Ticket::ready() const {
  return publicly([&] {
    return std::ranges::all_of(state_->pieces, [&](const State::Piece& piece) {
      return state_->client->session->is_done(*piece.call);
    });
  });
}

void Ticket::wait() const {
  publicly([&] {
    for (auto& [call, values] : state_->pieces) {
      state_->client->session->wait(*call);
      const std::scoped_lock lock(state_->writing);
      if (values.empty()) continue;
      servers::assemble(*call, values);
      values = {};
      call->results.clear();
    }
  });
}

const std::string& Stored::name() const { return state_->spec.name; }
const Options& Stored::options() const { return state_->options; }

std::uint64_t Stored::step() const {
  refuse_unless(has_lanes(state_->spec), state_->spec, "it has no lanes, and so no steps");
  return performed(*state_, Access::Kind::kMeasure)->step;
}

std::size_t Table::width() const { return state().spec.width; }
std::uint64_t Table::size() const { return performed(state(), Access::Kind::kMeasure)->rows; }
Table Table::at_rate(double rate) const { return Table(with_rate(state(), rate)); }

std::vector<std::uint64_t> Table::ids() const {
  return servers::listed_ids(*performed(state(), Access::Kind::kList));
}

void Table::assign(Ids ids, std::span<const float> rows) const {
  check_floats(state().spec, ids.size(), rows.size());
  performed(state(), Access::Kind::kAssign, ids, rows);
}

Table Table::copy(const std::string& name) const {
  TensorSpec spec = state().spec;
  if (spec.starts_as.empty()) spec.starts_as = spec.name;
  spec.name = name;
  refuse_unless(ask(*state().client, {})->find(name) == nullptr, spec, "it exists already");
  const std::vector<std::uint64_t> all = ids();
  std::vector<float> rows(all.size() * width());
  pull(all, rows);
  return Table(created(state().client, spec, all, rows)).at_rate(options().optimizer.rate);
}

void Table::pull(Ids ids, std::span<float> rows, std::optional<std::uint64_t> step) const {
  start_pull(ids, rows, step).wait();
}

void Table::push(Ids ids, std::span<const float> gradients, std::optional<Turn> turn) const {
  start_push(ids, gradients, turn).wait();
}

Ticket Table::start_pull(Ids ids, std::span<float> rows, std::optional<std::uint64_t> step) const {
  return started_pull(state(), ids, rows, step);
}

Ticket Table::start_push(Ids ids, std::span<const float> gradients, std::optional<Turn> turn) const {
  return started_push(state(), ids, gradients, turn);
}

std::size_t Tensor::size() const { return state().spec.width; }
Tensor Tensor::at_rate(double rate) const { return Tensor(with_rate(state(), rate)); }

void Tensor::pull(std::span<float> values, std::optional<std::uint64_t> step) const {
  start_pull(values, step).wait();
}

void Tensor::push(std::span<const float> gradient, std::optional<Turn> turn) const {
  start_push(gradient, turn).wait();
}

Ticket Tensor::start_pull(std::span<float> values, std::optional<std::uint64_t> step) const {
  return started_pull(state(), {}, values, step);
}

Ticket Tensor::start_push(std::span<const float> gradient, std::optional<Turn> turn) const {
  return started_push(state(), {}, gradient, turn);
}

LocalCluster::LocalCluster(std::size_t servers, std::size_t replicas)
    : state_(publicly([&] { return std::make_shared<State>(servers, replicas); })) {}

Connection LocalCluster::connection() const { return {state_->address(), state_->token()}; }
std::vector<int> LocalCluster::server_pids() const { return state_->pids(); }

Client::Client(const Connection& connection)
    : state_(std::make_shared<State>(State{{}, session_for(connection)})) {}

Client::Client(const LocalCluster& cluster)
    : state_(std::make_shared<State>(State{cluster, session_for(cluster.connection())})) {}

Table Client::table(const std::string& name, std::size_t width, const Options& options, Table::Ids first_ids,
                    std::span<const float> first_rows) const {
  return Table(created(state_, spec_of(name, false, width, options), first_ids, first_rows));
}

Tensor Client::tensor(const std::string& name, std::size_t size, const Options& options,
                      std::span<const float> first_values) const {
  return Tensor(created(state_, spec_of(name, true, size, options), {}, first_values));
}

Table Client::open_table(const std::string& name) const { return Table(opened(state_, name, false)); }
Tensor Client::open_tensor(const std::string& name) const { return Tensor(opened(state_, name, true)); }
std::vector<std::string> Client::names() const { return names_in(*ask(*state_, {})); }
std::vector<std::string> Client::servers() const { return ask(*state_, {})->view.names; }

void Client::flush() const {
  publicly([&] { state_->session->flush(); });
}

void Client::barrier(std::size_t clients, const std::string& name) const {
  flush();
  publicly([&] { state_->session->perform(std::make_shared<Call>(Call{servers::Barrier{name, clients}})); });
}

void Client::save(const std::string& folder) const {
  flush();
  ask(*state_, {.kind = Change::Kind::kSave, .folder = absolute_folder(folder)});
}

void Client::load(const std::string& folder) const {
  ask(*state_, {.kind = Change::Kind::kLoad, .folder = absolute_folder(folder)});
  state_->session->forget_lost_pushes();
}

void Client::drop(const std::string& name) const {
  ask(*state_, {.kind = Change::Kind::kDrop, .spec = {name}});
}

void Client::close() const {
  publicly([&] { state_->session->close(); });
}

}  // namespace kv
}  // namespace v1
}  // namespace lockstep
