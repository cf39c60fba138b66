#include "data/files/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/storage/buckets.h"
#include "base/storage/paths.h"

namespace lockstep::data::files {
namespace {

std::string temporary_path(const std::filesystem::path& folder) {
  std::random_device entropy;
  return folder /
         fmt::format("{}{}-{}{}", storage::kPartialStart, entropy(), entropy(), storage::kPartialEnding);
}

std::string link_to(const storage::Descriptor& file) { return "/proc/self/fd/" + std::to_string(file.get()); }

}  // namespace

File File::open(const std::string& path) {
  if (storage::is_in_bucket(path)) return {path, storage::open_copy(path)};
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  storage::Descriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (!file.is_open() || ::fstat(file.get(), &status) != 0) {
    throw bad_input({path}, os_failure("open", path).cause());
  }
  if (S_ISDIR(status.st_mode))
    throw bad_input({path}, "it is a folder", "name its files, as in \"folder/*.csv\"");
  if (!S_ISREG(status.st_mode))
    throw bad_input({path}, "it is not a regular file", "save the data to a file");
  return {path, std::move(file)};
}

std::string File::path_for_a_library() const {
  return storage::is_in_bucket(path_) ? link_to(descriptor_) : path_;
}

File File::create_aside(const std::string& folder, mode_t mode) {
  if (storage::is_in_bucket(folder)) return create_aside(storage::cache_folder());
  // A nameless file leaves nothing behind even after a kill, but not every file system has them.
  storage::Descriptor nameless(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
  if (nameless.is_open() && ::access(link_to(nameless).c_str(), F_OK) == 0)
    return {folder, std::move(nameless)};
  const std::string path = temporary_path(folder);
  File file(path, storage::Descriptor(::open(path.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode)));
  if (!file.descriptor_.is_open()) throw os_failure("create", path);
  file.has_temporary_name_ = true;
  return file;
}

File::~File() {
  if (descriptor_.is_open() && has_temporary_name_) ::unlink(path_.c_str());
}

std::uint64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_.get(), &status) != 0) throw os_failure("read", path_);
  return static_cast<std::uint64_t>(status.st_size);
}

std::size_t File::read(std::uint64_t offset, void* data, std::size_t size) const {
  std::size_t done = 0;
  while (done < size) {
    const ssize_t count = ::pread(descriptor_.get(), static_cast<char*>(data) + done, size - done,
                                  static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw os_failure("read", path_);
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return done;
}

void File::write(std::uint64_t offset, const void* data, std::size_t size) const {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = ::pwrite(descriptor_.get(), static_cast<const char*>(data) + done, size - done,
                                   static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) {
      const Error error = os_failure("write to", path_);
      throw Error(error.kind(), {path_}, error.cause(),
                  "make room there, or set LOCKSTEP_CACHE_DIR to another folder");
    }
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

Hash128 File::hash(std::uint64_t offset, std::uint64_t size) const {
  std::vector<char> buffer(std::size_t{1} << 18U);
  Hasher hasher;
  for (std::uint64_t done = 0; done < size; done += buffer.size()) {
    hasher.add(buffer.data(), read(offset + done, buffer.data(), std::min(buffer.size(), size - done)));
  }
  return hasher.digest();
}

void File::sync() const {
  if (::fsync(descriptor_.get()) != 0) throw os_failure("write to", path_);
}

void File::publish(const std::string& path) {
  if (storage::is_in_bucket(path)) return storage::upload(link_to(descriptor_), path);
  if (!has_temporary_name_) {
    // A link cannot replace a file, as a rename can.
    path_ = temporary_path(std::filesystem::path(path).parent_path());
    if (::linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      throw os_failure("create", path);
    }
    has_temporary_name_ = true;
  }
  if (std::rename(path_.c_str(), path.c_str()) != 0) throw os_failure("replace", path);
  has_temporary_name_ = false;
  path_ = path;
}

}  // namespace lockstep::data::files
