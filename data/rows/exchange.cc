#include "data/rows/exchange.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <random>

#include "base/error.h"
#include "base/version.h"
#include "data/rows/helpers.h"

namespace lockstep::data {
namespace {

// It comes before each record. An empty record is the last.
struct RecordHead {
  std::uint64_t size = 0;
  Hash128 hash;
};

Hash128 record_hash(std::string_view record, std::uint64_t offset) {
  return hash128(record.data(), record.size(), hash64(build_name()) + offset);
}

std::function<void(const std::string&)>& helpers_call() {
  static std::function<void(const std::string&)> call;
  return call;
}

}  // namespace

void call_helpers_with(std::function<void(const std::string&)> call) { helpers_call() = std::move(call); }

Exchange::Writer::Writer(const Exchange& exchange, const std::string& name)
    : path_(exchange.folder_ + "/" + name), file_(File::create_aside(exchange.folder_)) {}

void Exchange::Writer::add(std::string_view record) {
  const RecordHead head{record.size(), record_hash(record, size_)};
  file_.write(size_, &head, sizeof head);
  file_.write(size_ + sizeof head, record.data(), record.size());
  size_ += sizeof head + record.size();
}

void Exchange::Writer::finish() {
  add({});
  file_.publish(path_);
}

std::optional<Exchange> Exchange::make(const std::string& cache) {
  if (!helpers_call()) return std::nullopt;
  std::random_device entropy;
  Exchange exchange(cache + "/lockstep-" + std::to_string(entropy()) + "-" + std::to_string(entropy()) +
                    ".exchange");
  exchange.is_own_ = ::mkdir(exchange.folder_.c_str(), ACCESSPERMS) == 0;
  if (!exchange.is_own_) throw os_failure("create", exchange.folder_);
  return exchange;
}

Exchange::Exchange(Exchange&& other) noexcept
    : folder_(std::move(other.folder_)), is_own_(std::exchange(other.is_own_, false)) {}

Exchange::~Exchange() {
  // A helper may add a file in the middle of the removal.
  std::error_code failed;
  for (int tries = 0; is_own_ && tries < 3 && (tries == 0 || failed); ++tries)
    std::filesystem::remove_all(folder_, failed);
}

void Exchange::call_helpers() const { helpers_call()(folder_); }

bool Exchange::claim(const std::string& name) const {
  const std::string path = folder_ + "/" + name;
  return Descriptor(::open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DEFFILEMODE)).is_open();
}

bool Exchange::has(const std::string& name) const {
  return ::access((folder_ + "/" + name).c_str(), R_OK) == 0;
}

bool Exchange::read(const std::string& name, const std::function<void(std::string_view)>& take) const {
  if (!has(name)) return false;
  const File file = File::open(folder_ + "/" + name);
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

void Exchange::remove(const std::string& name) const { ::unlink((folder_ + "/" + name).c_str()); }

}  // namespace lockstep::data
