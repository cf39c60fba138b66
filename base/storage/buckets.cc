#include "base/storage/buckets.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <functional>

#include "base/arrow_module.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/storage/cache_folder.h"
#include "base/storage/paths.h"

namespace lockstep::storage {
namespace {

using Object = std::unique_ptr<ObjectStore::Object>;

constexpr std::uint64_t kTransferBytes = std::uint64_t{16} << 20;

std::atomic<std::uint64_t> transfers = 0;

ObjectStore& object_store() {
  // It is never destroyed, since a thread may use it to the last.
  static ObjectStore* const store =
      (*static_cast<OpenObjectStore* const*>(
          arrow_module_entry("lockstep_s3_1")))([](const std::string& cause) {
        log_line(printable(
            fmt::format("warning: a request to the object store has failed, and is tried again: {}", cause)));
      }).release();
  return *store;
}

const char* remedy_for(std::string_view cause) {
  const auto says = [&](std::string_view words) { return cause.find(words) != std::string_view::npos; };
  if (says("NO_SUCH_BUCKET")) return "create the bucket, or check its name";
  if (says("NETWORK_CONNECTION")) return "see that the store is up, and check AWS_ENDPOINT_URL";
  // The answer to a HEAD request has no body, so an expired key may show only as its status.
  if (says("ACCESS") || says("SIGNATURE") || says("Token") || says("status 400") || says("status 403"))
    return "see that the key in AWS_ACCESS_KEY_ID or AWS_PROFILE has not expired, and may use this bucket";
  return "";
}

// Calls work(the store, the path as it takes it), and gives its exceptions the path's name.
template <class Work>
auto in_store(std::string_view action, const std::string& path, const Work& work) {
  const std::string key = full_path(path).substr(kBucketScheme.size());
  try {
    ++transfers;
    return work(object_store(), key);
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw StoreError({Error::Kind::kFailure,
                      {path},
                      printable(fmt::format("cannot {} it: {}", action, error.what())),
                      remedy_for(error.what())});
  }
}

Object existing(ObjectStore& store, const std::string& key) {
  if (Object object = store.open(key)) return object;
  throw bad_input({std::string(kBucketScheme) + key}, "there is no such object");
}

Hash128 identity_of(const std::string& key, const ObjectStore::Object& object) {
  const std::string text = fmt::format("{} {} {}", object.size(), object.version(), key);
  return hash128(text.data(), text.size());
}

void pour(const ObjectStore::Object& object, const std::function<void(std::string_view)>& take) {
  std::string piece;
  for (std::uint64_t done = 0; done < object.size(); done += piece.size(), ++transfers) {
    piece.resize(std::min(kTransferBytes, object.size() - done));
    object.read(done, piece);
    take(piece);
  }
}

// Not open if the object was replaced meanwhile, since its pieces may then be of both versions.
Descriptor fetch(ObjectStore& store, const std::string& key) {
  const Object object = existing(store, key);
  const Hash128 identity = identity_of(key, *object);
  const std::string folder = cache_folder();
  const std::string copy = fmt::format("{}/lockstep-{}{}", folder, identity.hex(), kCopyEnding);
  if (Descriptor kept = use_cache_entry(copy); kept.is_open()) return kept;

  const ScratchFolder scratch;
  const std::string draft = scratch.path() + "/copy";
  const std::unique_ptr<FileWriter> file = real_files().create(draft);
  ::chmod(draft.c_str(), S_IRUSR | S_IWUSR);
  pour(*object, [&](std::string_view piece) { file->append(piece.data(), piece.size()); });
  if (identity_of(key, *existing(store, key)) != identity) return Descriptor();
  Descriptor fetched = use_cache_entry(draft);
  real_files().rename(draft, copy);
  keep_cache_within_limit(folder, object->size());
  return fetched;
}

class SpooledWriter final : public FileWriter {
 public:
  explicit SpooledWriter(std::string path) : path_(std::move(path)) {}

  void append(const void* data, std::size_t size) override { spool_->append(data, size); }
  void overwrite(std::size_t offset, std::string_view bytes) override { spool_->overwrite(offset, bytes); }
  void sync() override {}
  void finish() override { upload(spool_path_, path_); }

