#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/export/model_version.h"

namespace lockstep::exports {

// Follows the exports in a folder, and in its exports/ if it is a run's. A whole export begins a new line of
// versions, and a delta counts only if its chain leads back into the current line. Of several that are new at
// once, the last by name wins.
class ExportWatch {
 public:
  // It hears once of each export that is damaged, or that a gap keeps from being used.
  using Refuse = std::function<void(const Error&)>;

  ExportWatch(const std::string& folder, std::optional<Version> start, Refuse refuse);

  // Returns whether there is a newer version now.
  bool look();
  const std::optional<Version>& latest() const { return latest_; }
  // Any version that the exports there can make. Throws for another.
  Version find(const std::string& checksum) const;

 private:
  enum class State : std::uint8_t { kNew, kInGap, kPassed, kRefused };
  struct Known {
    Link link;
    State state = State::kNew;
    std::int64_t changed = 0;
    std::string fault;
    std::chrono::steady_clock::time_point read_at;
  };
  using Chain = std::vector<Known*>;  // The oldest first.

  void list();
  void read(const std::string& folder, std::int64_t changed);
  void refuse(Known& known, const Error& error);
  Chain best_chain();
  bool take(const Chain& chain);

  std::string folder_;
  Refuse refuse_;
  std::optional<Version> base_;  // Of the current line.
  std::optional<Version> latest_;
  std::map<std::string, Known> known_;  // By folder.
  std::vector<Known*> reachable_;       // As best_chain() last found.
  bool has_looked_ = false;
};

}  // namespace lockstep::exports
