#include "base/storage/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>

#include "base/hash.h"
#include "base/storage/buckets.h"
#include "base/storage/descriptor.h"
#include "base/storage/paths.h"

namespace lockstep::storage {
namespace {

namespace fs = std::filesystem;

Descriptor open_or_throw(const std::string& path, int flags, std::string_view action) {
  Descriptor file(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!file.is_open()) throw os_failure(action, path);
  return file;
}

void check(const std::error_code& code, std::string_view action, const std::string& path) {
  if (!code) return;
  errno = code.value();
  throw os_failure(action, path);
}

void sync_path(const std::string& path) {
  if (::fsync(open_or_throw(path, O_RDONLY, "open").get()) != 0) throw os_failure("sync", path);
}

class RealWriter final : public FileWriter {
 public:
  explicit RealWriter(const std::string& path)
      : path_(path), file_(open_or_throw(path, O_WRONLY | O_CREAT | O_TRUNC, "create")) {}

  void append(const void* data, std::size_t size) override {
    overwrite(size_, {static_cast<const char*>(data), size});
    size_ += size;
  }

  void overwrite(std::size_t offset, std::string_view bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) throw os_failure("write", path_);
      bytes.remove_prefix(static_cast<std::size_t>(written));
      offset += static_cast<std::size_t>(written);
    }
  }

  void sync() override {
    if (::fsync(file_.get()) != 0) throw os_failure("sync", path_);
  }

 private:
  std::string path_;
  Descriptor file_;
  std::size_t size_ = 0;
};

class LocalFiles final : public Files {
 public:
  std::unique_ptr<FileWriter> create(const std::string& path) override {
    return std::make_unique<RealWriter>(path);
  }

  Bytes map(const std::string& path) override {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    return map_whole(open_or_throw(path, O_RDONLY | O_NONBLOCK, "open"), path);
  }

  void page_out(const Bytes& mapped) override {
    if (mapped.empty()) return;
    static const auto page = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
    const std::size_t before = reinterpret_cast<std::uintptr_t>(mapped.data()) % page;
    ::madvise(mapped.data() - before, before + mapped.size(), MADV_DONTNEED);
  }

  bool exists(const std::string& path) override {
    std::error_code ignored;
    return fs::exists(path, ignored);
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code code;
    for (const auto& entry : fs::directory_iterator(folder, code)) names.push_back(entry.path().filename());
    if (code != std::errc::no_such_file_or_directory && code != std::errc::not_a_directory)
      check(code, "list", folder);
    std::ranges::sort(names);
    return names;
  }

  // It does not look first: NFS would remember the folder as missing, even once another host had made it.
  void make_folders(const std::string& path) override {
    const fs::path folder = fs::absolute(path);
    std::error_code code;
    bool made = fs::create_directory(folder, code);
    if (code == std::errc::no_such_file_or_directory && folder.has_relative_path()) {
      make_folders(folder.parent_path());
      made = fs::create_directory(folder, code);
    }
    if (std::error_code ignored; code && !fs::is_directory(folder, ignored)) check(code, "create", path);
    if (made) sync_path(folder / "..");
  }

  void rename(const std::string& from, const std::string& to) override {
    sync_path(from);
    if (::rename(from.c_str(), to.c_str()) != 0) throw os_failure("replace", to);
    sync_path(fs::absolute(to).parent_path());
  }

  void remove(const std::string& path) override {
    std::error_code code;
    fs::remove_all(path, code);
    check(code, "remove", path);
  }

  std::optional<FileAccess> access_of(const std::string& path) override {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) return {};
    return FileAccess{status.st_mode & ACCESSPERMS, status.st_uid, status.st_gid};
  }

  // Only root may give a file away, and some file systems have no owners or modes, so it does what it can.
  void set_access(const std::string& path, const FileAccess& access) override {
    constexpr auto kUnchanged = static_cast<uid_t>(-1);
    const bool same_group = ::chown(path.c_str(), access.owner, access.group) == 0 ||
                            ::chown(path.c_str(), kUnchanged, access.group) == 0;
    // Another group gets no more than everybody had.
    const mode_t of_everybody = (access.mode & S_IRWXO) << 3U;
    ::chmod(path.c_str(), same_group ? access.mode : access.mode & (S_IRWXU | of_everybody | S_IRWXO));
  }
};

