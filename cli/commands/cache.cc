#include "cli/commands/cache.h"

#include <fmt/format.h>

#include "api/evaluation/reports.h"
#include "base/storage/cache_folder.h"
#include "base/text.h"

namespace lockstep {

void show_cache(bool clear, const Output& output) {
  const auto words = [](const storage::CacheSize& size) {
    return fmt::format("{}, {:.1f} MB", counted(size.files, "file"), static_cast<double>(size.bytes) / 1e6);
  };
  const std::string folder = storage::cache_folder();
  const storage::CacheSize removed = clear ? storage::clear_cache(folder) : storage::CacheSize{};
  const storage::CacheSize size = storage::cache_size(folder);
  Json json = {{"folder", folder}, {"files", size.files}, {"bytes", size.bytes}};
  if (!clear) return report(output, json, fmt::format("{}: {}\n", folder, words(size)));
  json.update({{"removed_files", removed.files}, {"removed_bytes", removed.bytes}});
  report(output, json,
         fmt::format("{}: removed {}{}\n", folder, words(removed),
                     size.files > 0 ? fmt::format("; kept {}, in use", words(size)) : ""));
}

}  // namespace lockstep
