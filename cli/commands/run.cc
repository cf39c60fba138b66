#include <fmt/format.h>

#include <atomic>
#include <csignal>

#include "api/devices/device_choice.h"
#include "api/evaluation/reports.h"
#include "api/run/job_run.h"
#include "api/run/resume_rules.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/commands/plan.h"

namespace lockstep {
namespace {

std::string as_text(const Json& summary, const std::optional<evaluation::Metrics>& test,
                    const run::RunFolder& folder) {
  const std::uint64_t steps = summary["steps"];
  if (summary["state"] == "failed") return "";
  if (summary["state"] == "stopped") {
    if (steps == 0) return "stopped before the first checkpoint\n";
    const std::optional<std::string> model = model_file::find_model(storage::real_files(), folder.path());
    return fmt::format("stopped with a checkpoint at step {}; add --resume to go on\n{}", steps,
                       summary.contains("files") && model ? fmt::format("model: {}\n", *model) : "");
  }
  std::string text =
      fmt::format("done: {}, {}", counted(steps, "step"), counted(summary["samples"], "sample"));
  if (summary["train_loss"].is_number())
    text += fmt::format(", training loss {:.4f}", summary["train_loss"].get<double>());
  if (const double step_ms = summary["step_ms"]; step_ms > 0) {
    text +=
        fmt::format(", {} ms a step, {} samples/s", measured(step_ms), measured(summary["samples_per_s"]));
  }
  if (summary.contains("best_step")) {
    text +=
        fmt::format("\n{}the model is that of step {}, which validated best",
                    summary["stopped_early"] == true ? "stopped early: " : "", summary["best_step"].dump());
  }
  if (test) text += "\ntest: " + as_text(*test);
  return text + fmt::format("\nfingerprint: {}\nmodel: {}\n", summary["fingerprint"].get<std::string>(),
                            output::model_path(folder.path()));
}

}  // namespace

int run_job(const JobSource& source, run::EarlierRun earlier, const Output& output, bool trusted_network) {
  Job job = read_job_file(source.path, source.overrides);
  if (earlier == run::EarlierRun::kResume) run::keep_past_of_run(job, job.output.dir);
  const devices::LocalDevices devices = devices::choose_devices(job);
  // A mistake in the data is the more useful one to hear of first, unless reading it takes long.
  std::atomic_flag looked;
  const run::PreparedJob prepared = run::prepare_job(job, [&] {
    if (!looked.test_and_set()) run::refuse_earlier_run(job, earlier);
  });
  log_line(devices.log_line);
  if (const std::optional<Error> refusal = why_it_cannot_fit_here(prepared, devices)) throw Error(*refusal);
  run::RunFolder folder(prepared, earlier);
  // Ctrl-C also ends a `tee` that reads the log, and that must not cost the checkpoint.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  const run::RunResult result =
      run::carry_out(prepared, folder, [&](JobOrder order, run::JobWatcher& watcher) {
        order.trusted_network = trusted_network;
        return run::train_locally(order, devices.by_worker, watcher);
      });
  report(output, result.summary, as_text(result.summary, result.test, folder));
  run::write_summary(folder, result);
  if (result.error) throw Error(*result.error);
  return result.signal == 0 ? 0 : 128 + result.signal;
}

}  // namespace lockstep