class RealFiles final : public Files {
 public:
  std::unique_ptr<FileWriter> create(const std::string& path) override { return of(path).create(path); }
  Bytes map(const std::string& path) override { return of(path).map(path); }
  void page_out(const Bytes& mapped) override { local_.page_out(mapped); }
  bool exists(const std::string& path) override { return of(path).exists(path); }
  std::vector<std::string> list(const std::string& folder) override { return of(folder).list(folder); }
  void make_folders(const std::string& path) override { of(path).make_folders(path); }
  void rename(const std::string& from, const std::string& to) override { of(to).rename(from, to); }
  void remove(const std::string& path) override { of(path).remove(path); }
  std::optional<FileAccess> access_of(const std::string& path) override { return of(path).access_of(path); }
  void set_access(const std::string& path, const FileAccess& access) override {
    of(path).set_access(path, access);
  }
  std::optional<std::string> head_of(const std::string& path) override { return of(path).head_of(path); }

 private:
  Files& of(const std::string& path) { return is_in_bucket(path) ? bucket_files() : local_; }

  LocalFiles local_;
};

}  // namespace

Bytes map_whole(const Descriptor& file, const std::string& path) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) throw os_failure("read", path);
  if (!S_ISREG(status.st_mode)) throw Error(Error::Kind::kFailure, {path}, "it is not a regular file", {});
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};
  void* data = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) throw os_failure("read", path);
  return {std::shared_ptr<void>(data, [size](void* mapped) { ::munmap(mapped, size); }), data, size};
}

std::vector<Entry> entries_of(const std::string& folder) {
  if (is_in_bucket(folder)) return objects_in(folder);
  std::vector<Entry> entries;
  for (const std::string& name : real_files().list(folder)) {
    struct stat status{};
    // Whoever opens a link that leads nowhere reports it.
    if (::stat((fs::path(folder) / name).c_str(), &status) != 0) status.st_size = 1;
    entries.push_back({name, S_ISDIR(status.st_mode), static_cast<std::uint64_t>(status.st_size),
                       status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec, status.st_ino});
  }
  return entries;
}

void Files::replace(const std::string& path, std::string_view content,
                    const std::optional<FileAccess>& fallback) {
  Replacement replacement(*this, path, fallback);
  replacement.create()->append(content.data(), content.size());
  replacement.commit();
}

void Files::remove_if_empty(const std::string& folder) {
  if (list(folder).empty() && !head_of(folder)) remove(folder);
}

std::optional<std::string> Files::head_of(const std::string& path) {
  try {
    return std::string(map(path).text().substr(0, kHeadBytes));
  } catch (const Error&) {
    return std::nullopt;
  }
}

Files& real_files() {
  static RealFiles files;
  return files;
}

// A file always has the same draft, so that the next attempt takes the place of one that a crash has left.
Replacement::Replacement(Files& files, std::string path, const std::optional<FileAccess>& fallback)
    : files_(files),
      path_(std::move(path)),
      draft_(fs::path(path_).replace_filename(
          fmt::format("{}{:016x}", kDraftPrefix, hash64(fs::path(path_).filename().string())))),
      access_(files.access_of(path_)) {
  if (!access_) access_ = fallback;
  if (is_in_bucket(path_)) draft_ = scratch_.emplace().path() + "/draft";
}

Replacement::~Replacement() {
  try {
    if (!draft_.empty()) files_.remove(draft_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whatever kept it from being committed says more.
  }
}

void Replacement::use_unique_draft() {
  if (scratch_) return;
  std::random_device entropy;
  draft_ =
      fs::path(path_).replace_filename(fmt::format(".lockstep-output-{:08x}{:08x}", entropy(), entropy()));
}

std::unique_ptr<FileWriter> Replacement::create() const {
  files_.remove(draft_);
  std::unique_ptr<FileWriter> writer = files_.create(draft_);
  protect();
  return writer;
}

void Replacement::protect() const {
  if (access_) files_.set_access(draft_, *access_);
}

void Replacement::commit() {
  protect();
  files_.rename(draft_, path_);
  draft_.clear();
}

}  // namespace lockstep::storage
