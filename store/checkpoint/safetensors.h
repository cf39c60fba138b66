#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/storage/files.h"

namespace lockstep::checkpoint {

enum class ElementType : std::uint8_t { kF32, kU64, kI64, kF16, kBF16, kF64, kI8, kOther };

struct TensorHeader {
  std::string name;
  ElementType type = ElementType::kF32;
  std::vector<std::size_t> shape;

  // SIZE_MAX if it overflows.
  std::size_t bytes() const;
};

using Metadata = std::map<std::string, std::string>;

// For one pass over a mapped array that begins at `start`: gives back the memory of what has been read from
// `from` to `to`.
void page_out_behind(storage::Files& files, const void* start, const void* from, const void* to);

// In a file's metadata: the hash of the file as it is with zeros for the digits of this value.
inline constexpr const char* kChecksumKey = "lockstep.checksum";

// Whether Lockstep wrote the file, as a model or a shard. It may be damaged.
bool has_lockstep_header(storage::Files& files, const std::string& path);

// Adds mapped bytes to `hasher` and gives its digest. It takes little memory, and counts as progress.
Hash128 hash_mapped(storage::Files& files, const Bytes& mapped, Hasher hasher = {});

// Streams a safetensors file. The same tensors and metadata give the same bytes.
class SafetensorsWriter {
 public:
  // Their data follows in this order. Put the 64-bit tensors first, so that all are aligned.
  SafetensorsWriter(storage::Files& files, const std::string& path, const std::vector<TensorHeader>& tensors,
                    const Metadata& metadata)
      : SafetensorsWriter(files.create(path), tensors, metadata) {}
  // If the metadata has kChecksumKey, finish() fills in its value.
  SafetensorsWriter(std::unique_ptr<storage::FileWriter> file, const std::vector<TensorHeader>& tensors,
                    Metadata metadata);

  void append(const void* data, std::size_t size);
  // Returns the file's checksum, once it is on the disk.
  Hash128 finish();
  std::uint64_t size() const { return size_; }

 private:
  void flush();

  std::unique_ptr<storage::FileWriter> file_;
  std::string pending_;
  Hasher hasher_;
  std::uint64_t flushes_ = 0;
  std::uint64_t size_ = 0;
  std::uint64_t promised_size_ = 0;
  std::optional<std::size_t> checksum_offset_;
};

// A mapped safetensors file. Whatever is missing or malformed is bad_input that names the file.
class SafetensorsFile {
 public:
  SafetensorsFile(storage::Files& files, std::string path);

  const std::string& path() const { return path_; }
  // The whole mapping.
  const Bytes& bytes() const { return whole_; }
  // Of the whole file.
  Hash128 checksum() const { return hash_mapped(*files_, whole_); }
  // Throws if the metadata has a checksum that the file does not match.
  void check_own_checksum() const;

  std::vector<std::string> names() const;
  bool has_metadata(const std::string& key) const { return metadata_.contains(key); }
  const std::string& metadata(const std::string& key) const;
  // Refuses a file of another format, or from a later release.
  void expect_format(const std::string& format, unsigned newest_version) const;

  Array<std::uint64_t> ids(const std::string& name) const;
  Array<float> floats(const std::string& name, const std::vector<std::size_t>& shape) const;
  Bytes data(const TensorHeader& expected) const;
  const std::vector<std::size_t>& shape(const std::string& name) const { return tensor(name).header.shape; }

  // For files from other programs, these two copy some elements: of any type of float, and of U64 or I64.
  void read_floats(const std::string& name, std::size_t first, std::span<float> values) const;
  void read_ids(const std::string& name, std::size_t first, std::span<std::uint64_t> ids) const;

  Error damaged(const std::string& cause) const;

 private:
  struct Tensor {
    TensorHeader header;
    Bytes data;
  };

  const Tensor& tensor(const std::string& name) const;
  Bytes aligned(const Tensor& found) const;
  Bytes elements(const Tensor& found, std::size_t first, std::size_t count) const;

  storage::Files* files_;
  std::string path_;
  Bytes whole_;
  Metadata metadata_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace lockstep::checkpoint
