#pragma once

#include <future>
#include <optional>
#include <string>

#include "api/export/model_version.h"

namespace lockstep::exports {

// The exports of output.export_every: a whole one, and then deltas until they have outgrown it. The last two
// whole ones are kept, with their deltas. Their names sort in the order that they were written in.
class ExportSeries {
 public:
  // It goes on from those that are there. `category_texts` is a path, or empty.
  ExportSeries(std::string folder, std::string category_texts, std::optional<char> decimal);

  void add(const checkpoint::Checkpoint& checkpoint);
  // It waits only for the export before, and writes this one on another thread. A failure is a warning.
  void add_soon(const checkpoint::Checkpoint& checkpoint);

  // Removes a series, and leaves any other file.
  static void remove(const std::string& folder);

 private:
  struct Step {
    StoredModel model;
    std::uint64_t number = 0;
  };

  Step open(const checkpoint::Checkpoint& checkpoint) const;
  void write(Step step);
  void take_stock();
  void prune() const;

  std::string folder_;
  std::string category_texts_;
  std::optional<char> decimal_;

  bool knows_folder_ = false;
  std::optional<Version> last_;
  std::uint64_t next_number_ = 0;
  std::uint64_t whole_bytes_ = 0;
  std::uint64_t delta_bytes_ = 0;  // Since that whole one.
  std::uint64_t deltas_ = 0;

  std::future<void> writer_;  // Last, since its end waits for the thread.
};

}  // namespace lockstep::exports
