#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace lockstep::data::files {

// A file's content, decompressed if it is gzip or zstd.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Returns 0 only at the end. All that precedes damage is returned before the damage is thrown.
  virtual std::size_t read(char* data, std::size_t size) = 0;
  // How much of the file has been read.
  virtual double fraction() const = 0;
};

std::unique_ptr<ByteSource> open_bytes(const std::string& path);

}  // namespace lockstep::data::files
