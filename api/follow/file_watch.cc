#include "api/follow/file_watch.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/log.h"
#include "base/printable.h"
#include "base/storage/descriptor.h"
#include "base/storage/paths.h"
#include "base/text.h"

namespace lockstep::follow {
namespace {

using namespace std::chrono_literals;

constexpr auto kSettled = 2s;
constexpr auto kSettledWithoutLineEnd = 30s;

bool is_named_as_unfinished(const std::string& name) {
  constexpr std::array kEndings{".tmp",        ".temp",       ".part",      ".partial", ".filepart",
                                ".inprogress", ".crdownload", "._copying_", "~"};
  return name.starts_with('.') || name.starts_with('_') ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return lower(name).ends_with(ending); });
}

// Linux refuses a lease to read a file that is open for writing. On another user's file it cannot tell, and
// over the network it refuses for other reasons too.
bool has_a_writer(const storage::Descriptor& file) {
  struct statfs system{};
  if (::fstatfs(file.get(), &system) != 0 || system.f_type == NFS_SUPER_MAGIC ||
      system.f_type == SMB2_SUPER_MAGIC || system.f_type == CIFS_SUPER_MAGIC)
    return false;
  ::fcntl(file.get(), F_SETSIG, SIGURG);  // Were the lease broken, the usual signal would kill this process.
  if (::fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  ::fcntl(file.get(), F_SETLEASE, F_UNLCK);
  return false;
}

// Any other format shows by itself whether it has been cut short.
bool stops_within_a_line(const storage::Descriptor& file, std::uint64_t size) {
  std::array<char, 256> tail{};
  const std::uint64_t wanted = std::min<std::uint64_t>(size, tail.size());
  const ssize_t count = ::pread(file.get(), tail.data(), wanted, static_cast<off_t>(size - wanted));
  if (count <= 0) return false;
  const std::string_view end(tail.data(), static_cast<std::size_t>(count));
  const auto is_binary = [](unsigned char byte) { return byte < '\t'; };
  return std::ranges::none_of(end, is_binary) && end.back() != '\n' && end.back() != '\r';
}

// An object appears only once it is whole.
bool is_whole(const PartFile& file, std::chrono::nanoseconds unchanged_for) {
  if (storage::is_in_bucket(file.path)) return true;
  if (unchanged_for < kSettled) return false;
  const storage::Descriptor opened(::open(file.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(file.entry.changed);
  return !has_a_writer(opened) && (std::max(age, unchanged_for) >= kSettledWithoutLineEnd ||
                                   !stops_within_a_line(opened, file.entry.size));
}

// All that data.train matches now, but for files whose names say that they are unfinished, those that are
// held out, and the job's own output.
std::vector<PartFile> files_in_view(const Job& job) {
  std::vector<PartFile> files;
  for (const std::string& pattern : job.data.train) {
    for (PartFile& found : data::files::matches_of(pattern)) {
      std::ranges::move(
          found.entry.is_folder ? data::files::part_files_in(found.path) : std::vector{std::move(found)},
          std::back_inserter(files));
    }
  }
  std::set<std::string> passed(job.data.test.begin(), job.data.test.end());
  passed.insert(job.data.valid.files.begin(), job.data.valid.files.end());
  std::erase_if(files, [&](const PartFile& file) {
    return file.entry.size == 0 || is_named_as_unfinished(file.entry.name) ||
           file.path.starts_with(job.output.dir + "/") || !passed.insert(file.path).second;
  });
  std::ranges::sort(files, {}, &PartFile::path);
  return files;
}

}  // namespace

bool awaits_first_file(const Job& job) {
  return job.data.follow && !job.data.replay && files_in_view(job).empty();
}

void expect_a_file(const Job& job) {
  if (awaits_first_file(job))
    throw bad_input(job.origin_of("data.train"), "data.train matches no file yet",
                    "put one there; only run and submit wait for the first");
}

std::vector<PartFile> FileWatch::look() {
  const Clock::time_point now = Clock::now();
  const std::map<std::string, Waiting> before = std::exchange(waiting_, {});
  std::vector<PartFile> whole;
  std::set<Stamp> offered;  // A link gives a file a second path.
  for (PartFile& file : files_in_view(job_)) {
    if (!is_new(file) || (file.entry.inode != 0 && !offered.insert(stamp_of(file)).second)) continue;
    const auto seen = before.find(file.path);
    const bool is_unchanged = seen != before.end() && seen->second.stamp == stamp_of(file);
    const Waiting& waiting = waiting_[file.path] = is_unchanged ? seen->second : Waiting{stamp_of(file), now};
    if (is_whole(file, now - waiting.since)) whole.push_back(std::move(file));
  }
  return whole;
}

bool FileWatch::is_new(const PartFile& file) {
  const auto found = known_.find(file.path);
  if (found == known_.end()) return !learnt_.contains(stamp_of(file));
  Known& known = found->second;
  if (!known.is_learnt) return known.stamp != stamp_of(file);
  if (std::get<1>(std::exchange(known.stamp, stamp_of(file))) != file.entry.size) {
    log_line(
        printable(fmt::format("warning: {}: it has changed since it was learnt from, and is not read again; "
                              "a replay needs it as it was",
                              file.path)));
  }
  // It may yet be renamed.
  if (file.entry.inode != 0) learnt_.insert(known.stamp);
  return false;
}

void FileWatch::note(const Arrival& arrival) {
  for (const PartFile& file : arrival.files) {
    known_[file.path] = {stamp_of(file), arrival.samples > 0};
    if (arrival.samples > 0 && file.entry.inode != 0) learnt_.insert(stamp_of(file));
  }
}

}  // namespace lockstep::follow
