#pragma once

#include <string>
#include <vector>

#include "base/storage/object_store.h"
#include "data/spec.h"

// Which files some paths stand for, and what their folders say of them.
namespace lockstep::data::files {

struct PartFile {
  std::string path;
  storage::Entry entry;
};

// At any depth, sorted bytewise. Names that start with "." or "_", such as _SUCCESS, and empty files are
// passed over.
std::vector<PartFile> part_files_in(const std::string& folder);
// The files and folders that a glob matches, sorted bytewise. A name wins over its reading as a pattern.
std::vector<PartFile> matches_of(const std::string& pattern);

// The paths, with each folder replaced by its part files. A folder with none is bad input.
std::vector<std::string> with_part_files(const std::vector<std::string>& paths);
// The same, but it refuses a table whose log says which of its files count, and so does keep_files_apart().
std::vector<std::string> files_to_read(const std::vector<std::string>& paths);

// Each file once, under the first of its paths.
std::vector<std::string> distinct_files(const std::vector<std::string>& paths);
// Names each file once in each list, and takes test and validation files out of the training files. Returns
// a line about each of those.
std::vector<std::string> keep_files_apart(DataSpec& spec);

// Hive and Spark keep a column that they partition by in the folders' names alone, as in day=3/.
struct FolderKey {
  std::string name;
  std::string value;

  static auto fields(auto& self) { return std::tie(self.name, self.value); }
};

// From the outermost folder.
std::vector<FolderKey> folder_keys(const std::string& path);

}  // namespace lockstep::data::files