 private:
  std::string path_;
  ScratchFolder scratch_;
  std::string spool_path_ = scratch_.path() + "/spool";
  std::unique_ptr<FileWriter> spool_ = real_files().create(spool_path_);
};

class BucketFiles final : public Files {
 public:
  std::unique_ptr<FileWriter> create(const std::string& path) override {
    return std::make_unique<SpooledWriter>(path);
  }
  Bytes map(const std::string& path) override { return map_whole(open_copy(path), path); }

  bool exists(const std::string& path) override {
    const ObjectStore::Kind kind = in_store("find", path, std::mem_fn(&ObjectStore::kind_of));
    return path.ends_with("/.") ? kind == ObjectStore::Kind::kFolder : kind != ObjectStore::Kind::kNothing;
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names;
    std::ranges::transform(objects_in(folder), std::back_inserter(names), &Entry::name);
    std::ranges::sort(names);
    return names;
  }

  void make_folders(const std::string& /*path*/) override {}

  void rename(const std::string& from, const std::string& to) override {
    if (is_in_bucket(from)) {
      copy(full_path(from).substr(kBucketScheme.size()), to);
    } else {
      upload(from, to);
    }
    real_files().remove(from);
  }

  void remove(const std::string& path) override {
    in_store("remove", path, std::mem_fn(&ObjectStore::remove));
  }

  std::optional<std::string> head_of(const std::string& path) override {
    return in_store("read", path, [](ObjectStore& store, const std::string& key) {
      const Object object = store.open(key);
      if (!object) return std::optional<std::string>();
      std::string head(std::min<std::uint64_t>(object->size(), kHeadBytes), '\0');
      object->read(0, head);
      return std::optional(head);
    });
  }

 private:
  static void copy(const std::string& from, const std::string& to) {
    constexpr std::uint64_t kLargestCopy = 5'000'000'000;
    in_store("write", to, [&](ObjectStore& store, const std::string& key) {
      const Object object = existing(store, from);
      if (object->size() <= kLargestCopy) return store.copy(from, key);
      const std::unique_ptr<ObjectStore::Upload> copy = store.create(key);
      pour(*object, [&](std::string_view piece) { copy->append(piece); });
      copy->finish();
    });
  }
};

}  // namespace

Files& bucket_files() {
  static BucketFiles files;
  return files;
}

Descriptor open_copy(const std::string& path) {
  constexpr int kMostTries = 3;
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (Descriptor copy = in_store("read", path, fetch); copy.is_open()) return copy;
  }
  throw StoreError({Error::Kind::kFailure, {path}, "it changes faster than it can be read", {}});
}

Hash128 identity_of_object(const std::string& path) {
  return in_store("read", path, [](ObjectStore& store, const std::string& key) {
    return identity_of(key, *existing(store, key));
  });
}

// It is read and not mapped, since a log may be cut short meanwhile.
void upload(const std::string& local, const std::string& path) {
  std::ifstream file(local, std::ios::binary);
  if (!file) throw os_failure("open", local);
  in_store("write", path, [&](ObjectStore& store, const std::string& key) {
    const std::unique_ptr<ObjectStore::Upload> object = store.create(key);
    for (std::string piece(std::size_t{1} << 20, '\0');
         file.read(piece.data(), std::ssize(piece)).gcount() > 0; ++transfers)
      object->append({piece.data(), static_cast<std::size_t>(file.gcount())});
    if (file.bad()) throw os_failure("read", local);
    object->finish();
  });
}

void put_object(const std::string& path, std::string_view content) {
  in_store("write", path, [&](ObjectStore& store, const std::string& key) {
    const std::unique_ptr<ObjectStore::Upload> object = store.create(key);
    object->append(content);
    object->finish();
  });
}

std::vector<Entry> objects_in(const std::string& folder) {
  return in_store("list", folder, std::mem_fn(&ObjectStore::list));
}

std::uint64_t transfer_progress() { return transfers; }

}  // namespace lockstep::storage
