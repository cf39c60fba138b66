#pragma once

#include <deque>
#include <optional>
#include <set>

#include "coordinator/directory/barriers.h"
#include "coordinator/directory/settling.h"

namespace lockstep::servers {

// The actor that knows a cluster's servers, clients and tensors. It commits steps, and answers a fault, a
// change of servers, a save or a load with a new generation. No gradient passes through it.
class Directory : public Actor<Directory> {
 public:
  struct Settings {
    std::string roster_path;  // Empty if nothing is to outlast the process.
    // Throws unless clients may save and load there. It may block.
    std::function<void(const std::string&)> check_folder;
    std::function<void(const std::string&)> log;
  };

  struct Tick {};
  struct DiskDone {
    Status trouble;
    std::function<void(const Status&)> then;
  };

  // It reads its roster, and starts with the first Tick. Others may use the network too.
  Directory(Runtime& runtime, Address<Crashed> supervisor, Network& network, Settings settings);

  // The last that clients were told.
  const View& view() const { return view_; }

  void on(Tick tick);
  void on(NetworkEvent event);
  void on(const DiskDone& done);

 private:
  enum class Phase : std::uint8_t { kAtRest, kAdding, kFencing, kSettling, kFilling, kStarting, kSaving };

  struct Member {
    Enrol enrol;
    unsigned silence = 0;
    bool leaving = false;
  };

  struct Client {
    std::uint64_t id = 0;
    unsigned silence = 0;
  };

  struct PendingChange {
    Asker asker;
    std::string key;  // The same if the client asks again.
    Change change;
    std::vector<ParameterSlice> portions;
    Catalogue catalogue;  // What is loaded, or is being saved.
  };

  // directory.cc: who is there, and what they ask.
  void hear(Asker asker, message::Request& request);
  void hear(Asker asker, const Enrol& enrol);
  void hear(Asker asker, const Greet& greet);
  void hear(Asker asker, const Pulse& pulse);
  void hear(Asker asker, const Leave& leave);
  void hear(Asker asker, const Reach& reach);
  void hear(Asker asker, const Farewell& farewell);
  void hear(Asker asker, const Withdraw& withdraw);
  void hear(Asker asker, const Barrier& barrier) { barriers_.arrive(asker, barrier); }
  void hear(Asker asker, Change change, std::vector<ParameterSlice> portions);
  void part_with(PeerId peer, const std::string& cause);
  void dismiss(PeerId peer, const std::string& cause);
  std::string holdup() const;

  // wishes.cc: what clients ask to be changed.
  // The answer, if it takes no new generation.
  std::optional<Status> ready_answer(const PendingChange& wish) const;
  void answer_what_is_ready();
  void take_wish();
  // The wish in hand, if there is one, is the next to be taken again.
  void defer_wish();
  void grant(const Status& trouble = {});
  void add(const Spec& spec, const std::vector<ParameterSlice>& start);
  void record_added();
  void drop(const std::string& name);
  // What the cluster will hold in the next generation, and which of that is loaded.
  void plan_tensors(bool whole);
  void hear(Asker asker, const Saved& saved);
  void end_save();

  // generations.cc
  void advance();
  void begin_phase(Phase phase);
  void fence();
  void hear_answer(Asker asker, const Answer& said);
  void settle();
  void strand();
  void fill();
  void start();
  void finish();
  void publish(View view);
  void set_back(PeerId peer, const Status& trouble);
  void record(Roster roster, Task then);
  void on_disk(Task work, std::function<void(const Status&)> then);

  Network& network_;
  Settings settings_;
  std::unique_ptr<WorkQueue> disk_;
  bool disk_busy_ = false;  // Nothing else begins meanwhile.
  std::uint64_t ticks_ = 0;

  std::map<PeerId, Member> members_;
  std::map<PeerId, Client> clients_;
  Barriers barriers_;
  std::deque<PendingChange> wishes_;
  std::optional<PendingChange> wish_;
  Listed adding_;

  Roster roster_;
  View view_;
  std::map<TensorId, std::map<PeerId, std::uint64_t>> reaches_;
  std::string last_loss_;
  std::uint64_t lost_at_ = 0;
  bool restarted_ = false;  // And it still waits for the roster's servers.
  bool faulted_ = true;     // A new generation is due at once,
  bool resized_ = false;    // or once the one that is being made is there.
  std::uint64_t not_before_ = 0;
  unsigned setbacks_ = 0;
  std::string last_setback_;
  Pulse progress_;

  // Of the generation that is being made.
  Phase phase_ = Phase::kAtRest;
  std::uint64_t phase_began_ = 0;
  std::uint64_t generation_ = 0;
  std::uint64_t order_ = 0;
  std::vector<PeerId> ranks_;  // Those who leave come last.
  std::size_t staying_ = 0;
  std::map<PeerId, Holdings> reports_;
  std::set<PeerId> awaited_;
  Settlement settlement_;
  Fill fill_;
  std::set<PeerId> writing_;
  Status save_trouble_;
};

}  // namespace lockstep::servers
