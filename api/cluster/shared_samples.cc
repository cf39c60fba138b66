#include "api/cluster/shared_samples.h"

#include <filesystem>
#include <set>

#include "base/storage/buckets.h"
#include "base/storage/paths.h"

namespace lockstep::cluster {
namespace {

// A file of samples is named by its content, so one that is there already is the same.
void share(const std::string& folder, std::string& samples) {
  const std::string object = folder / std::filesystem::path(samples).filename();
  if (!storage::real_files().exists(object)) storage::upload(samples, object);
  samples = object;
}

class SharedFeed final : public SampleFeed {
 public:
  SharedFeed(std::shared_ptr<SampleFeed> feed, std::string folder)
      : feed_(std::move(feed)), folder_(std::move(folder)) {}

  std::uint64_t steps() const override { return feed_->steps(); }

  // Those of the generation before may still be read, and any other can be sent again.
  std::vector<Segment> segments_from(std::uint64_t step) override {
    std::vector<Segment> segments = feed_->segments_from(step);
    std::set<std::string> now;
    for (Segment& segment : segments) {
      if (segment.samples.empty()) continue;  // The job has caught up, and reads nothing for now.
      share(folder_, segment.samples);
      now.insert(segment.samples);
    }
    for (const std::string& object : before_last_) {
      if (!now.contains(object) && !last_.contains(object)) storage::real_files().remove(object);
    }
    before_last_ = std::exchange(last_, std::move(now));
    return segments;
  }

 private:
  std::shared_ptr<SampleFeed> feed_;
  std::string folder_;
  std::set<std::string> last_;
  std::set<std::string> before_last_;
};

}  // namespace

std::string shared_folder_of(const Job& job) {
  return storage::is_in_bucket(job.output.dir) ? job.output.dir + "/.lockstep-shared" : "";
}

void share_samples(JobOrder& order) {
  const std::string folder = shared_folder_of(order.job);
  if (folder.empty()) return;
  const std::string arrivals = folder + "/arrivals";
  share(order.feed ? arrivals : folder, order.samples);
  for (std::optional<HeldOut>* held : {&order.valid, &order.test}) {
    if (*held) share(folder, (*held)->samples);
  }
  if (order.feed) order.feed = std::make_shared<SharedFeed>(order.feed, arrivals);
}

}  // namespace lockstep::cluster
