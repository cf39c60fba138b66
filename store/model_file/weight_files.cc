#include "store/model_file/weight_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/json.h"
#include "base/text.h"

namespace lockstep::model_file {
namespace {

using WeightMap = std::map<std::string, std::string>;

// It covers the checksum of each tensor's file, so that a file of another model cannot stand in for one.
std::string index_checksum(const WeightMap& weight_map,
                           const std::map<std::string, std::string>& checksum_by_file) {
  Hasher hasher;
  for (const auto& [tensor, file] : weight_map)
    hasher.add(fmt::format("{} {} {}\n", tensor, file, checksum_by_file.at(file)));
  return hasher.digest().hex();
}

}  // namespace

std::string numbered_path(const std::string& path, std::size_t number, std::size_t count) {
  const std::filesystem::path whole(path);
  return whole.parent_path() / fmt::format("{}-{:05}-of-{:05}{}", whole.stem().string(), number + 1, count,
                                           whole.extension().string());
}

bool is_numbered(const std::string& name, const std::string& whole) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  return std::ranges::equal(name, numbered_path(whole, 0, 1), [&](char letter, char wanted) {
    return letter == wanted || (is_digit(letter) && is_digit(wanted));
  });
}

std::vector<std::string> weight_paths(storage::Files& files, const std::string& path) {
  const std::filesystem::path whole(path);
  std::vector<std::string> found;
  if (files.exists(path)) found.push_back(path);
  for (const std::string& name : files.list(whole.has_parent_path() ? whole.parent_path() : ".")) {
    if (is_numbered(name, whole.filename())) found.push_back(whole.parent_path() / name);
  }
  if (files.exists(path + kIndexEnding)) found.push_back(path + kIndexEnding);
  return found;
}

std::vector<std::string> foreign_weight_paths(storage::Files& files, const std::string& path) {
  std::vector<std::string> foreign;
  bool has_own_part = false;
  for (const std::string& each : weight_paths(files, path)) {
    // The index of an earlier release is known only by its parts.
    const bool own = each.ends_with(kIndexEnding)
                         ? has_own_part || files.head_of(each).value_or("").find(checkpoint::kChecksumKey) !=
                                               std::string::npos
                         : checkpoint::has_lockstep_header(files, each);
    has_own_part = has_own_part || (own && each != path);
    if (!own) foreign.push_back(each);
  }
  return foreign;
}

std::string index_text(const std::string& path, const std::vector<NumberedFile>& parts) {
  WeightMap weight_map;
  std::map<std::string, std::string> checksums;
  std::size_t total_size = 0;
  for (std::size_t number = 0; number < parts.size(); ++number) {
    const std::string file = std::filesystem::path(numbered_path(path, number, parts.size())).filename();
    checksums[file] = parts[number].checksum.hex();
    for (const checkpoint::TensorHeader& tensor : parts[number].tensors) {
      weight_map[tensor.name] = file;
      total_size += tensor.bytes();
    }
  }
  const Json metadata = {{"total_size", total_size},
                         {checkpoint::kChecksumKey, index_checksum(weight_map, checksums)}};
  return json_text({{"metadata", metadata}, {"weight_map", weight_map}}, 2) + "\n";
}

WeightFiles::WeightFiles(storage::Files& files, std::string path) : path_(std::move(path)) {
  if (path_.ends_with(kIndexEnding)) {
    read_index(files);
  } else {
    for (const std::string& name : files_.emplace_back(files, path_).names()) file_by_name_[name] = 0;
  }
  for (const checkpoint::SafetensorsFile& file : files_) file.check_own_checksum();
}

void WeightFiles::read_index(storage::Files& files) {
  if (!files.exists(path_)) throw bad_input({path_}, "there is no such file");
  WeightMap weight_map;
  Json recorded;
  try {
    const Json index = parse_json(files.map(path_).text(), {path_});
    index.at("weight_map").get_to(weight_map);
    if (const Json metadata = index.value("metadata", Json()); metadata.contains(checkpoint::kChecksumKey))
      recorded = metadata[checkpoint::kChecksumKey];
  } catch (const Json::exception& error) {
    throw bad_input({path_}, std::string("the index cannot be read: ") + error.what());
  }
  if (weight_map.empty()) throw bad_input({path_}, "the index lists no tensor");
  std::map<std::string, std::size_t> numbers;
  for (const auto& [tensor, file] : weight_map) {
    if (file.empty() || file.starts_with('.') || file.find('/') != std::string::npos)
      throw bad_input({path_},
                      fmt::format("{} is not the name of a file beside the index", quoted_text(file)));
    const auto [known, is_new] = numbers.emplace(file, files_.size());
    if (is_new) files_.emplace_back(files, std::filesystem::path(path_).parent_path() / file);
    file_by_name_[tensor] = known->second;
  }
  if (recorded.is_null()) return;
  std::map<std::string, std::string> checksums;
  for (const auto& [file, number] : numbers)
    checksums[file] = files_[number].metadata(checkpoint::kChecksumKey);
  if (recorded != index_checksum(weight_map, checksums)) {
    throw bad_input({path_},
                    "the index does not match its checksum: it is damaged, or a file is of another model",
                    "restore the model's files from a copy");
  }
}

std::vector<std::string> WeightFiles::names() const {
  std::vector<std::string> names;
  names.reserve(file_by_name_.size());
  for (const auto& [name, file] : file_by_name_) names.push_back(name);
  return names;
}

const checkpoint::SafetensorsFile& WeightFiles::file_of(const std::string& name) const {
  const auto found = file_by_name_.find(name);
  if (found != file_by_name_.end()) return files_[found->second];
  throw bad_input({path_},
                  "the file is damaged, or is not Lockstep's: it lacks the tensor " + quoted_text(name));
}

std::vector<std::string> WeightFiles::table_endings(const std::string& table) const {
  std::vector<std::string> endings;
  while (has(fmt::format("{}.ids.{}", table, endings.size())))
    endings.push_back(fmt::format(".{}", endings.size()));
  if (endings.empty()) endings.emplace_back();
  return endings;
}

}  // namespace lockstep::model_file
