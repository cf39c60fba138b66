// Buckets, through Arrow's S3 file system.

#include <arrow/buffer.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/util/io_util.h>
#include <arrow/util/key_value_metadata.h>
#include <arrow/util/uri.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/storage/object_store.h"
#include "data/formats/parquet/library.h"

namespace lockstep::data::formats {
namespace {

using Tell = void (*)(const std::string& cause);

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The library would look where it was built.
std::string trusted_certificates() {
  for (const char* name : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (!setting(name).empty()) return setting(name);
  }
  constexpr const char* kOfRedHat = "/etc/pki/tls/certs/ca-bundle.crt";
  return std::filesystem::exists(kOfRedHat) ? kOfRedHat : "/etc/ssl/certs/ca-certificates.crt";
}

// About a minute in all, so that a store may restart under a job.
class Patience final : public arrow::fs::S3RetryStrategy {
 public:
  explicit Patience(Tell tell) : tell_(tell) {
    const std::int64_t chosen = std::strtoll(setting("AWS_MAX_ATTEMPTS").c_str(), nullptr, 10);
    if (chosen > 0) attempts_ = chosen;
  }

  bool ShouldRetry(const AWSErrorDetail& error, std::int64_t retries) override {
    constexpr std::int64_t kRetriesInSilence = 6;
    // An answer such as SlowDown is lost if it is longer than the few bytes that were asked for.
    const bool may_pass = error.should_retry || error.message.starts_with("Failed to flush response stream");
    if (may_pass && retries == kRetriesInSilence) tell_(error.message);
    return may_pass && retries + 1 < attempts_;
  }

  std::int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/, std::int64_t retries) override {
    return std::int64_t{32} << std::min<std::int64_t>(retries, 6);  // In milliseconds.
  }

 private:
  Tell tell_;
  std::int64_t attempts_ = 36;
};

class S3Object final : public storage::ObjectStore::Object {
 public:
  explicit S3Object(std::shared_ptr<arrow::io::RandomAccessFile> file) : file_(std::move(file)) {}

  std::uint64_t size() const override { return static_cast<std::uint64_t>(checked(file_->GetSize())); }
  std::string version() const override { return checked(checked(file_->ReadMetadata())->Get("ETag")); }

  void read(std::uint64_t offset, std::span<char> bytes) const override {
    if (checked(file_->ReadAt(static_cast<std::int64_t>(offset), std::ssize(bytes), bytes.data())) !=
        std::ssize(bytes))
      throw std::runtime_error("the store sent fewer bytes than it has");
  }

 private:
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
};

class S3Upload final : public storage::ObjectStore::Upload {
 public:
  explicit S3Upload(std::shared_ptr<arrow::io::OutputStream> stream) : stream_(std::move(stream)) {}
  // Left to itself, the stream would publish the part that it has.
  ~S3Upload() override { std::ignore = stream_->Abort(); }

  void append(std::string_view bytes) override { check(stream_->Write(bytes)); }
  void finish() override { check(stream_->Close()); }

 private:
  std::shared_ptr<arrow::io::OutputStream> stream_;
};

class S3Store final : public storage::ObjectStore {
 public:
  explicit S3Store(Tell tell) : patience_(std::make_shared<Patience>(tell)) {
    arrow::fs::S3GlobalOptions options = arrow::fs::S3GlobalOptions::Defaults();
    options.install_sigpipe_handler = true;
    check(arrow::fs::Initialize({trusted_certificates(), "/etc/ssl/certs"}));
    check(arrow::fs::InitializeS3(options));
    // Finalizing needs statics that come with Arrow's first client, so it must be registered after those.
    arrow::fs::S3Options unused = arrow::fs::S3Options::Anonymous();
    unused.region = "us-east-1";
    checked(arrow::fs::S3FileSystem::Make(unused));
    static_cast<void>(std::atexit([] { std::ignore = arrow::fs::EnsureS3Finalized(); }));
  }

  Kind kind_of(const std::string& path) override {
    const arrow::fs::FileInfo found = checked(bucket_of(path).GetFileInfo(path));
    return found.IsFile() ? Kind::kObject : found.IsDirectory() ? Kind::kFolder : Kind::kNothing;
  }

  std::unique_ptr<Object> open(const std::string& path) override {
    if (path.find('/') == std::string::npos) return nullptr;
    auto file = bucket_of(path).OpenInputFile(path);
    if (arrow::internal::ErrnoFromStatus(file.status()) == ENOENT) return nullptr;
    return std::make_unique<S3Object>(checked(std::move(file)));
  }

  std::unique_ptr<Upload> create(const std::string& path) override {
    return std::make_unique<S3Upload>(checked(bucket_of(path).OpenOutputStream(path)));
  }

  std::vector<storage::Entry> list(const std::string& folder) override {
    arrow::fs::FileSelector selector;
    selector.base_dir = folder;
    selector.allow_not_found = true;
    std::vector<storage::Entry> entries;
    for (const arrow::fs::FileInfo& found : checked(bucket_of(folder).GetFileInfo(selector))) {
      entries.push_back({found.base_name(), found.IsDirectory(),
                         static_cast<std::uint64_t>(std::max<std::int64_t>(found.size(), 0)),
                         found.mtime().time_since_epoch().count()});
    }
    return entries;
  }

  void copy(const std::string& from, const std::string& to) override {
    check(bucket_of(to).CopyFile(from, to));
  }

  void remove(const std::string& path) override {
    const Kind kind = kind_of(path);
    if (kind == Kind::kObject) check(bucket_of(path).DeleteFile(path));
    if (kind == Kind::kFolder) check(bucket_of(path).DeleteDir(path));
  }

 private:
  // Each bucket may lie in another region, which Arrow asks for unless it is told.
  arrow::fs::S3FileSystem& bucket_of(const std::string& path) {
    const std::string name = path.substr(0, path.find('/'));
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<arrow::fs::S3FileSystem>& bucket = buckets_[name];
    if (bucket) return *bucket;
    const std::string region = setting(setting("AWS_REGION").empty() ? "AWS_DEFAULT_REGION" : "AWS_REGION");
    arrow::fs::S3Options options = checked(
        arrow::fs::S3Options::FromUri("s3://" + arrow::util::UriEscape(name) +
                                      (region.empty() ? "" : "?region=" + arrow::util::UriEscape(region))));
    options.retry_strategy = patience_;
    options.connect_timeout = 5;
    options.request_timeout = 30;
    options.background_writes = false;
    options.allow_delayed_open = true;
    bucket = checked(arrow::fs::S3FileSystem::Make(options, arrow::io::IOContext(pool())));
    return *bucket;
  }

  std::shared_ptr<Patience> patience_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<arrow::fs::S3FileSystem>> buckets_;
};

std::unique_ptr<storage::ObjectStore> open_s3(Tell tell) { return std::make_unique<S3Store>(tell); }

}  // namespace
}  // namespace lockstep::data::formats

lockstep::storage::OpenObjectStore* const lockstep_s3_1 = lockstep::data::formats::open_s3;
