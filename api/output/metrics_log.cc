#include "api/output/metrics_log.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "api/output/tensorboard.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"

namespace lockstep::output {
namespace {

constexpr std::string_view kLineStart = "{\"step\": ";

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{:.9g}", value) : "null"; }

std::uint64_t step_of_line(const std::string& line) {
  std::uint64_t step = 0;
  if (line.starts_with(kLineStart))
    std::from_chars(line.data() + kLineStart.size(), line.data() + line.size(), step);
  return step;
}

// Cuts the log before the first line that is torn or beyond `step`. Returns the last step that it keeps.
std::uint64_t cut_after(const std::string& path, std::uint64_t step) {
  std::ifstream file(path);
  if (!file) return 0;
  std::uintmax_t kept = 0;
  std::uint64_t last = 0;
  for (std::string line;
       std::getline(file, line) && !file.eof() && line.starts_with(kLineStart) && step_of_line(line) <= step;
       kept += line.size() + 1)
    last = step_of_line(line);
  std::filesystem::resize_file(path, kept);
  return last;
}

}  // namespace

std::string metrics_line(const event::Stepped& stepped) {
  std::string line = fmt::format(R"({}{}, "loss": {}, "samples": {}, "gradient_norm": {})", kLineStart,
                                 stepped.progress.step, json_number(stepped.loss), stepped.samples,
                                 json_number(stepped.gradient_norm));
  if (stepped.fingerprint) line += fmt::format(R"(, "fingerprint": "{}")", stepped.fingerprint->hex());
  line += fmt::format(R"(, "arithmetic": {})", kArithmeticVersion);
  if (stepped.progressive_loss) line += R"(, "progressive_loss": )" + json_number(*stepped.progressive_loss);
  if (stepped.skipped) line += R"(, "skipped": true)";
  return line + "}\n";
}

// TensorBoard reads a folder's files in the order of their names.
MetricsLog::MetricsLog(const std::string& folder, std::uint64_t step)
    : folder_(folder),
      last_step_(step),
      lines_(folder + "/" + kMetricsFile),
      events_(fmt::format("{}/{}{:.6f}{}", folder, kEventsPrefix, unix_time(), kEventsEnding)) {
  const std::uint64_t logged = cut_after(folder + "/" + kMetricsFile, step);
  if (const std::string held = folder + "/" + kHeldMetricsFile; storage::real_files().exists(held)) {
    const std::string line(storage::real_files().map(held).text());
    if (step_of_line(line) > logged && step_of_line(line) <= step) {
      held_ = line;
    } else {
      storage::real_files().remove(held);
    }
  }
  events_.add(tensorboard::opening(unix_time(), step + 1));
  flush();
}

void MetricsLog::add(const event::Stepped& stepped, bool validated) {
  const std::uint64_t step = stepped.progress.step;
  if (step <= last_step_) return;
  last_step_ = step;
  release();
  if (validated) {
    // Workers may outlive this process, and would not do the step again.
    held_ = metrics_line(stepped);
    try {
      storage::real_files().replace(folder_ + "/" + kHeldMetricsFile, held_);
    } catch (const Error& error) {
      warn_once(error);
    }
  } else {
    lines_.add(metrics_line(stepped));
  }
  std::vector<std::pair<std::string_view, double>> values = {
      {"loss", stepped.loss},
      {"samples", static_cast<double>(stepped.samples)},
      {"gradient_norm", stepped.gradient_norm}};
  if (stepped.progressive_loss) values.emplace_back("progressive_loss", *stepped.progressive_loss);
  events_.add(tensorboard::scalars(unix_time(), step, values));
}

void MetricsLog::add(const checkpoint::StepMetrics& validation) {
  if (held_.empty() || step_of_line(held_) != validation.step) return;
  std::vector<std::string> fields;
  fields.reserve(validation.values.size());
  for (const auto& [name, value] : validation.values) {
    fields.push_back(fmt::format("{}: {}", json_text(name), json_number(value)));
    const std::string tag = "valid/" + name;
    const std::pair<std::string_view, double> scalar[] = {{tag, value}};
    events_.add(tensorboard::scalars(unix_time(), validation.step, scalar));
  }
  held_.insert(held_.rfind('}'), fmt::format(R"(, "valid": {{{}}})", fmt::join(fields, ", ")));
  release();
}

void MetricsLog::release() {
  if (held_.empty()) return;
  lines_.add(std::exchange(held_, {}));
  if (!flush()) storage::real_files().remove(folder_ + "/" + kHeldMetricsFile);
}

std::optional<Error> MetricsLog::flush() {
  std::optional<Error> error = lines_.flush();
  if (!error) error = events_.flush();
  if (error) warn_once(*error);
  warned_ = error.has_value();
  return error;
}

void MetricsLog::warn_once(const Error& error) {
  if (std::exchange(warned_, true)) return;
  log_line(fmt::format("warning: {}: {}; training goes on, and the log will catch up", error.where().text(),
                       error.cause()));
}

MetricsReader::MetricsReader(const std::string& path) : where_{path} {
  if (!storage::real_files().exists(path)) throw bad_input(where_, "there is no such file");
  content_ = storage::real_files().map(path);
  rest_ = content_.text();
}

std::optional<LoggedStep> MetricsReader::next() {
  const std::size_t end = rest_.find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  ++where_.line;
  LoggedStep logged;
  try {
    logged.fields = parse_json(rest_.substr(0, end), where_);
  } catch (const Json::exception&) {
    throw bad_input(where_, "this line is not JSON");
  }
  rest_.remove_prefix(end + 1);
  if (!logged.fields.contains("loss") || !logged.fields["step"].is_number_unsigned())
    throw bad_input(where_, "this line lacks a step or its loss");
  logged.step = logged.fields["step"];
  if (logged.step <= last_step_)
    throw bad_input(where_, fmt::format("step {} follows step {}", logged.step, last_step_));
  last_step_ = logged.step;
  return logged;
}

}  // namespace lockstep::output
