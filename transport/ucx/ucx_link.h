#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "transport/messages/control.capnp.h"
#include "transport/ucx/ucx_worker.h"

namespace lockstep::ucx {

// An ordered stream of parts, each one block of bytes, to and from one peer.
// It has a UCX worker to itself: a peer killed while writing to a shared-memory queue blocks that queue for
// good, so no two peers may share one.
class UcxLink {
 public:
  using Key = std::array<unsigned char, 16>;

  // What the peer needs in order to send here. It must reach no one else.
  using Offer = control::Offer;

  // `on_activity` runs on the loop whenever receive() or end() may have news, and may destroy the link.
  UcxLink(EventLoop& loop, std::shared_ptr<const UcxContext> context, Duration linger, Task on_activity);
  UcxLink(const UcxLink&) = delete;
  UcxLink& operator=(const UcxLink&) = delete;
  // Drops what is in flight, without waiting for the peer.
  ~UcxLink();

  Offer offer() const;
  // Sends the peer a probe, and begins to receive. Throws if it cannot be reached.
  void connect(const Offer& peer);
  bool is_connected() const { return endpoint_ != nullptr; }
  // Whether the peer's probe has come.
  bool has_heard() const { return heard_; }
  // Call it before destroying a link whose offer a living peer may still take up.
  void keep_offer_good();

  // Its bytes must stay unchanged.
  void send(Bytes part);
  std::optional<Bytes> receive();
  // Why the link broke, once it has. Parts that came before can still be received.
  const std::optional<std::string>& end() const { return end_; }

  // For when the loop no longer runs, and for a peer's last words.
  void progress();
  // Such as "posix/memory".
  std::string transports() const;

 private:
  // Of a piece: some of a part, in one active message. Part 0 is the probe.
  struct Label {
    Key key{};
    std::uint64_t part = 0;
    std::uint64_t part_size = 0;
    std::uint64_t offset = 0;
  };

  // A piece that UCX has yet to read or write.
  struct Transfer {
    UcxLink* link = nullptr;
    Label label;
    Bytes piece;
    std::list<Transfer>::iterator place;
  };

  struct Arrival {
    Bytes part;
    std::size_t missing = 0;
  };

  bool shares_memory() const { return context_->medium() == Medium::kSharedMemory; }
  void transmit_unsent();
  void transmit(Transfer& transfer);
  void take(const Label& label, void* data, std::size_t size, bool must_fetch);
  Transfer& start_transfer(const Label& label, Bytes piece);
  void finish_send(Transfer& transfer, ucs_status_t status);
  void finish_fetch(Transfer& transfer, ucs_status_t status);
  void fail(std::string cause);

  std::shared_ptr<const UcxContext> context_;
  Key own_key_{};
  bool heard_ = false;
  std::optional<std::string> end_;

  std::deque<Bytes> unsent_;
  Label next_label_;
  std::size_t sending_ = 0;

  std::uint64_t next_to_receive_ = 1;
  std::map<std::uint64_t, Arrival> arrivals_;  // Small parts overtake large ones.
  std::list<Transfer> transfers_;
  ucp_ep_h endpoint_ = nullptr;
  UcxWorker worker_;  // Last, so that it goes before the memory that it uses.
};

}  // namespace lockstep::ucx
