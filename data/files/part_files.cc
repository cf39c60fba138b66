#include "data/files/part_files.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <set>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/storage/buckets.h"
#include "base/storage/paths.h"
#include "data/files/unicode.h"

namespace lockstep::data::files {
namespace {

namespace fs = std::filesystem;

// Such a table keeps old and unfinished files beside the current ones.
void refuse_table_with_log(const fs::path& folder) {
  for (const auto& [mark, format] : {std::pair("_delta_log", "a Delta"),
                                     {".hoodie", "a Hudi"},
                                     {"metadata/version-hint.text", "an Iceberg"}}) {
    if (!storage::real_files().exists(folder / mark)) continue;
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
  for (const std::string& path : files) {
    fs::path folder = fs::path(storage::full_path(path)).parent_path();
    try {
      for (; folder != "s3:" && checked.insert(folder).second; folder = folder.parent_path())
        refuse_table_with_log(folder);
    } catch (const storage::StoreError& error) {
      log_debug(error.what());  // A key may be held to the folder of the files.
    }
  }
}

void add_part_files(const fs::path& folder, std::size_t& seen, std::vector<PartFile>& files) {
  constexpr std::size_t kMostEntries = 200'000;  // Links may go round in a circle.
  for (const storage::Entry& entry : storage::entries_of(folder)) {
    if (++seen > kMostEntries)
      throw bad_input({folder}, "a folder of part files may hold 200,000 entries", "name fewer, with a glob");
    const std::string& name = entry.name;
    if (name.starts_with('.') || (name.starts_with('_') && name.find('=') == std::string::npos)) continue;
    if (entry.is_folder) {
      add_part_files(folder / name, seen, files);
    } else if (entry.size != 0) {
      files.push_back({folder / name, entry});
    }
  }
}

// `rest` is what is left of a pattern, from `folder` on.
void add_matches(const fs::path& folder, std::span<const std::string> rest, std::vector<PartFile>& found) {
  if (rest.size() > 1 && rest[0].find_first_of("*?[") == std::string::npos)
    return add_matches(folder / rest[0], rest.subspan(1), found);
  const std::vector<storage::Entry> entries = storage::entries_of(folder);
  const bool is_name = std::ranges::count(entries, rest[0], &storage::Entry::name) > 0;
  for (const storage::Entry& entry : entries) {
    if (is_name ? entry.name != rest[0] : ::fnmatch(rest[0].c_str(), entry.name.c_str(), FNM_PERIOD) != 0)
      continue;
    if (rest.size() == 1) found.push_back({folder / entry.name, entry});
    if (rest.size() > 1 && entry.is_folder) add_matches(folder / entry.name, rest.subspan(1), found);
  }
}

// Tells files apart through links and other paths.
class FileSet {
 public:
  // Whether it is new. So is one that cannot be found, which whoever opens it reports.
  bool add(const std::string& path) {
    if (storage::is_in_bucket(path)) return objects_.insert(storage::full_path(path)).second;
    struct stat status{};
    return ::stat(path.c_str(), &status) != 0 || files_.emplace(status.st_dev, status.st_ino).second;
  }

 private:
  std::set<std::pair<dev_t, ino_t>> files_;
  std::set<std::string> objects_;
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

std::vector<PartFile> part_files_in(const std::string& folder) {
  std::vector<PartFile> files;
  std::size_t seen = 0;
  add_part_files(folder, seen, files);
  std::ranges::sort(files, {}, &PartFile::path);
  return files;
}

std::vector<PartFile> matches_of(const std::string& pattern) {
  const fs::path whole = storage::full_path(pattern);
  std::vector<std::string> parts(whole.begin(), whole.end());
  if (parts.back().empty()) parts.pop_back();
  const bool in_bucket = storage::is_in_bucket(pattern);
  const std::string root = in_bucket ? std::string(storage::kBucketScheme) + parts.at(1) : parts[0];
  const std::span rest = std::span(parts).subspan(in_bucket ? 2 : 1);
  // A key may be held to this folder, and unable to list the one above it.
  if (rest.empty() || storage::real_files().is_folder(whole)) return {{whole, {.is_folder = true}}};
  std::vector<PartFile> found;
  add_matches(root, rest, found);
  std::ranges::sort(found, {}, &PartFile::path);
  return found;
}

std::vector<std::string> with_part_files(const std::vector<std::string>& paths) {
  std::vector<std::string> all;
  for (const std::string& path : paths) {
    if (!storage::real_files().is_folder(path)) {
      all.push_back(path);
      continue;
    }
    const std::vector<PartFile> files = part_files_in(path);
    if (files.empty()) throw bad_input({path}, "it is a folder with no data files");
    std::ranges::transform(files, std::back_inserter(all), &PartFile::path);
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
  for (const fs::path& folder : fs::path(storage::full_path(path)).parent_path()) {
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
