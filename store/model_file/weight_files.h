#pragma once

#include <map>
#include <string>
#include <vector>

#include "store/checkpoint/safetensors.h"

// Tensors in one safetensors file or, as Hugging Face stores a large model, in several with an index.
namespace lockstep::model_file {

inline constexpr const char* kIndexEnding = ".index.json";

// For DIR/model.safetensors: DIR/model-00002-of-00003.safetensors, when `number` is 1 and `count` is 3.
std::string numbered_path(const std::string& path, std::size_t number, std::size_t count);
// Whether a file is named as one of those of a file named `whole`.
bool is_numbered(const std::string& name, const std::string& whole);
// The paths that exist of `path`, its numbered files and, last, its index.
std::vector<std::string> weight_paths(storage::Files& files, const std::string& path);
// Those of weight_paths() that Lockstep did not write.
std::vector<std::string> foreign_weight_paths(storage::Files& files, const std::string& path);

struct NumberedFile {
  std::vector<checkpoint::TensorHeader> tensors;
  Hash128 checksum;
};
// The index of the numbered files of `path`.
std::string index_text(const std::string& path, const std::vector<NumberedFile>& parts);

class WeightFiles {
 public:
  // `path` is a file's, or an index's. It reads every file that has a checksum, and throws unless they match.
  WeightFiles(storage::Files& files, std::string path);

  // Never empty.
  const std::vector<checkpoint::SafetensorsFile>& all() const { return files_; }
  bool has_checksums() const { return files_[0].has_metadata(checkpoint::kChecksumKey); }
  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return file_by_name_.contains(name); }
  // Throws if none has the tensor.
  const checkpoint::SafetensorsFile& file_of(const std::string& name) const;
  // How the names of a table's tensors end: in nothing if it is whole, else in ".0", ".1" and so on.
  std::vector<std::string> table_endings(const std::string& table) const;

 private:
  void read_index(storage::Files& files);

  std::string path_;
  std::vector<checkpoint::SafetensorsFile> files_;
  std::map<std::string, std::size_t> file_by_name_;
};

}  // namespace lockstep::model_file
