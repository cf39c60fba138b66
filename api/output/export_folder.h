#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "base/storage/folder_lock.h"

// An export's folder. Its description lists its other files with their checksums, and so says which of the
// folder's files are Lockstep's.
namespace lockstep::output {

inline constexpr const char* kExportFormat = "lockstep-export";
inline constexpr unsigned kExportVersion = 2;
inline constexpr unsigned kPackedExportVersion = 3;  // Of one whose rows are not f32.
inline constexpr const char* kDescriptionFile = "model.json";
inline constexpr const char* kSamplesFile = "samples.json";
inline constexpr const char* kTablesFolder = "tables";

// It may be damaged.
bool holds_an_export(const std::string& folder);

// Each throws unless the checksums match. A folder that holds no export passes, and has an empty description.
Json export_description(const std::string& folder);
void check_exported_files(const std::string& folder);

// Removes the export's own files, and the folder if that leaves it empty.
void remove_export(const std::string& folder);

// A new export, which is written in a hidden folder and takes the place of the old one once it is whole.
class ExportDraft {
 public:
  explicit ExportDraft(const std::string& folder);
  ExportDraft(const ExportDraft&) = delete;
  ExportDraft& operator=(const ExportDraft&) = delete;
  ~ExportDraft();

  // Where to write all but the description.
  const std::string& path() const { return draft_; }
  // Adds the checksums to the description and moves everything into place. It changes nothing if a file that
  // is no export's is in the way. Returns the files' names, from the folder on.
  std::vector<std::string> publish(Json description);

 private:
  std::string folder_;
  std::string draft_;
  storage::FolderLock lock_;
};

}  // namespace lockstep::output
