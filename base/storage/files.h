#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/storage/cache_folder.h"
#include "base/storage/object_store.h"

namespace lockstep::storage {

class FileWriter {
 public:
  virtual ~FileWriter() = default;
  virtual void append(const void* data, std::size_t size) = 0;
  // Changes bytes that were appended earlier.
  virtual void overwrite(std::size_t offset, std::string_view bytes) = 0;
  // Returns once all that was appended is on the disk.
  virtual void sync() = 0;
  // The same, once there is no more to write. Only then does an object appear.
  virtual void finish() { sync(); }
};

// Who may read and write a file.
struct FileAccess {
  mode_t mode = 0;
  uid_t owner = 0;
  gid_t group = 0;
};

// The disk, as checkpoints and models see it. Failures throw an Error that names the path.
class Files {
 public:
  virtual ~Files() = default;

  // Creates or empties the file. Appends are not buffered.
  virtual std::unique_ptr<FileWriter> create(const std::string& path) = 0;
  // The whole file, read-only, paged in as it is touched.
  virtual Bytes map(const std::string& path) = 0;
  // Gives back the memory behind a slice of what map() returned. It can still be read, from the file.
  virtual void page_out(const Bytes& /*mapped*/) {}
  virtual bool exists(const std::string& path) = 0;
  // The names in a folder, sorted; none if there is no such folder.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  // They are on the disk when it returns.
  virtual void make_folders(const std::string& path) = 0;
  // Atomic, and on the disk when it returns, with the entries of a renamed folder.
  virtual void rename(const std::string& from, const std::string& to) = 0;
  // A file, or a folder with all that it holds. It need not exist.
  virtual void remove(const std::string& path) = 0;

  // None if there is no such file.
  virtual std::optional<FileAccess> access_of(const std::string& /*path*/) { return {}; }
  virtual void set_access(const std::string& /*path*/, const FileAccess& /*access*/) {}

  // Leaves the old content or the new, never a part. A file that is new gets `fallback`.
  void replace(const std::string& path, std::string_view content,
               const std::optional<FileAccess>& fallback = {});
  void remove_if_empty(const std::string& folder);
  bool is_folder(const std::string& path) { return exists(path + "/."); }
  // The first few thousand bytes, which tell what kind of file it is. None if it cannot be read as a file.
  virtual std::optional<std::string> head_of(const std::string& path);

 protected:
  static constexpr std::size_t kHeadBytes = 4096;
};

// This machine's files, and the objects in buckets.
Files& real_files();

// What a folder of those holds, in any order. Links are followed. Nothing if there is no such folder.
std::vector<Entry> entries_of(const std::string& folder);

// `path` names the file in errors.
Bytes map_whole(const Descriptor& file, const std::string& path);

// A file that is written under a hidden name, the draft, and takes the place of `path` once it is whole.
// An object's draft is a file of this machine.
class Replacement {
 public:
  // How the names of drafts begin, unique ones aside.
  static constexpr std::string_view kDraftPrefix = ".lockstep-draft-";

  // The new file gets the old one's access or, if there is no old one, `fallback`.
  Replacement(Files& files, std::string path, const std::optional<FileAccess>& fallback = {});
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  // Removes a draft that was not committed.
  ~Replacement();

  // For a folder that no lock guards, where two processes may replace one file at once.
  void use_unique_draft();
  const std::string& draft() const { return draft_; }
  // Creates the draft, with its access already set.
  std::unique_ptr<FileWriter> create() const;
  // For a draft that was created in another way. Call it before writing what others may not read.
  void protect() const;
  void commit();

 private:
  Files& files_;
  std::string path_;
  std::optional<ScratchFolder> scratch_;
  std::string draft_;
  std::optional<FileAccess> access_;
};

}  // namespace lockstep::storage
