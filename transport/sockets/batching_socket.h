#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <string>

#include "base/bytes.h"
#include "base/storage/descriptor.h"

namespace lockstep::sockets {

// What lies under a TLS stream. A write never waits, but gathers records for flush(), so the stream's plain
// calls serve: they cost no handler and no system call for each record, and work after the loop has stopped.
class BatchingSocket : public boost::asio::ip::tcp::socket {
 public:
  static constexpr std::size_t kRecordBytes = std::size_t{16} << 10;
  static constexpr std::size_t kBatchBytes = std::size_t{256} << 10;

  explicit BatchingSocket(boost::asio::io_context& context) : boost::asio::ip::tcp::socket(context) {}

  // `already_read` is read first.
  void adopt(storage::Descriptor socket, int family, std::string already_read);

  std::size_t read_some(boost::asio::mutable_buffer buffer, boost::system::error_code& code);
  std::size_t write_some(boost::asio::const_buffer buffer, boost::system::error_code& code);

  // With enough to spare for a record's overhead, and for what TLS itself may say.
  bool has_room_for_record() const { return gathered_ + 2 * kRecordBytes <= kBatchBytes; }
  bool is_flushed() const { return gathered_ == 0; }
  // Sends what the system will take. After an error it drops the rest, and the error shows on reading, after
  // the peer's last words.
  void flush();

 private:
  std::string already_read_;
  Bytes batch_;
  std::size_t gathered_ = 0;
  std::size_t sent_ = 0;
};

}  // namespace lockstep::sockets
