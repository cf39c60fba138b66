#include "data/rows/shared_scan.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <random>

#include "base/error.h"
#include "base/log.h"
#include "base/storage/buckets.h"
#include "base/storage/paths.h"
#include "base/version.h"
#include "data/rows/helpers.h"

namespace lockstep::data::rows {
namespace {

// It comes before each record. An empty record is the last.
struct RecordHead {
  std::uint64_t size = 0;
  Hash128 hash;
};

Hash128 record_hash(std::string_view record, std::uint64_t offset) {
  return hash128(record.data(), record.size(), hash64(build_name()) + offset);
}

struct Helpers {
  std::function<void(const std::string&)> call;
  std::string bucket_folder;
};

Helpers& helpers() {
  static Helpers chosen;
  return chosen;
}

}  // namespace

void call_helpers_with(std::function<void(const std::string&)> call, std::string bucket_folder) {
  helpers() = {std::move(call), std::move(bucket_folder)};
}

SharedScan::Writer::Writer(const SharedScan& shared_scan, const std::string& name)
    : path_(shared_scan.folder_ + "/" + name), file_(files::File::create_aside(shared_scan.folder_)) {}

void SharedScan::Writer::add(std::string_view record) {
  const RecordHead head{record.size(), record_hash(record, size_)};
  file_.write(size_, &head, sizeof head);
  file_.write(size_ + sizeof head, record.data(), record.size());
  size_ += sizeof head + record.size();
}

void SharedScan::Writer::finish() {
  add({});
  file_.publish(path_);
}

std::optional<SharedScan> SharedScan::make(const std::string& cache) {
  if (!helpers().call) return std::nullopt;
  std::random_device entropy;
  const bool in_bucket = !helpers().bucket_folder.empty();
  SharedScan shared_scan((in_bucket ? helpers().bucket_folder : cache) + "/lockstep-" +
                         std::to_string(entropy()) + "-" + std::to_string(entropy()) + ".exchange");
  shared_scan.is_own_ = in_bucket || ::mkdir(shared_scan.folder_.c_str(), ACCESSPERMS) == 0;
  if (!shared_scan.is_own_) throw os_failure("create", shared_scan.folder_);
  return shared_scan;
}

SharedScan::SharedScan(SharedScan&& other) noexcept
    : folder_(std::move(other.folder_)), is_own_(std::exchange(other.is_own_, false)) {}

SharedScan::~SharedScan() {
  // A helper may add a file in the middle of the removal.
  for (int tries = 0; is_own_ && tries < 3; ++tries) {
    try {
      storage::real_files().remove(folder_);
      return;
    } catch (const Error& error) {
      log_debug(error.what());
    }
  }
}

void SharedScan::call_helpers() const { helpers().call(folder_); }

bool SharedScan::claim(const std::string& name) const {
  const std::string path = folder_ + "/" + name;
  if (storage::is_in_bucket(path)) {
    // Two may both be told that they are first, which only wastes the work of one.
    if (has(name) || (!is_own_ && !has(kOrder))) return false;
    storage::put_object(path, "");
    return true;
  }
  return storage::Descriptor(::open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DEFFILEMODE))
      .is_open();
}

bool SharedScan::has(const std::string& name) const {
  const std::string path = folder_ + "/" + name;
  return storage::is_in_bucket(path) ? storage::real_files().exists(path) : ::access(path.c_str(), R_OK) == 0;
}

bool SharedScan::read(const std::string& name, const std::function<void(std::string_view)>& take) const {
  if (!has(name)) return false;
  const files::File file = files::File::open(folder_ + "/" + name);
  std::string record;
  RecordHead head;
  for (std::uint64_t offset = 0;; offset += sizeof head + head.size) {
    if (file.read(offset, &head, sizeof head) != sizeof head || head.size > file.size()) return false;
    record.resize(head.size);
    file.read(offset + sizeof head, record.data(), record.size());
    if (head.hash != record_hash(record, offset)) return false;
    if (record.empty()) return true;
    take(record);
  }
}

void SharedScan::remove(const std::string& name) const { storage::real_files().remove(folder_ + "/" + name); }

}  // namespace lockstep::data::rows
