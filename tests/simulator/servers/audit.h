#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>

#include "tests/simulator/nemesis.h"
#include "tests/simulator/servers/scenario.h"
#include "tests/simulator/verdict.h"
#include "worker/shard_server/requests.h"

namespace lockstep::sim::servers {

using lockstep::servers::Status;
using lockstep::servers::View;

// A hash of what each lane read of each tensor in each step.
using Reads = std::map<std::tuple<std::string, std::uint64_t, std::uint32_t>, std::uint64_t>;

// Holds a simulated cluster to the promises of docs/guides/parameter-server.md.
class Audit : public Findings {
 public:
  // With a `reference`, every read must repeat it.
  Audit(World& world, const Reads* reference);

  // What happens to the cluster.
  void witness(Fault fault, const std::string& victim);
  void meet_server(const Process& process) { servers_[process.name()] = {&process}; }
  void see_view(const View& view);
  void see_log(const std::string& line);
  void see_error_exit(const Process& process, const Error& error);

  // What clients see of a tensor with lanes.
  void check_read(const TensorSpec& spec, std::uint64_t step, std::uint32_t lane,
                  std::span<const float> values);
  // What they see of a counter, or how many steps a tensor has had. `floor` is from when the call began.
  void check_counter(const std::string& counter, std::uint64_t floor, std::span<const float> pairs);
  void check_step(const TensorSpec& spec, std::uint64_t floor, std::uint64_t step);
  void check_error(const std::string& call, const Status& status);

  // Returns the number of the counter's next push.
  std::uint64_t begin_push(const std::string& counter) { return ++pushes_begun_[counter]; }
  // The counter has had at least so many pushes, or the tensor so many steps.
  void raise_floor(const std::string& name, std::uint64_t count);
  std::uint64_t floor_of(const std::string& name) { return floors_[name]; }

  void begin_save() { floors_being_saved_ = floors_; }
  void end_save();
  // The operator has loaded the last save or, with none, made every tensor anew.
  void see_restore();

  // A loss that outlasts this moment is not for a passing fault.
  Moment calm_at() const;
  // Whether a promise is broken. Standing still for too long is one.
  bool has_failed();
  const Reads& reads() const { return reads_; }

 private:
  struct ServerRecord {
    const Process* process = nullptr;
    bool struck = false;  // By a fault that can cost it its place.
    bool struck_since_view = false;
  };

  void put_at_risk(ServerRecord& server);
  // Those whose faults may be to blame for a loss.
  std::vector<const Process*> suspects() const;
  // Why no row may be out of reach; null if some may.
  const char* bar_to_loss(bool lasting) const;

  World& world_;
  const Reads* reference_;
  Reads reads_;
  std::map<std::string, std::uint64_t> pushes_begun_;
  std::map<std::string, std::uint64_t> floors_;
  std::map<std::string, std::uint64_t> floors_being_saved_;
  std::map<std::string, std::uint64_t> saved_floors_;

  std::map<std::string, ServerRecord> servers_;
  View served_;  // The last view that had servers.
  bool rows_are_lost_ = false;
  bool rows_were_lost_ = false;
  bool harmed_ = false;
  bool partitioned_ = false;
  bool disk_was_full_ = false;
  Moment struck_at_;
  Moment stirred_at_;
};

}  // namespace lockstep::sim::servers
