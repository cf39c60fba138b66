#include "coordinator/queue/queue_store.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep::queue {
namespace {

// `entry` is JSON. `finish` numbers the jobs that have ended in that order, and is null for the others.
constexpr Database::Format kFormat{"queue", 0x4c4b5351, kQueueVersion, R"(
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    finish INTEGER,
    entry TEXT NOT NULL) STRICT;
  CREATE INDEX by_finish ON jobs (finish);
  CREATE TABLE submissions (id INTEGER PRIMARY KEY, submission TEXT NOT NULL) STRICT;)"};

std::size_t state_number(const std::string& name) {
  return static_cast<std::size_t>(std::ranges::find(kStateNames, name) - std::begin(kStateNames));
}

std::optional<StoredJob> only(std::vector<StoredJob> jobs) {
  return jobs.empty() ? std::nullopt : std::optional(std::move(jobs[0]));
}

}  // namespace

QueueStore::QueueStore(const std::string& path) : path_(path), database_(path, kFormat) {
  database_.run("PRAGMA journal_mode = WAL", {});  // One sync for each change.
}

std::uint64_t QueueStore::add(const StoredJob& job) {
  std::uint64_t id = 0;
  database_.transact([&] {
    id = database_.single_number("INSERT INTO jobs (key, state, entry) VALUES (?, ?, ?) RETURNING id",
                                 {job.entry.key, name_of(job.entry.state), json_text(stored(job.entry))});
    database_.run("INSERT INTO submissions VALUES (?, ?)", {id, json_text(stored(job.submission))});
  });
  return id;
}

void QueueStore::update(const JobEntry& entry) {
  database_.run(
      "UPDATE jobs SET state = ?, entry = ?, finish = iif(?, (SELECT ifnull(max(finish), 0) + 1 FROM jobs), "
      "NULL) WHERE id = ?",
      {name_of(entry.state), json_text(stored(entry)), std::uint64_t{has_ended(entry.state)}, entry.id});
}

std::optional<StoredJob> QueueStore::find(std::uint64_t id) { return only(select("id = ?", {id})); }
std::optional<StoredJob> QueueStore::find(const std::string& key) { return only(select("key = ?", {key})); }
std::vector<StoredJob> QueueStore::unfinished() { return select("finish IS NULL", {}); }

void QueueStore::each_ended(std::size_t most, const std::function<void(const JobEntry&)>& take) {
  database_.run(
      "SELECT id, key, state, entry FROM jobs WHERE finish IS NOT NULL ORDER BY finish DESC LIMIT ?", {most},
      [&](Database::Row row) { take(entry_in(row)); });
}

StateCounts QueueStore::counts() {
  StateCounts counts{};
  database_.run("SELECT state, count(*) FROM jobs GROUP BY state", {}, [&](Database::Row row) {
    if (const std::size_t state = state_number(row.text(0)); state < counts.size())
      counts[state] = row.number(1);
  });
  return counts;
}

std::vector<StoredJob> QueueStore::select(const char* sql, const std::vector<Database::Value>& values) {
  std::vector<StoredJob> jobs;
  database_.run(
      fmt::format("SELECT id, key, state, entry, submission FROM jobs JOIN submissions USING (id) WHERE {}",
                  sql)
          .c_str(),
      values, [&](Database::Row row) { jobs.push_back({entry_in(row), submission_in(row)}); });
  return jobs;
}

Error QueueStore::damaged(Database::Row row, const char* how) const {
  return bad_input({path_}, fmt::format("the record of job {} is damaged: {}", row.number(0), how));
}

Submission QueueStore::submission_in(Database::Row row) const {
  try {
    return submission_from(parse_json(row.text(4), {path_}));
  } catch (const Json::exception& error) {
    throw damaged(row, error.what());
  }
}

JobEntry QueueStore::entry_in(Database::Row row) const {
  const std::size_t state = state_number(row.text(2));
  if (state == std::size(kStateNames)) throw damaged(row, "its state is unknown");
  try {
    JobEntry entry = entry_from(parse_json(row.text(3), {path_}));
    entry.id = row.number(0);
    entry.key = row.text(1);
    entry.state = static_cast<JobState>(state);
    return entry;
  } catch (const Json::exception& error) {
    throw damaged(row, error.what());
  }
}

}  // namespace lockstep::queue
