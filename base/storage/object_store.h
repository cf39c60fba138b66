#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::storage {

// What a folder holds.
struct Entry {
  std::string name;
  bool is_folder = false;
  std::uint64_t size = 0;
  std::int64_t changed = 0;  // In nanoseconds since 1970.
  std::uint64_t inode = 0;   // 0 for an object.
};

// S3, as Arrow's module gives it. Paths are BUCKET/KEY. It is safe from any thread, tries again whatever may
// pass, and then throws std::runtime_error.
class ObjectStore {
 public:
  enum class Kind : std::uint8_t { kNothing, kObject, kFolder };

  class Object {
   public:
    virtual ~Object() = default;
    virtual std::uint64_t size() const = 0;
    // It changes whenever the content does.
    virtual std::string version() const = 0;
    virtual void read(std::uint64_t offset, std::span<char> bytes) const = 0;
  };

  // The object appears whole with finish(), or never.
  class Upload {
   public:
    virtual ~Upload() = default;
    virtual void append(std::string_view bytes) = 0;
    virtual void finish() = 0;
  };

  virtual ~ObjectStore() = default;
  virtual Kind kind_of(const std::string& path) = 0;
  // Null if there is no such object.
  virtual std::unique_ptr<Object> open(const std::string& path) = 0;
  virtual std::unique_ptr<Upload> create(const std::string& path) = 0;
  virtual std::vector<Entry> list(const std::string& folder) = 0;
  // Within the store, which allows that up to 5 GB.
  virtual void copy(const std::string& from, const std::string& to) = 0;
  virtual void remove(const std::string& path) = 0;
};

// `tell` hears why a request is being tried again, once that has taken a while.
using OpenObjectStore = std::unique_ptr<ObjectStore>(void (*tell)(const std::string& cause));

}  // namespace lockstep::storage

// Its number rises with any change to the types above.
extern "C" __attribute__((visibility("default"))) lockstep::storage::OpenObjectStore* const lockstep_s3_1;
