#include "data/files/part_files.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "data/files/unicode.h"

namespace lockstep::data::files {
namespace {

namespace fs = std::filesystem;

// Such a table keeps old and unfinished files beside the current ones.
void refuse_table_with_log(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& [mark, format] : {std::pair("_delta_log", "a Delta"),
                                     {".hoodie", "a Hudi"},
                                     {"metadata/version-hint.text", "an Iceberg"}}) {
    if (!fs::exists(folder / mark, ignored)) continue;
    throw bad_input(
        {folder},
        fmt::format("it is {} table, whose files may hold rows that were deleted or replaced", format),
        "write the table's current rows to a folder of plain Parquet files");
  }
}

// One file that is named is read as it is.
void refuse_parts_of_tables(const std::vector<std::string>& files, bool are_from_a_folder) {
  if (files.size() == 1 && !are_from_a_folder) return;
  std::set<fs::path> checked;
  std::error_code ignored;
  for (const std::string& path : files) {
    fs::path folder = fs::absolute(path, ignored).lexically_normal().parent_path();
    for (; checked.insert(folder).second; folder = folder.parent_path()) refuse_table_with_log(folder);
  }
}

void add_part_files(const fs::path& folder, std::size_t& seen, std::vector<std::string>& files) {
  constexpr std::size_t kMostEntries = 200'000;  // Links may go round in a circle.
  std::error_code code;
  for (fs::directory_iterator entry(folder, code), end; !code && entry != end; entry.increment(code)) {
    if (++seen > kMostEntries)
      throw bad_input({folder}, "a folder of part files may hold 200,000 entries", "name fewer, with a glob");
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || (name.starts_with('_') && name.find('=') == std::string::npos)) continue;
    std::error_code unknown;
    if (entry->is_directory(unknown)) {
      add_part_files(entry->path(), seen, files);
    } else if (entry->file_size(unknown) != 0) {
      files.push_back(entry->path());
    }
  }
  if (code) throw bad_input({folder}, "cannot list it: " + code.message());
}

// Tells files apart through links and other paths.
class FileSet {
 public:
  // Whether it is new. So is one that cannot be found, which whoever opens it reports.
  bool add(const std::string& path) {
    struct stat status{};
    return ::stat(path.c_str(), &status) != 0 || files_.emplace(status.st_dev, status.st_ino).second;
  }

 private:
  std::set<std::pair<dev_t, ino_t>> files_;
};

void refuse_packed_twins(const std::vector<std::string>& train, const std::vector<std::string>& held_out) {
  const auto unpacked = [](const std::string& path) {
    return path.ends_with(".gz") || path.ends_with(".zst") ? path.substr(0, path.rfind('.')) : path;
  };
  std::map<std::string, std::string> paths;
  for (const std::string& path : held_out) paths.emplace(unpacked(path), path);
  for (const std::string& path : train) {
    const auto [twin, is_new] = paths.emplace(unpacked(path), path);
    if (!is_new && twin->second != path) {
      throw bad_input({path}, fmt::format("it seems to hold the rows of {} again", twin->second),
                      "leave one of them out of data.train, or rename it if its rows are others");
    }
  }
}

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const bool is_escape =
        text[at] == '%' && at + 2 < text.size() &&
        std::from_chars(&text[at + 1], &text[at + 2] + 1, byte, 16).ptr == &text[at + 2] + 1;
    plain += is_escape ? static_cast<char>(byte) : text[at];
    at += is_escape ? 2 : 0;
  }
  return is_utf8(plain) ? plain : std::string(text);
}

}  // namespace

std::vector<std::string> with_part_files(const std::vector<std::string>& paths) {
  std::vector<std::string> all;
  for (const std::string& path : paths) {
    std::error_code ignored;
    if (!fs::is_directory(path, ignored)) {
      all.push_back(path);
      continue;
    }
    std::vector<std::string> files;
    std::size_t seen = 0;
    add_part_files(path, seen, files);
    if (files.empty()) throw bad_input({path}, "it is a folder with no data files");
    std::ranges::sort(files);
    all.insert(all.end(), files.begin(), files.end());
  }
  return all;
}

std::vector<std::string> files_to_read(const std::vector<std::string>& paths) {
  if (paths.empty()) throw bad_input({}, "no data file is named");
  std::vector<std::string> files = with_part_files(paths);
  refuse_parts_of_tables(files, files != paths);
  return files;
}

std::vector<std::string> distinct_files(const std::vector<std::string>& paths) {
  FileSet seen;
  std::vector<std::string> distinct;
  std::ranges::copy_if(paths, std::back_inserter(distinct),
                       [&](const std::string& path) { return seen.add(path); });
  return distinct;
}

std::vector<std::string> keep_files_apart(DataSpec& spec) {
  for (auto* paths : {&spec.train, &spec.test, &spec.valid.files}) {
    refuse_parts_of_tables(*paths, spec.names_a_folder);
    *paths = distinct_files(*paths);
  }
  std::vector<std::string> held_out = spec.test;
  held_out.insert(held_out.end(), spec.valid.files.begin(), spec.valid.files.end());
  FileSet seen;
  for (const std::string& path : held_out) seen.add(path);
  std::vector<std::string> train;
  std::vector<std::string> lines;
  for (const std::string& path : spec.train) {
    if (seen.add(path)) {
      train.push_back(path);
    } else {
      lines.push_back(path + ": it is for testing or validation, and so is left out of data.train");
    }
  }
  if (train.empty() && !lines.empty()) {
    throw bad_input(
        spec.origin_of("data.train"),
        fmt::format("{} is for testing or validation too, which leaves no file to train on",
                    spec.train.front()),
        "set aside some of its rows with data.holdout, or measure a model on it with lockstep eval");
  }
  spec.train = std::move(train);
  refuse_packed_twins(spec.train, held_out);
  return lines;
}

std::vector<FolderKey> folder_keys(const std::string& path) {
  std::vector<FolderKey> keys;
  std::error_code ignored;
  for (const fs::path& folder : fs::absolute(path, ignored).lexically_normal().parent_path()) {
    const std::string_view name = folder.native();
    const std::size_t equals = name.find('=');
    if (equals == 0 || equals == std::string_view::npos || !is_utf8(name)) continue;
    const std::string value = percent_decoded(name.substr(equals + 1));
    keys.push_back(
        {percent_decoded(name.substr(0, equals)), value == "__HIVE_DEFAULT_PARTITION__" ? "" : value});
  }
  return keys;
}

}  // namespace lockstep::data::files
