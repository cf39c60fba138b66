#include "transport/ucx/ucx_link.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "base/text.h"
#include "transport/messages/codec.h"
#include "transport/messages/network.h"
#include "transport/tls/crypto.h"

namespace lockstep::ucx {
namespace {

constexpr unsigned kPieceHandler = 0;
constexpr std::size_t kLargestEagerPiece = std::size_t{64} << 10;
constexpr std::size_t kMostPiecesInFlight = 256;
// UCX holds its first message of more than a few dozen bytes back until the peer has answered a wire-up. The
// probe is such a one, so that a last message never has to wait for a peer that is busy.
constexpr std::size_t kProbeBytes = 1024;
// More than a queue or a socket holds, yet a bound, since a peer may never stop sending.
constexpr unsigned kRoundsToDrain = 4096;

std::string describe_failure(ucs_status_t status) {
  const bool lost =
      status == UCS_ERR_NOT_CONNECTED || status == UCS_ERR_CONNECTION_RESET || status == UCS_ERR_CANCELED;
  return lost ? kConnectionLost : "the connection failed: " + lower(ucs_status_string(status));
}

std::string_view as_text(const UcxLink::Key& key) {
  return {reinterpret_cast<const char*>(key.data()), key.size()};
}

}  // namespace

UcxLink::UcxLink(EventLoop& loop, std::shared_ptr<const UcxContext> context, Duration linger,
                 Task on_activity)
    : context_(std::move(context)),
      worker_(
          loop, *context_,
          [this, on_activity = std::move(on_activity)] {
            transmit_unsent();
            // The news of a peer's end can overtake its last words.
            if (end_) progress();
            on_activity();
          },
          linger) {
  std::copy_n(crypto::random().begin(), own_key_.size(), own_key_.begin());
  const ucp_am_handler_param_t handler{
      .field_mask =
          UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = kPieceHandler,
      .cb =
          [](void* self, const void* header, std::size_t header_size, void* data, std::size_t size,
             const ucp_am_recv_param_t* param) {
            auto* link = static_cast<UcxLink*>(self);
            Label label;
            if (header_size != sizeof label) return UCS_OK;
            std::memcpy(&label, header, sizeof label);
            try {
              link->take(label, data, size, (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0);
            } catch (...) {
              link->fail(current_error().cause());
            }
            return UCS_OK;
          },
      .arg = this};
  check_ucx(ucp_worker_set_am_recv_handler(worker_.get(), &handler), "set up a UCX worker");
}

UcxLink::~UcxLink() {
  fail(kConnectionLost);
  if (endpoint_ == nullptr || shares_memory()) return;
  const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  void* request = ucp_ep_close_nbx(std::exchange(endpoint_, nullptr), &force);
  worker_.progress(kRoundsToDrain);
  if (UCS_PTR_IS_PTR(request)) ucp_request_free(request);
}

UcxLink::Offer UcxLink::offer() const {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check_ucx(ucp_worker_query(worker_.get(), &attributes), "find a UCX worker's address");
  Offer offer{{reinterpret_cast<const char*>(attributes.address), attributes.address_length}, own_key_};
  ucp_worker_release_address(worker_.get(), attributes.address);
  return offer;
}

// A queue is named by the number of a descriptor. Were it closed, a late peer would write into whichever file
// took that number next.
void UcxLink::keep_offer_good() {
  if (!shares_memory() || heard_) return;
  static std::mutex mutex;
  static auto* const kept_until_exit = new std::map<ucp_worker_h, std::shared_ptr<const UcxContext>>();
  const std::scoped_lock lock(mutex);
  kept_until_exit->emplace(worker_.release(), context_);
}

// On one host the TLS link tells of a peer's death, and UCX's own watch would only add to the set-up.
void UcxLink::connect(const Offer& peer) {
  const ucp_ep_params_t params{
      .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                    UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(peer.address.data()),
      .err_mode = shares_memory() ? UCP_ERR_HANDLING_MODE_NONE : UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {[](void* self, ucp_ep_h /*endpoint*/, ucs_status_t status) {
                        static_cast<UcxLink*>(self)->fail(describe_failure(status));
                      },
                      this}};
  ucp_ep_h endpoint = nullptr;
  check_ucx(ucp_ep_create(worker_.get(), &params, &endpoint), "connect over UCX");
  endpoint_ = endpoint;
  next_label_.key = peer.key;
  send(Array<std::uint8_t>::filled(kProbeBytes, 0).bytes());
  worker_.wake();
}

void UcxLink::send(Bytes part) {
  unsent_.push_back(std::move(part));
  transmit_unsent();
}

// Through shared memory a part goes a slot at a time, straight into its place: UCX's own way with large
// messages copies as much, and waits for the receiver first.
void UcxLink::transmit_unsent() {
  const std::size_t largest = shares_memory() ? UcxContext::kSlotBytes : kMaxPayloadBytes;
  while (!unsent_.empty() && !end_ && sending_ < kMostPiecesInFlight) {
    const Bytes& part = unsent_.front();
    Label& label = next_label_;
    label.part_size = part.size();
    Transfer& transfer =
        start_transfer(label, part.slice(label.offset, std::min(largest, part.size() - label.offset)));
    label.offset += transfer.piece.size();
    if (label.offset == part.size()) {
      label = {label.key, label.part + 1};
      unsent_.pop_front();
    }
    transmit(transfer);
  }
}

void UcxLink::transmit(Transfer& transfer) {
  ucp_request_param_t param{
      .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS |
                      UCP_OP_ATTR_FIELD_MEMORY_TYPE,
      // A rendezvous lets the receiver take the piece straight into a buffer of its own.
      .flags = transfer.piece.size() > kLargestEagerPiece ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER,
      .user_data = &transfer,
      .memory_type = UCS_MEMORY_TYPE_HOST};
  param.cb.send = [](void* request, ucs_status_t status, void* finished) {
    auto* done = static_cast<Transfer*>(finished);
    done->link->finish_send(*done, status);
    ucp_request_free(request);
  };
  ++sending_;
  const std::size_t size = transfer.label.part_size;
  void* request = ucp_am_send_nbx(endpoint_, kPieceHandler, &transfer.label, sizeof transfer.label,
                                  transfer.piece.data(), transfer.piece.size(), &param);
  if (!UCS_PTR_IS_PTR(request)) finish_send(transfer, UCS_PTR_STATUS(request));
  if (request != nullptr) worker_.wake();
  worker_.note_traffic(size);
}

std::optional<Bytes> UcxLink::receive() {
  const auto next = arrivals_.find(next_to_receive_);
  if (next == arrivals_.end() || next->second.missing > 0) return std::nullopt;
  ++next_to_receive_;
  return std::move(arrivals_.extract(next).mapped().part);
}

// Before connect(), UCX would answer the peer's wire-up by itself, though the peer may have withdrawn.
void UcxLink::progress() {
  if (!is_connected()) return;
  worker_.progress(kRoundsToDrain);
  transmit_unsent();
}

std::string UcxLink::transports() const {
  std::array<ucp_transport_entry_t, 16> entries{};
  ucp_ep_attr_t attributes{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                           .transports = {entries.data(), entries.size(), sizeof entries[0]}};
  if (end_ || ucp_ep_query(endpoint_, &attributes) != UCS_OK) return "none";
  std::set<std::string> names;
  for (const ucp_transport_entry_t& entry : std::span(entries).first(attributes.transports.num_entries))
    names.insert(fmt::format("{}/{}", entry.transport_name, entry.device_name));
  return fmt::format("{}", fmt::join(names, ", "));
}

void UcxLink::take(const Label& label, void* data, std::size_t size, bool must_fetch) {
  // Others on a network can reach the worker, so being delivered here does not make a piece the peer's.
  if (!crypto::equal(as_text(label.key), as_text(own_key_))) return;
  worker_.note_traffic(label.part_size);
  if (label.part == 0) {
    heard_ = true;
    return;
  }
  if (label.part < next_to_receive_) throw failure("it sent a part twice");
  if (label.part_size > kMaxPayloadBytes)
    throw failure(fmt::format("it sent {} at once", counted(label.part_size, "byte")));
  const auto [entry, is_new] = arrivals_.try_emplace(label.part);
  Arrival& arrival = entry->second;
  if (is_new) {
    arrival.missing = label.part_size;
    arrival.part = Bytes::allocate(label.part_size);
  }
  if (size > arrival.missing || size > arrival.part.size() || label.offset > arrival.part.size() - size)
    throw failure("it sent a piece that does not fit its part");
  if (!must_fetch) {
    if (size > 0) std::memcpy(arrival.part.data() + label.offset, data, size);
    arrival.missing -= size;
    return;
  }
  if (end_) return;

  Transfer& transfer = start_transfer(label, arrival.part.slice(label.offset, size));
  ucp_request_param_t param{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                            UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                            .user_data = &transfer,
                            .memory_type = UCS_MEMORY_TYPE_HOST};
  param.cb.recv_am = [](void* request, ucs_status_t status, std::size_t /*size*/, void* finished) {
    auto* done = static_cast<Transfer*>(finished);
    done->link->finish_fetch(*done, status);
    ucp_request_free(request);
  };
  void* request = ucp_am_recv_data_nbx(worker_.get(), data, transfer.piece.data(), size, &param);
  if (!UCS_PTR_IS_PTR(request)) finish_fetch(transfer, UCS_PTR_STATUS(request));
}

UcxLink::Transfer& UcxLink::start_transfer(const Label& label, Bytes piece) {
  transfers_.push_front({this, label, std::move(piece)});
  transfers_.front().place = transfers_.begin();
  return transfers_.front();
}

void UcxLink::finish_send(Transfer& transfer, ucs_status_t status) {
  if (status != UCS_OK) fail(describe_failure(status));
  --sending_;
  transfers_.erase(transfer.place);
}

void UcxLink::finish_fetch(Transfer& transfer, ucs_status_t status) {
  if (status != UCS_OK) {
    fail(describe_failure(status));
  } else if (const auto arrival = arrivals_.find(transfer.label.part); arrival != arrivals_.end()) {
    arrival->second.missing -= transfer.piece.size();
  }
  transfers_.erase(transfer.place);
}

void UcxLink::fail(std::string cause) {
  if (!end_) end_ = std::move(cause);
}

}  // namespace lockstep::ucx
