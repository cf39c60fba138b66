#pragma once

// A parameter server for your own model: tables and dense tensors that live on servers, with their
// optimizers. This header is installed as <lockstep/kv.h>; link with -llockstep. Its manual is
// docs/guides/parameter-server.md.
//
// Every class here is a handle that is cheap to copy, and any thread may use it. A mistake throws
// std::invalid_argument before anything is changed. No call waits for longer than its client's timeout.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace lockstep {
inline namespace v1 {
namespace kv {

// The message says what the call was waiting for. The client can still be used.
struct Timeout : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A server has died with the only copy of some rows, or the tensor was dropped or loaded meanwhile.
struct Lost : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// As a job's [optimizer] has them, with the same kinds. kDefaultDecay, and an epsilon of 0, stand for the
// kind's own default: see docs/reference/job-file.md.
struct Optimizer {
  static constexpr double kDefaultDecay = std::numeric_limits<double>::lowest();

  std::string kind = "sgd";
  double rate = 0.01;
  double momentum = 0;
  double beta1 = kDefaultDecay;
  double beta2 = kDefaultDecay;
  double epsilon = 0;
  double weight_decay = kDefaultDecay;
  double l1 = 0;
  double l2 = 0;
};

struct Options {
  Optimizer optimizer = {};
  // With 0, each push is applied as it arrives. With a power of two, a step is applied once it has a push for
  // each of so many lanes.
  std::uint32_t lanes = 0;
  // With lanes: a pull for step s reads the values of step s - staleness.
  std::uint32_t staleness = 0;
  // Values start uniform within this of zero, as a function of the seed, the name and the id.
  float init_scale = 0;
  std::uint64_t seed = 0;
  // For tables, as a job's [tables] has them; 0 for no bound.
  std::uint64_t min_count = 0;
  std::uint64_t expire_after = 0;
  std::uint64_t max_rows = 0;
};

// Which gradient a push is. Steps count from 0.
struct Turn {
  std::uint64_t step = 0;
  std::uint32_t lane = 0;
};

// A pull or a push that is on its way. Dropping it cancels a pull; a push goes on.
class Ticket {
 public:
  // Whether wait() would return or throw at once.
  bool ready() const;
  // A pull's values are written here, and only here. After a Timeout it may be called again.
  void wait() const;

  struct State;
  explicit Ticket(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

// What tables and dense tensors have in common.
class Stored {
 public:
  const std::string& name() const;
  const Options& options() const;
  // With lanes: how many steps have been applied, and so the number of the next.
  std::uint64_t step() const;

  struct State;
  explicit Stored(std::shared_ptr<const State> state) : state_(std::move(state)) {}

 protected:
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

// A row of floats for every 64-bit id. Ids may come in any order, and repeat. `rows` and `gradients` have a
// row for each, end to end. Ids and gradients are copied before a call returns.
class Table : public Stored {
 public:
  using Stored::Stored;
  using Ids = std::span<const std::uint64_t>;

  std::size_t width() const;
  // How many rows are stored, and their ids in ascending order. A pull adds none.
  std::uint64_t size() const;
  std::vector<std::uint64_t> ids() const;

  // A handle whose pushes have this learning rate. A step has the rate of its first lane's push.
  Table at_rate(double rate) const;
  // Replaces all rows by these, whose ids are distinct. Their optimizer's state starts afresh.
  void assign(Ids ids, std::span<const float> rows) const;
  // A new table with the same options, the same rows and the same initial values, but no optimizer's state.
  Table copy(const std::string& name) const;

  // With a step it waits for the values that that step reads; without, it reads the latest.
  void pull(Ids ids, std::span<float> rows, std::optional<std::uint64_t> step = {}) const;
  // It takes a turn if the table has lanes, and returns once the servers have the gradient.
  void push(Ids ids, std::span<const float> gradients, std::optional<Turn> turn = {}) const;

  [[nodiscard]] Ticket start_pull(Ids ids, std::span<float> rows,
                                  std::optional<std::uint64_t> step = {}) const;
  Ticket start_push(Ids ids, std::span<const float> gradients, std::optional<Turn> turn = {}) const;
};

// A vector of floats that is pulled and pushed whole, and otherwise as a Table is.
class Tensor : public Stored {
 public:
  using Stored::Stored;

  std::size_t size() const;
  Tensor at_rate(double rate) const;

  void pull(std::span<float> values, std::optional<std::uint64_t> step = {}) const;
  void push(std::span<const float> gradient, std::optional<Turn> turn = {}) const;

  [[nodiscard]] Ticket start_pull(std::span<float> values, std::optional<std::uint64_t> step = {}) const;
  Ticket start_push(std::span<const float> gradient, std::optional<Turn> turn = {}) const;
};

struct Connection {
  std::string coordinator = {};  // HOST:PORT; by default, $LOCKSTEP_COORDINATOR.
  std::string token = {};        // The secret itself, or else it is read from
  std::string token_file = {};   // this; by default, $LOCKSTEP_TOKEN_FILE.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
  // A call that waits runs this about ten times a second. What it throws ends the wait, as a Timeout does.
  std::function<void()> while_waiting = {};
};

// A coordinator on a thread of this process, and servers as its children, on loopback. It replaces a server
// that is killed. It ends with its last copy and the last Client made from it, or with the process.
class LocalCluster {
 public:
  explicit LocalCluster(std::size_t servers = 1, std::size_t replicas = 1);

  // For clients in any process on this machine.
  Connection connection() const;
  std::vector<int> server_pids() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// It ends as close() does, once it and all that came from it are gone.
class Client {
 public:
  explicit Client(const Connection& connection = {});
  explicit Client(const LocalCluster& cluster);

  // These two create it, or open it if it exists with just these options. Only a new one takes the first
  // values.
  Table table(const std::string& name, std::size_t width, const Options& options = {},
              Table::Ids first_ids = {}, std::span<const float> first_rows = {}) const;
  Tensor tensor(const std::string& name, std::size_t size, const Options& options = {},
                std::span<const float> first_values = {}) const;
  Table open_table(const std::string& name) const;
  Tensor open_tensor(const std::string& name) const;
  // Of the cluster's tables and tensors, and of the servers that hold them.
  std::vector<std::string> names() const;
  std::vector<std::string> servers() const;

  // Creates or replaces what a save holds, on any number of servers.
  void load(const std::string& folder) const;
  // It need not exist.
  void drop(const std::string& name) const;

  // Waits for this client's pushes, and throws if one has failed unnoticed. All that follow do that first.
  void flush() const;
  // Returns once so many clients wait at a barrier of this name.
  void barrier(std::size_t clients, const std::string& name = {}) const;
  // Every table and tensor, with its optimizer's state and its step. It replaces an earlier save whole, or
  // not at all, and leaves the folder's other files alone. An empty cluster replaces none.
  void save(const std::string& folder) const;
  void close() const;

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace kv
}  // namespace v1
}  // namespace lockstep
