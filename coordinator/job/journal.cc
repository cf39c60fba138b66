#include "coordinator/job/journal.h"

#include "coordinator/database.h"

namespace lockstep {
namespace {

using How = event::Ended::How;

constexpr std::uint32_t kApplicationId = 0x4c4b5354;  // "LKST"

constexpr const char* kSchema = R"(
  CREATE TABLE jobs (
    number INTEGER PRIMARY KEY,
    id INTEGER NOT NULL UNIQUE,
    job TEXT NOT NULL,
    model TEXT NOT NULL,
    samples TEXT NOT NULL,
    sample_count INTEGER NOT NULL,
    data_digest TEXT NOT NULL,
    generation INTEGER NOT NULL DEFAULT 0,
    processor TEXT NOT NULL DEFAULT '',
    state TEXT NOT NULL DEFAULT 'running',
    error TEXT NOT NULL DEFAULT '') STRICT;
  CREATE TABLE members (
    job INTEGER NOT NULL,
    rank INTEGER NOT NULL,
    address TEXT NOT NULL,
    PRIMARY KEY (job, rank)) STRICT;)";

using Row = Database::Row;

class SqliteJournal final : public Journal {
 public:
  SqliteJournal(const std::string& path, const std::string& vfs)
      : path_(path), database_(path, {"journal", kApplicationId, kJournalVersion, kSchema}, vfs) {}

  std::vector<JobRecord> jobs() override {
    std::vector<JobRecord> records;
    database_.run(
        "SELECT id, job, model, samples, sample_count, data_digest, generation, processor, state, error "
        "FROM jobs ORDER BY number",
        {}, [&](Row row) { records.push_back(record_of(row)); });
    for (JobRecord& record : records) {
      database_.run("SELECT address FROM members WHERE job = ? ORDER BY rank", {record.order.id},
                    [&](Row row) { record.generation.members.push_back(row.text(0)); });
    }
    return records;
  }

  void add(const JobOrder& order) override {
    database_.run(
        "INSERT INTO jobs (id, job, model, samples, sample_count, data_digest) VALUES (?1, ?2, ?3, ?4, ?5, "
        "?6) "
        "ON CONFLICT (id) DO UPDATE SET job = ?2, model = ?3, samples = ?4, sample_count = ?5, data_digest = "
        "?6, "
        "state = 'running', error = ''",
        {order.id, job_as_toml(order.job), order.model.to_json(), order.samples, order.sample_count,
         order.data_digest.hex()});
  }

  void record(std::uint64_t job, const GenerationRecord& generation) override {
    database_.transact([&] {
      database_.run("UPDATE jobs SET generation = ?, processor = ? WHERE id = ?",
                    {generation.number, generation.processor, job});
      database_.run("DELETE FROM members WHERE job = ?", {job});
      for (std::uint64_t rank = 0; rank < generation.members.size(); ++rank)
        database_.run("INSERT INTO members VALUES (?, ?, ?)", {job, rank, generation.members[rank]});
    });
  }

  void finish(std::uint64_t job, const event::Ended& ended) override {
    database_.transact([&] {
      database_.run("UPDATE jobs SET state = ?, error = ? WHERE id = ?",
                    {ended.state(), ended.error ? ended.error->cause() : "", job});
      database_.run("DELETE FROM members WHERE job = ?", {job});
    });
  }

 private:
  JobRecord record_of(Row row) const {
    const std::optional<Hash128> digest = Hash128::from_hex(row.text(5));
    if (!digest) throw bad_input({path_}, "the journal is damaged: a job's data digest is not a hash");
    JobRecord record{{row.number(0), parse_stored_job(row.text(1), path_),
                      ModelSpec::from_json(row.text(2), {path_}), row.text(3), row.number(4), *digest},
                     {static_cast<std::uint32_t>(row.number(6)), row.text(7)}};
    for (const How how : {How::kDone, How::kStopped, How::kFailed}) {
      if (row.text(8) != event::Ended{how}.state()) continue;
      record.ended = {how, {}, how == How::kFailed ? std::optional(failure(row.text(9))) : std::nullopt};
    }
    return record;
  }

  std::string path_;
  Database database_;
};

}  // namespace

std::shared_ptr<Journal> open_journal(const std::string& path, const std::string& vfs) {
  return std::make_shared<SqliteJournal>(path, vfs);
}

}  // namespace lockstep
