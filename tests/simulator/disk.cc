#include "tests/simulator/disk.h"

#include <algorithm>
#include <cerrno>

namespace lockstep::sim {
namespace {

Error refusal(int code, std::string_view action, const std::string& path) {
  errno = code;
  return os_failure(action, path);
}

std::string parent_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

}  // namespace

class Disk::Writer final : public storage::FileWriter {
 public:
  Writer(Disk& disk, Guard guard, std::string path, std::shared_ptr<File> file)
      : disk_(disk), guard_(std::move(guard)), path_(std::move(path)), file_(std::move(file)) {}

  void append(const void* data, std::size_t size) override {
    guard_(path_);
    const std::size_t fits = disk_.full_ ? size * disk_.scheduler_.dice().below(4) / 4 : size;
    file_->content.append(static_cast<const char*>(data), fits);
    if (fits < size) throw refusal(ENOSPC, "write", path_);
  }

  void overwrite(std::size_t offset, std::string_view bytes) override {
    guard_(path_);
    file_->content.replace(offset, bytes.size(), bytes);
  }

  void sync() override {
    guard_(path_);
    file_->synced_size = file_->content.size();
    file_->ever_synced = true;
  }

 private:
  Disk& disk_;
  Guard guard_;
  std::string path_;
  std::shared_ptr<File> file_;
};

class Disk::Mount final : public storage::Files {
 public:
  Mount(Disk& disk, std::size_t host, Guard guard)
      : disk_(disk),
        entries_(disk.entries_),
        host_(host),
        guard_([&disk, guard = std::move(guard)](const std::string& path) {
          disk.scheduler_.record(hash64(path));
          if (guard) guard(path);
        }) {}

  std::unique_ptr<storage::FileWriter> create(const std::string& path) override {
    guard_(path);
    if (!is_folder(parent_of(path))) throw refusal(ENOENT, "create", path);
    if (is_folder(path)) throw refusal(EISDIR, "create", path);
    if (disk_.full_ && disk_.scheduler_.dice().one_in(2)) throw refusal(ENOSPC, "create", path);
    // A writer that has the file open goes on writing into it.
    std::shared_ptr<File>& file = entries_[path];
    if (!file) file = std::make_shared<File>();
    *file = {.writer = host_};
    return std::make_unique<Writer>(disk_, guard_, path, file);
  }

  Bytes map(const std::string& path) override {
    if (!exists(path)) throw refusal(ENOENT, "open", path);
    if (is_folder(path)) throw refusal(EISDIR, "read", path);
    const std::string& content = entries_.at(path)->content;
    return Bytes::copy_of(content.data(), content.size());
  }

  bool exists(const std::string& path) override {
    return path.ends_with("/.") ? is_folder(parent_of(path)) : entries_.contains(path);
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    for (const std::string& path : below(folder)) {
      if (parent_of(path) == folder) names.push_back(path.substr(folder.size() + 1));
    }
    return names;
  }

  void make_folders(const std::string& path) override {
    if (is_folder(path)) return;
    make_folders(parent_of(path));
    guard_(path);
    if (exists(path)) throw refusal(EEXIST, "create", path);
    if (disk_.full_ && disk_.scheduler_.dice().one_in(2)) throw refusal(ENOSPC, "create", path);
    entries_[path] = nullptr;
  }

  void rename(const std::string& from, const std::string& to) override {
    guard_(to);
    if (!exists(from)) throw refusal(ENOENT, "open", from);
    if (!is_folder(parent_of(to))) throw refusal(ENOENT, "replace", to);
    if (!below(to).empty()) throw refusal(ENOTEMPTY, "replace", to);
    for (const std::string& path : below(from)) move(path, to + path.substr(from.size()));
    move(from, to);
    if (const std::shared_ptr<File>& file = entries_.at(to)) {
      file->synced_size = file->content.size();
      file->ever_synced = true;
    }
    guard_(to);  // A crash can also come between the rename and its return.
  }

  void remove(const std::string& path) override {
    std::vector<std::string> doomed = below(path);
    std::ranges::reverse(doomed);
    if (exists(path)) doomed.push_back(path);
    for (const std::string& each : doomed) {
      guard_(each);
      entries_.erase(each);
    }
  }

 private:
  bool is_folder(const std::string& path) const {
    return path.empty() || (entries_.contains(path) && !entries_.at(path));
  }

  // At any depth, sorted.
  std::vector<std::string> below(const std::string& folder) const {
    const std::string prefix = folder + "/";
    std::vector<std::string> paths;
    for (auto entry = entries_.lower_bound(prefix);
         entry != entries_.end() && entry->first.starts_with(prefix); ++entry)
      paths.push_back(entry->first);
    return paths;
  }

  void move(const std::string& from, const std::string& to) {
    std::shared_ptr<File> file = std::move(entries_.extract(from).mapped());
    entries_[to] = std::move(file);
  }

  Disk& disk_;
  Entries& entries_;
  std::size_t host_;
  Guard guard_;
};

std::unique_ptr<storage::Files> Disk::mount(std::size_t host, Guard guard) {
  return std::make_unique<Mount>(*this, host, std::move(guard));
}

void Disk::lose_power(std::size_t host) {
  Dice& dice = scheduler_.dice();
  std::erase_if(entries_, [&](const Entries::value_type& entry) {
    File* file = entry.second.get();
    if (file == nullptr || file->writer != host) return false;
    if (!file->ever_synced && dice.one_in(3)) return true;
    const std::size_t size = file->content.size();
    file->content.resize(file->synced_size + (size - file->synced_size) * dice.below(4) / 4);
    if (dice.one_in(2)) file->content.resize(size);  // The size reached the disk, and the data did not.
    file->synced_size = file->content.size();
    file->ever_synced = true;
    return false;
  });
}

void Disk::corrupt(const std::string& path) {
  std::string& content = entries_.at(path)->content;
  constexpr std::uint64_t kPlaces = 1 << 20;
  content.at(content.size() * scheduler_.dice().below(kPlaces) / kPlaces) ^= 1;
}

}  // namespace lockstep::sim
