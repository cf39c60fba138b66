#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "data/files/file.h"

namespace lockstep::data::files {

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Bytes that are appended to, and then read. They wait in a nameless file in a folder, or with none, in
// memory.
class Appender {
 public:
  explicit Appender(const std::string& folder, mode_t mode = S_IRUSR | S_IWUSR) {
    if (!folder.empty()) file_.emplace(File::create_aside(folder, mode));
  }

  std::uint64_t size() const { return written_ + buffer_.size(); }

  void add(std::string_view bytes) {
    buffer_ += bytes;
    if (file_ && buffer_.size() >= kBufferBytes) flushed();
  }

  // It needs a folder.
  File& flushed() {
    if (!file_) throw failure("bytes in memory have no file");
    file_->write(written_, buffer_.data(), buffer_.size());
    written_ += buffer_.size();
    buffer_.clear();
    return *file_;
  }

  // `take` gets what it left last time and more, and returns how much it took.
  void read(const std::function<std::size_t(std::string_view)>& take) {
    if (!file_) return void(take(buffer_));
    std::string bytes;
    for (std::uint64_t offset = 0; offset < size(); offset += kBufferBytes) {
      const std::size_t left = bytes.size();
      bytes.resize(left + kBufferBytes);
      bytes.resize(left + flushed().read(offset, bytes.data() + left, kBufferBytes));
      bytes.erase(0, take(bytes));
    }
  }

  void append_to(Appender& other) {
    read([&](std::string_view bytes) {
      other.add(bytes);
      return bytes.size();
    });
  }

 private:
  static constexpr std::size_t kBufferBytes = std::size_t{1} << 17U;

  std::optional<File> file_;
  std::uint64_t written_ = 0;
  std::string buffer_;
};

}  // namespace lockstep::data::files
