#pragma once

#include <functional>
#include <map>

#include "replication/replicated_shard.h"
#include "transport/messages/network.h"

namespace lockstep::replication {

// The actor that moves slots as a generation starts. It fetches those that this member lacks, one parcel at a
// time from each source, and hands over those that others ask for.
class Mover : public Actor<Mover> {
 public:
  struct Handlers {
    std::function<void(std::uint32_t source, message::Fetch)> ask;
    std::function<void(PeerId asker, message::Parcel)> answer;
    Task finished;  // This member has all its slots.
  };

  // It comes first. `prepare` runs on the queue before any shard is touched.
  struct Begin {
    Task prepare;
  };
  struct Asked {
    PeerId asker = 0;
    message::Fetch fetch;
  };

  // From its own offloaded work.
  struct Lacking {
    std::map<std::uint32_t, std::map<std::uint64_t, tables::SlotSet>> slots;  // By source and shard.
  };
  struct Packed {
    PeerId asker = 0;
    message::Parcel parcel;
  };
  struct Unpacked {
    std::uint32_t source = 0;
    std::uint64_t shard = 0;
    tables::SlotSet slots;
  };

  // `queue` is the one that owns the shards.
  Mover(Runtime& runtime, Address<Crashed> supervisor, WorkQueue& queue, message::Start start, Shards shards,
        Handlers handlers);

  void on(Begin begin);
  void on(Lacking lacking);
  void on(Asked asked);
  void on(Packed packed) const;
  void on(message::Parcel parcel);
  void on(const Unpacked& unpacked);

  // The first and the last source that it waits for, if there is any.
  message::Wait wait() const;

 private:
  void fetch_from(std::uint32_t source) const;

  WorkQueue& queue_;
  message::Start start_;
  Shards shards_;
  Handlers handlers_;
  Lacking lacking_;
};

}  // namespace lockstep::replication
