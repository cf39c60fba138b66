#include "transport/sockets/batching_socket.h"

#include <netinet/tcp.h>

#include <utility>

namespace lockstep::sockets {

namespace asio = boost::asio;

void BatchingSocket::adopt(storage::Descriptor socket, int family, std::string already_read) {
  const int on = 1;
  const int idle_seconds = 60;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // Or a peer whose machine has vanished would hold its connection for good.
  setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
  boost::system::error_code code;
  if (is_open()) close();
  if (assign(family == AF_INET ? protocol_type::v4() : protocol_type::v6(), socket.get(), code))
    throw failure("cannot watch a socket: " + code.message());
  socket.release();
  non_blocking(true);
  already_read_ = std::move(already_read);
}

std::size_t BatchingSocket::read_some(asio::mutable_buffer buffer, boost::system::error_code& code) {
  if (already_read_.empty()) return asio::ip::tcp::socket::read_some(buffer, code);
  const std::size_t count = asio::buffer_copy(buffer, asio::buffer(already_read_));
  already_read_.erase(0, count);
  return count;
}

std::size_t BatchingSocket::write_some(asio::const_buffer buffer, boost::system::error_code& /*code*/) {
  // Only a peer that asks for new keys without end, and reads nothing, gets this far.
  if (buffer.size() > kBatchBytes - gathered_) throw failure("it does not read");
  if (batch_.empty()) batch_ = Bytes::allocate(kBatchBytes);
  gathered_ += asio::buffer_copy(asio::buffer(batch_.data() + gathered_, buffer.size()), buffer);
  return buffer.size();
}

void BatchingSocket::flush() {
  if (is_flushed()) return;
  boost::system::error_code code;
  sent_ += send(asio::buffer(batch_.data() + sent_, gathered_ - sent_), 0, code);
  if (sent_ < gathered_ && (!code || code == asio::error::would_block)) return;
  sent_ = gathered_ = 0;
  batch_ = {};
}

}  // namespace lockstep::sockets
