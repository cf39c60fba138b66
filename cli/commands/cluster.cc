#include "cli/commands/cluster.h"

#include <fmt/format.h>

#include <filesystem>

#include "api/cluster/remote.h"
#include "api/evaluation/reports.h"
#include "api/output/progress.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/text.h"
#include "cli/commands/views.h"
#include "coordinator/queue/records.h"
#include "job/keys/document.h"
#include "transport/tls/token.h"

namespace lockstep::service {
namespace {

namespace fs = std::filesystem;

// The coordinator's answer about one job.
struct Status {
  Json answer;

  const Json& listing() const { return answer.at(answer.contains("listing") ? "listing" : "status"); }
  bool has_ended() const { return answer.contains("listing"); }
  void report_to(const Output& output) const { report(output, answer.at("status"), job_as_text(listing())); }
};

Status until_ended(Remote& remote, std::uint64_t id) {
  StatusLine line;
  std::string said;
  for (;; remote.pause()) {
    const Status status{remote.ask("status", {{"id", id}})};
    if (status.has_ended()) return status;
    remote.be_patient();
    if (!line.due()) continue;
    const Json& job = status.listing();
    const std::string reason = job.at("reason");
    if (!reason.empty()) {
      if (std::exchange(said, reason) != reason)
        log_line(fmt::format("job {} is {}: {}", id, job.at("state").get<std::string>(), reason));
    } else if (job.at("loss").is_number()) {
      line.show(fmt::format("step {}/{}", job.at("steps").dump(), job.at("total_steps").dump()),
                job.at("steps").get<double>() / job.at("total_steps").get<double>(),
                fmt::format("loss {:.4f}", job.at("loss").get<double>()));
    }
  }
}

void wait_for(Remote& remote, std::uint64_t id, const Output& output) {
  const Status status = until_ended(remote, id);
  status.report_to(output);
  if (!status.answer.at("error").is_null()) throw error_from(status.answer.at("error"));
  if (status.listing().at("state") != name_of(JobState::kDone))
    throw failure(fmt::format("job {} was cancelled", id),
                  fmt::format("`lockstep resume {}` goes on with it", id));
}

Json submission_of(const SubmitOptions& options) {
  const JobSource& source = options.source;
  const char* home = std::getenv("HOME");
  const Submission submission{fs::absolute(source.path),
                              read_job_text(source.path),
                              source.overrides,
                              fs::current_path(),
                              home == nullptr ? "" : home,
                              options.earlier == EarlierRun::kResume,
                              options.earlier == EarlierRun::kReplace};
  if (submission.text.size() > kMaxSubmissionBytes)
    throw bad_input({source.path}, fmt::format("a job that is submitted may hold at most {} MiB",
                                               kMaxSubmissionBytes >> 20U));
  parse_document(submission.text, source.path, "/");  // It names the line of text that JSON could not carry.
  return as_json(submission);
}

}  // namespace

void submit_job(const ClusterAddress& cluster, const SubmitOptions& options, const Output& output) {
  const Json request = {{"key", options.key.empty() ? Token::generate().text() : options.key},
                        {"priority", options.priority},
                        {"job", submission_of(options)}};
  try {
    static_cast<void>(request.dump());
  } catch (const Json::type_error&) {
    throw bad_input({}, "a path or a flag is not UTF-8, which a cluster requires", "rename it");
  }
  Remote remote(cluster);
  const Json accepted = remote.ask("submit", request);
  const std::uint64_t id = accepted.at("id");
  for (const std::string warning : accepted.at("warnings")) log_line("warning: " + warning);
  if (!options.key.empty() && accepted.at("repeated") == true)
    log_line(fmt::format("job {} has this key already", id));
  if (!options.wait)
    return report(output, {{"id", id}, {"out", accepted.at("out")}}, fmt::format("{}\n", id));
  if (output.json) {
    log_line(fmt::format("submitted as job {}", id));
  } else {
    output.stream << id << '\n' << std::flush;
  }
  remote.be_patient();
  wait_for(remote, id, output);
}

void list_jobs(const ClusterAddress& cluster, const Output& output) {
  const Json jobs = Remote(cluster).ask("jobs");
  report(output, jobs, jobs_as_text(jobs));
}

void list_nodes(const ClusterAddress& cluster, const Output& output) {
  const Json nodes = Remote(cluster).ask("nodes");
  report(output, nodes, nodes_as_text(nodes));
}

void show_job(const ClusterAddress& cluster, std::uint64_t id, const Output& output) {
  Status{Remote(cluster).ask("status", {{"id", id}})}.report_to(output);
}

void show_log(const ClusterAddress& cluster, std::uint64_t id, bool follow, const Output& output) {
  Remote remote(cluster);
  Json lines = Json::array();
  for (std::uint64_t offset = 0;;) {
    const Json piece = remote.ask("logs", {{"id", id}, {"number", offset}});
    const std::string text = piece.at("text");
    offset = piece.at("next");
    if (!output.json && !(output.stream << printable(text) << std::flush)) return;
    for (std::size_t begin = 0, end = 0; output.json && begin < text.size(); begin = end + 1) {
      end = std::min(text.find('\n', begin), text.size());
      lines.push_back(text.substr(begin, end - begin));
    }
    if (!text.empty()) continue;
    if (!follow || piece.at("ended") == true) break;
    remote.be_patient();
    remote.pause();
  }
  report(output, lines, "");
}

void wait_for_job(const ClusterAddress& cluster, std::uint64_t id, const Output& output) {
  Remote remote(cluster);
  wait_for(remote, id, output);
}

void cancel_job(const ClusterAddress& cluster, std::uint64_t id, const Output& output) {
  Remote remote(cluster);
  remote.ask("cancel", {{"id", id}});
  until_ended(remote, id).report_to(output);
}

void resume_job(const ClusterAddress& cluster, std::uint64_t id, const Output& output) {
  Status{Remote(cluster).ask("resume", {{"id", id}})}.report_to(output);
}

void scale_job(const ClusterAddress& cluster, std::uint64_t id, std::uint64_t workers, const Output& output) {
  report(output, Remote(cluster).ask("scale", {{"id", id}, {"number", workers}}),
         fmt::format("job {} will use {}\n", id, counted(workers, "worker")));
}

void drain_node(const ClusterAddress& cluster, const std::string& name, const Output& output) {
  Remote remote(cluster);
  const auto is_draining = [&](const Json& node) {
    return node.at("name") == name && node.at("state") == "draining";
  };
  for (Json nodes = remote.ask("drain", {{"node", name}});
       std::any_of(nodes.begin(), nodes.end(), is_draining); nodes = remote.ask("nodes"))
    remote.pause();
  report(output, {{"name", name}, {"state", "left"}}, name + " has left\n");
}

}  // namespace lockstep::service
