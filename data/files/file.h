#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/hash.h"
#include "base/storage/descriptor.h"

namespace lockstep::data::files {

// A file that is read and written by position, from any thread. Unlike a mapping, it takes no memory.
class File {
 public:
  // Throws bad input unless `path` is an object, or a regular file that can be read.
  static File open(const std::string& path);
  // A new file in `folder`, which has no name unless it is published. It may hold the user's rows, so by
  // default nobody else can read it.
  static File create_aside(const std::string& folder, mode_t mode = S_IRUSR | S_IWUSR);

  File(File&&) noexcept = default;
  File& operator=(File&&) = delete;
  ~File();

  const std::string& path() const { return path_; }
  // For an object, that of its copy. It holds for as long as this lives.
  std::string path_for_a_library() const;
  std::uint64_t size() const;
  // Fewer than `size` bytes only at the end of the file.
  std::size_t read(std::uint64_t offset, void* data, std::size_t size) const;
  void write(std::uint64_t offset, const void* data, std::size_t size) const;
  Hash128 hash(std::uint64_t offset, std::uint64_t size) const;
  // Returns once all that was written is on the disk.
  void sync() const;
  // Gives a file made aside its name, atomically.
  void publish(const std::string& path);

 private:
  File(std::string path, storage::Descriptor descriptor)
      : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

  std::string path_;
  storage::Descriptor descriptor_;
  bool has_temporary_name_ = false;
};

}  // namespace lockstep::data::files
