#pragma once

#include <map>
#include <memory>

#include "actors/actor.h"
#include "worker/engine.h"
#include "worker/trainer/post.h"
#include "worker/trainer/shard_state.h"
#include "worker/trainer/workload.h"

namespace lockstep {

// The actor that opens a generation: it fetches the slots that this worker lacks, a parcel at a time from
// each source, reports Ready, and hands over what others ask for.
class Mover : public Actor<Mover> {
 public:
  struct Lacking {
    std::map<std::uint32_t, SlotSet> by_source;
  };
  struct Packed {
    std::uint32_t asker = 0;
    message::Parcel parcel;
  };
  struct Unpacked {
    std::uint32_t source = 0;
    SlotSet slots;
  };

  Mover(Runtime& runtime, Address<Crashed> supervisor, Engine& engine,
        std::shared_ptr<const Workload> workload, std::shared_ptr<ShardState> holding, Post post,
        message::Ready ready);

  // It comes first.
  void on(message::Start start);
  void on(Lacking lacking);
  void on(const message::Fetch& fetch);
  void on(Packed packed) const { post_.to_member(packed.asker, std::move(packed.parcel)); }
  void on(message::Parcel parcel);
  void on(const Unpacked& unpacked);

  message::Wait wait() const;

 private:
  void fetch_from(std::uint32_t source) const;

  Engine& engine_;
  std::shared_ptr<const Workload> workload_;
  std::shared_ptr<ShardState> holding_;
  Post post_;
  message::Ready ready_;
  std::uint64_t step_ = 0;
  std::map<std::uint32_t, SlotSet> lacking_;  // By source.
};

// The first few of the wanted slots: as many as one parcel should carry.
SlotSet first_parcel(const Shard& shard, const Array<std::uint16_t>& wanted);

}  // namespace lockstep
