#include "api/output/export_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <ranges>

#include "api/output/run_files.h"
#include "base/log.h"
#include "job/hub/hub_model.h"
#include "store/model_file/decimal_note.h"
#include "store/model_file/delta_file.h"
#include "store/model_file/model_file.h"
#include "store/model_file/weight_files.h"

namespace lockstep::output {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExportDraft = ".lockstep-export";
// In the draft: the old export's description, from the moment that its files begin to be replaced.
constexpr const char* kReplacedDescription = "replaced.json";
constexpr const char* kExportAgain = "restore it from a copy, or export the model again to another folder";

std::string file_checksum(const fs::path& path) {
  return checkpoint::hash_mapped(storage::real_files(), storage::real_files().map(path)).hex();
}

std::string description_checksum(Json description) {
  description.erase("checksum");
  const std::string text = json_text(description);
  return hash128(text.data(), text.size()).hex();
}

bool is_description(const fs::path& path) {
  return storage::real_files().head_of(path).value_or("").find(fmt::format("\"{}\"", kExportFormat)) !=
         std::string::npos;
}

// Empty unless the file is an export's description and can be parsed.
Json read_description(const fs::path& path) {
  if (!is_description(path)) return Json::object();
  try {
    const Json description = parse_json(storage::real_files().map(path).text(), {path});
    return description.is_object() ? description : Json::object();
  } catch (const Json::exception&) {
    return Json::object();
  }
}

// The files in a folder that are named as an export's are, but for its description.
std::vector<std::string> named_as_exported(const fs::path& folder) {
  storage::Files& files = storage::real_files();
  std::vector<std::string> names;
  for (const std::string& name : files.list(folder / kTablesFolder)) {
    if (name.ends_with(".parquet")) names.push_back(fs::path(kTablesFolder) / name);
  }
  for (const std::string& path : model_file::weight_paths(files, folder / model_file::kModelFile))
    names.push_back(fs::path(path).filename());
  std::vector<const char*> others{model_file::kDeltaFile, model_file::kDecimalCommaFile, kSamplesFile,
                                  kCategoryTextsFile, hub::kTokenizerFile};
  others.insert(others.end(), hub::kSmallFiles.begin(), hub::kSmallFiles.end());
  for (const char* name : others) {
    if (files.exists(folder / name)) names.emplace_back(name);
  }
  return names;
}

// Whether a description shows that Lockstep wrote this file of its folder, which is not one of the weights'.
bool describes(const Json& description, const fs::path& folder, const std::string& name) {
  if (description.contains("files")) {
    const Json& listed = description["files"];
    return listed.contains(name) && storage::real_files().head_of(folder / name) &&
           listed[name] == file_checksum(folder / name);
  }
  // Release 0.1.0 gave no checksums.
  const Json tables = description.value("tables", Json::object());
  return (name == kSamplesFile && !description.empty()) ||
         std::ranges::any_of(tables.items(), [&](const auto& table) {
           return table.value().contains("parquet") && table.value()["parquet"] == name;
         });
}

// Of the export that has its description at `described`.
std::vector<std::string> own_files(const fs::path& folder, const fs::path& described) {
  if (!is_description(described)) return {};
  const Json description = read_description(described);
  const std::vector<std::string> weights =
      model_file::weight_paths(storage::real_files(), folder / model_file::kModelFile);
  const std::vector<std::string> foreign_weights =
      model_file::foreign_weight_paths(storage::real_files(), folder / model_file::kModelFile);
  std::vector<std::string> names = named_as_exported(folder);
  std::erase_if(names, [&](const std::string& name) {
    const std::string path = folder / name;
    if (fs::is_symlink(path)) return true;
    if (std::ranges::count(weights, path) > 0) return std::ranges::count(foreign_weights, path) > 0;
    return !describes(description, folder, name);
  });
  return names;
}

Error in_the_way(const fs::path& folder, const std::string& name) {
  return bad_input(
      {folder},
      holds_an_export(folder)
          ? fmt::format("its {} is not the file that an export wrote, and would be overwritten", name)
          : fmt::format("this folder is not an export, and its {} would be overwritten", name),
      "move that file away, or give -o another folder");
}

void refuse_foreign_in_the_way(const fs::path& folder, const fs::path& draft,
                               const std::vector<std::string>& own) {
  const auto is_there = [](const fs::path& path) {
    return fs::is_symlink(path) || storage::real_files().exists(path);
  };
  // Weights and notes on them would be read as the new export's, even if they were not overwritten.
  std::vector<std::string> names = named_as_exported(draft);
  for (const std::string& path :
       model_file::weight_paths(storage::real_files(), folder / model_file::kModelFile))
    names.push_back(fs::path(path).filename());
  names.emplace_back(model_file::kDecimalCommaFile);
  for (const std::string& name : names) {
    if (is_there(folder / name) && std::ranges::count(own, name) == 0) throw in_the_way(folder, name);
  }
  if (is_there(folder / kDescriptionFile) && !holds_an_export(folder))
    throw in_the_way(folder, kDescriptionFile);
  if (is_there(draft / kTablesFolder) && storage::real_files().head_of(folder / kTablesFolder))
    throw in_the_way(folder, kTablesFolder);
}

// Once it has begun, another call can finish what a crash cut short.
bool is_being_installed(const fs::path& draft) {
  return storage::real_files().exists(draft / kReplacedDescription);
}

// The old description leaves first and the new one comes last, so a folder that has one is whole.
void install(const fs::path& folder, const fs::path& draft) {
  storage::Files& files = storage::real_files();
  const Json listed = read_description(draft / kDescriptionFile).value("files", Json::object());
  if (!is_being_installed(draft)) {
    refuse_foreign_in_the_way(folder, draft, own_files(folder, folder / kDescriptionFile));
    if (holds_an_export(folder)) {
      files.rename(folder / kDescriptionFile, draft / kReplacedDescription);
    } else {
      files.replace(draft / kReplacedDescription, "");
    }
  }
  const auto move_in = [&](const std::string& name, const std::optional<storage::FileAccess>& access) {
    if (access) files.set_access(draft / name, *access);
    files.make_folders((folder / name).parent_path());
    files.rename(draft / name, folder / name);
  };
  if (files.exists(draft / kDescriptionFile)) {
    const std::vector<std::string> old = own_files(folder, draft / kReplacedDescription);
    // A file with a new name, such as a part of weights that were whole, gets the old weights' access.
    const std::vector<std::string> weights = model_file::weight_paths(files, folder / model_file::kModelFile);
    const std::optional<storage::FileAccess> access_of_weights =
        weights.empty() ? std::nullopt : files.access_of(weights[0]);
    for (const std::string& name : std::views::reverse(old)) {
      if (listed.contains(name)) continue;
      files.remove(folder / name);
      if (name.starts_with(kTablesFolder)) files.remove_if_empty(folder / kTablesFolder);
    }
    for (const std::string& name : named_as_exported(draft)) {
      const std::optional<storage::FileAccess> access = files.access_of(folder / name);
      move_in(name, access ? access : access_of_weights);
    }
    move_in(kDescriptionFile, files.access_of(draft / kReplacedDescription));
  }
  files.remove(draft);
}

}  // namespace

