#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/hash.h"
#include "data/files/appender.h"
#include "data/samples.h"
#include "data/schema.h"

// The sample file of an event log. Each user's events lie in order, once, and a sample is a range of them.
namespace lockstep::data::cache {

class HistoryWriter {
 public:
  // Which of a sample's events are next items to predict.
  enum class Targets : std::uint8_t { kNone, kLast, kWindow };

  // Without a folder, the file stays in memory.
  HistoryWriter(const Schema& schema, Targets targets, const std::string& folder);

  std::uint64_t samples() const { return footer_.samples; }

  // The next events are this user's.
  void begin_user(std::uint64_t user);
  // An id for each of the schema's bags.
  void add_event(std::span<const std::uint64_t> ids);
  // A sample of the user's first `events`.
  void add_sample(std::uint64_t events);

  // Call one of these two last. The first returns the digest of the file that it leaves in the folder.
  Hash128 publish(const Catalogue& catalogue = {});
  std::shared_ptr<const Samples> in_memory();

  // The file is a magic word, the events, the samples, the catalogue's ids and counts, and this.
  struct Footer {
    std::uint64_t columns = 0;
    std::uint64_t longest = 0;
    std::uint64_t targets = 0;
    std::uint64_t events = 0;
    std::uint64_t samples = 0;
    std::uint64_t items = 0;
    std::uint64_t total = 0;  // Of the items' counts.
    std::uint64_t check = 0;  // The hash of all above.
  };

 private:
  void seal(const Catalogue& catalogue);

  std::string folder_;
  Footer footer_;
  files::Appender file_;
  files::Appender samples_;
  std::uint64_t user_ = 0;
  std::uint64_t first_event_ = 0;  // Of that user.
};

bool is_intact_history(const files::File& file, const Hash128& digest);

// Null unless `content` is such a file.
std::shared_ptr<const Samples> open_histories(const std::string& path, const Bytes& content);

}  // namespace lockstep::data::cache
