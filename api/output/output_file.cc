#include "api/output/output_file.h"

#include <filesystem>

#include "api/output/export_folder.h"
#include "api/output/run_files.h"
#include "base/storage/paths.h"
#include "store/checkpoint/checkpoint.h"
#include "store/checkpoint/safetensors.h"

namespace lockstep::output {
namespace {

namespace fs = std::filesystem;

// With every link followed, even a last one that leads to nothing yet.
fs::path real_path(fs::path path) {
  constexpr int kMostLinks = 40;
  if (storage::is_in_bucket(path.native())) return storage::full_path(path);
  std::error_code ignored;
  for (int links = 0; links < kMostLinks && fs::is_symlink(path, ignored); ++links)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

// Such as /dev/stdout, which may lead to a regular file that the shell has open.
bool is_stream(const fs::path& path) {
  std::error_code ignored;
  const std::string text = storage::full_path(path);
  return fs::is_other(path, ignored) || text.starts_with("/dev/std") || text.starts_with("/dev/fd/") ||
         text.starts_with("/proc/");
}

// Its path from the folder on, or an empty one if it lies elsewhere.
fs::path path_within(const fs::path& folder, const fs::path& target) {
  const fs::path inside = target.lexically_relative(real_path(folder));
  return inside.empty() || *inside.begin() == ".." ? fs::path() : inside;
}

// The folder may hold a link to it, or to a folder that it lies in.
bool lies_in_input(const fs::path& folder, const fs::path& target) {
  if (!path_within(folder, target).empty()) return true;
  std::error_code code;
  for (fs::recursive_directory_iterator entry(folder, code), end; !code && entry != end;
       entry.increment(code)) {
    if (std::error_code ignored; entry->is_symlink(ignored) && !path_within(entry->path(), target).empty())
      return true;
  }
  return false;
}

bool holds_predictions(const fs::path& path, const std::string& own_header) {
  const std::string head = storage::real_files().head_of(path).value_or("");
  const std::string header = "," + head.substr(0, head.find('\n'));
  return !own_header.empty() && header.ends_with("," + own_header);
}

// Predictions may be kept in a run's or an export's folder, under a name that Lockstep does not use.
bool belongs_to(const fs::path& folder, const fs::path& target, const std::string& header) {
  const fs::path inside = path_within(folder, target);
  if (inside.empty()) return false;
  return is_run_entry(*inside.begin()) ||
         (storage::real_files().exists(target) && !holds_predictions(target, header));
}

bool holds_results(const fs::path& folder) {
  return holds_an_export(folder) || !checkpoint::CheckpointDir(storage::real_files(), folder).steps().empty();
}

}  // namespace

void refuse_to_overwrite(const std::string& file, const std::string& run,
                         const std::vector<std::string>& data, const std::string& header) {
  if (file.empty()) return;
  const std::string model = model_path(run);
  const auto refuse = [&](const std::string& cause) {
    throw bad_input({file}, cause, "give -o another file");
  };
  const fs::path target = real_path(file);
  const fs::path folder =
      real_path(fs::path(storage::is_in_bucket(model) ? model : fs::absolute(model).string()).parent_path());
  storage::Files& files = storage::real_files();
  if (files.is_folder(file)) refuse("this is a folder, not a file");
  const bool is_weights = target.parent_path() == folder && is_run_entry(target.filename()) &&
                          checkpoint::has_lockstep_header(storage::real_files(), target);
  if (is_weights || storage::is_same_place(model, file)) refuse("the output would overwrite an input");
  for (const std::string& input : data) {
    if (storage::is_same_place(input, file)) refuse("the output would overwrite an input");
    if (files.is_folder(input) && lies_in_input(input, target))
      refuse("the output would overwrite an input, or become one: it lies in the folder " + input);
  }
  if (is_stream(file)) return;
  // An export belongs to the run whose folder it lies in.
  std::vector<fs::path> folders;
  if (files.is_folder(run) || holds_results(folder)) folders.push_back(folder);
  if (holds_an_export(folder) && holds_results(folder.parent_path())) folders.push_back(folder.parent_path());
  for (const fs::path& each : folders) {
    if (belongs_to(each, target, header))
      refuse("the output would take the place of a file of the run in " + each.string());
  }
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (is_stream(path_)) {
    stream_.open(path_, std::ios::binary | std::ios::app);
  } else {
    replacement_.emplace(storage::real_files(), real_path(path_)).use_unique_draft();
    stream_.open(replacement_->draft(), std::ios::binary);
  }
  if (!stream_) throw bad_input({path_}, os_failure("create", path_).cause());
  if (replacement_) replacement_->protect();
}

void OutputFile::commit() {
  stream_.close();
  if (!stream_) throw os_failure("write", path_);
  if (replacement_) replacement_->commit();
}

}  // namespace lockstep::output