bool holds_an_export(const std::string& folder) {
  return is_description(fs::path(folder) / kDescriptionFile);
}

Json export_description(const std::string& folder) {
  if (!holds_an_export(folder)) return Json::object();
  const fs::path path = fs::path(folder) / kDescriptionFile;
  Json description = read_description(path);
  const bool predates_checksums =
      !description.empty() && !description.contains("checksum") && !description.contains("files");
  if (!predates_checksums && description.value("checksum", Json()) != description_checksum(description))
    throw bad_input({path}, "the file is damaged: it does not match its checksum", kExportAgain);
  return description;
}

void check_exported_files(const std::string& folder) {
  const Json listed = export_description(folder).value("files", Json::object());
  for (const auto& file : listed.items()) {
    const fs::path path = fs::path(folder) / file.key();
    if (!storage::real_files().exists(path)) throw bad_input({path}, "there is no such file", kExportAgain);
    if (file.value() != file_checksum(path))
      throw bad_input({path}, "the file is damaged: it does not match its checksum", kExportAgain);
  }
}

// The description goes last, so that a crash leaves the rest recognisable.
void remove_export(const std::string& folder) {
  if (!holds_an_export(folder)) return;
  storage::Files& files = storage::real_files();
  const fs::path root = folder;
  for (std::vector<std::string> names = own_files(root, root / kDescriptionFile); !names.empty();
       names.pop_back()) {
    files.remove(root / names.back());
    if (names.back().starts_with(kTablesFolder)) files.remove_if_empty(root / kTablesFolder);
  }
  files.remove(root / kDescriptionFile);
  files.remove_if_empty(folder);
}

ExportDraft::ExportDraft(const std::string& folder)
    : folder_(folder),
      draft_(fs::path(folder) / kExportDraft),
      lock_(folder, {{folder}, "another run or export is using this folder now", "-o"}) {
  if (is_being_installed(draft_)) install(folder_, draft_);
  storage::real_files().remove(draft_);
  storage::real_files().make_folders(draft_);
  // The files that it will replace may be private.
  std::error_code ignored;
  fs::permissions(draft_, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, ignored);
}

ExportDraft::~ExportDraft() {
  try {
    if (lock_.is_held() && !is_being_installed(draft_)) storage::real_files().remove(draft_);
  } catch (const Error& error) {
    log_debug(error.what());  // The next export clears it.
  }
}

std::vector<std::string> ExportDraft::publish(Json description) {
  std::vector<std::string> names = named_as_exported(draft_);
  std::map<std::string, std::string> checksums;
  for (const std::string& name : names) checksums[name] = file_checksum(fs::path(draft_) / name);
  description["files"] = checksums;
  const std::string checksum = description_checksum(description);
  description["checksum"] = checksum;
  storage::real_files().replace(fs::path(draft_) / kDescriptionFile, json_text(description, 2) + "\n");
  if (!lock_.is_held())
    throw Error(Error::Kind::kFailure, {folder_}, "the folder was removed or renamed", {});
  install(folder_, draft_);
  names.emplace_back(kDescriptionFile);
  return names;
}

}  // namespace lockstep::output
