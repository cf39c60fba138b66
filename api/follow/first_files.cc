#include "api/follow/first_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <thread>

#include "api/follow/file_watch.h"
#include "base/arithmetic.h"
#include "base/log.h"
#include "base/printable.h"

namespace lockstep::follow {
namespace {

DataSpec of_files(DataSpec spec, const std::vector<PartFile>& files) {
  spec.train.resize(files.size());
  std::ranges::transform(files, spec.train.begin(), &PartFile::path);
  if (spec.admit) std::ranges::for_each(spec.train, spec.admit);
  return spec;
}

std::vector<PartFile> await_files(const Job& job) {
  constexpr int kLooksInSilence = 12;
  FileWatch watch(job);
  for (int looks = 0;; ++looks) {
    if (std::vector<PartFile> files = watch.look(); !files.empty()) return files;
    if (looks == kLooksInSilence)
      log_line(printable(fmt::format("waiting for a file in {}", fmt::join(job.data.train, ", "))));
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
}

}  // namespace

Beginning load_first_files(const Job& job, const std::function<Dataset(const DataSpec&)>& load) {
  if (job.data.replay) {
    std::vector<Arrival> arrivals = read_arrivals(*job.data.replay);
    return {load(of_files(job.data, arrivals[0].files)), std::move(arrivals)};
  }
  std::vector<PartFile> files = await_files(job);
  std::vector<std::pair<PartFile, Error>> bad;
  // Where most files are bad, the mistake is more likely the job's.
  while (files.size() >= std::max<std::size_t>(bad.size(), 1)) {
    try {
      Beginning beginning{load(of_files(job.data, files))};
      beginning.arrivals = {{files, beginning.dataset.train->size(), beginning.dataset.train_digest.hex()}};
      for (const auto& [file, error] : bad) beginning.arrivals.push_back(set_aside(file, error));
      return beginning;
    } catch (const Error& error) {
      const auto culprit = std::ranges::find(files, error.where().file, &PartFile::path);
      if (error.kind() != Error::Kind::kBadInput || culprit == files.end()) throw;
      bad.emplace_back(*culprit, error);
      files.erase(culprit);
    }
  }
  throw Error(bad[0].second);
}

std::uint64_t last_step_of(const std::vector<Arrival>& arrivals, std::uint64_t batch) {
  if (arrivals.back().stopped_at > 0) return arrivals.back().stopped_at;
  std::uint64_t steps = 0;
  for (const Arrival& arrival : arrivals) steps += ceil_div(arrival.samples, batch);
  return steps;
}

Arrival set_aside(PartFile file, const Error& error) {
  const std::string where = error.where().file == file.path ? error.where().text() : file.path;
  log_line(printable(
      fmt::format("warning: {}: {}; the file is set aside until it changes", where, error.cause())));
  return {.files = {std::move(file)}, .set_aside_because = fmt::format("{}: {}", where, error.cause())};
}

Error changed_since_learnt(const Arrival& arrival) {
  return bad_input(
      {arrival.files.at(0).path},
      arrival.files.size() == 1
          ? "its samples are not those that were recorded"
          : "the samples of the first files, which begin with this one, are not those that were recorded",
      "put the data back as it was, or begin a new run with model.init");
}

}  // namespace lockstep::follow
