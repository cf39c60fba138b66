#pragma once

#include <deque>

#include "worker/shard_server/tensor_server.h"

namespace lockstep::servers {

using Keepers = std::map<TensorId, std::shared_ptr<TensorServer>>;

// The actor that gives a server the slots of a new generation: it reads the tensors that are loaded, and
// fetches what it lacks of the others.
class Filler : public Actor<Filler> {
 public:
  struct Begin {};
  struct Made {
    std::map<TensorId, std::shared_ptr<Shard>> shards;
    std::map<TensorId, SlotSet> lacking;
  };
  struct Unpacked {
    PeerId source = 0;
    SlotSet slots;
  };

  // `steps` is what the Settle said. `finished` is called once, unless this is destroyed first.
  Filler(const Premises& premises, Keepers& keepers, Fill fill, std::map<TensorId, std::uint64_t> steps,
         SlotSet slots, Address<Status> finished);
  ~Filler();

  void on(Begin begin);
  void on(const Made& made);
  void on(NetworkEvent event);
  void on(const Unpacked& unpacked);

 private:
  struct Errand {
    TensorId tensor = 0;
    SlotSet slots;
  };

  void fetch_from(PeerId source);

  Premises premises_;
  Keepers& keepers_;
  Fill fill_;
  std::map<TensorId, std::uint64_t> steps_;
  SlotSet slots_;
  Address<Status> finished_;
  std::map<PeerId, std::deque<Errand>> errands_;
};

// The answer to a Fetch: the first few of the slots, which bounds the memory that a move takes.
struct Packed {
  SlotSet slots;
  std::vector<ParameterSlice> portions;
};
Packed pack_some(const Shard& shard, const Slots& wanted);

}  // namespace lockstep::servers
