#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "job/job.h"

// What each command does. Results go to `Output`, progress and warnings to standard error, and mistakes are
// thrown.
namespace lockstep {

struct Output {
  std::ostream& stream;
  bool json = false;
};

struct JobSource {
  std::string path;
  std::vector<Override> overrides;
};

// What to do when the output folder already holds a run.
enum class EarlierRun : std::uint8_t {
  kRefuse,
  kResume,
  kReplace,
  kTakeOver,  // As kResume, but its workers may live on, ahead of its checkpoints, so its log is kept.
};

// Returns the exit status: 0, or 128 plus the signal that stopped it.
int run_job(const JobSource& source, EarlierRun earlier, const Output& output, bool trusted_network = false);

struct VerifyOptions {
  std::optional<std::uint64_t> from;  // A checkpoint's step, or 0.
  std::optional<std::uint64_t> workers;
};
// Returns the exit status: 0, 1 for a differing step or a damaged file, or 128 plus the stopping signal.
int verify_run(const std::string& run, const VerifyOptions& options, const Output& output);

void check_job(const JobSource& source, const Output& output);

// Tests `device`, or with "auto" every device. Returns the exit status: 0, or 1 if one cannot be used.
int examine_machine(const std::string& device, const Output& output);

// `run` is a run's folder, an export's or a model file. `reading` is as for override_reading().
void evaluate_model(const std::string& run, const std::vector<std::string>& data,
                    const std::vector<Override>& reading, const Output& output);

struct PredictOptions {
  std::string file;                 // If it is empty, the predictions go to the output.
  std::vector<std::string> copied;  // Columns of the data.
  std::vector<Override> reading;
};
void predict_with_model(const std::string& run, const std::vector<std::string>& data,
                        const PredictOptions& options, const Output& output);

struct ExportOptions {
  std::optional<std::string> folder;
  bool tables = false;
  std::size_t samples = 0;  // Rows of the job's data.
  std::optional<std::uint64_t> largest_file;
};
void export_model(const std::string& run, const ExportOptions& options, const Output& output);

struct Sampling {
  std::string prompt;
  std::uint64_t length = 500;  // In bytes.
  double temperature = 0.8;    // 0 always takes the likeliest byte.
  std::uint64_t top_k = 256;
  std::uint64_t seed = 0;
};
void generate_text(const std::string& run, const Sampling& sampling, const Output& output);

struct RowQuery {
  std::optional<std::string> category;  // COLUMN=TEXT
  std::optional<std::uint64_t> id;
};
void inspect_run(const std::string& run, const RowQuery& query, const Output& output);

struct WorkerOptions {
  std::string coordinator;
  std::string token_file;
  std::string device = "auto";
  std::size_t threads = 0;  // 0 for every core.
  std::string name;
  bool trusted_network = false;
  std::string listen = "127.0.0.1:0";  // For other workers,
  std::string advertise;               // and the host that they dial, if that is another.
  std::chrono::seconds patience{60};   // For a coordinator that it has lost.
};
class Network;
class Runtime;
class Token;
// Puts something between a worker and its network, such as a benchmark's delay.
using NetworkLayer = std::function<std::unique_ptr<Network>(Runtime&, std::unique_ptr<Network>)>;
// Serves one job, on a device that is not "auto". Returns the exit status, when the job dismisses it or a
// signal stops it.
int serve_as_member(const WorkerOptions& options, const Token& token, const NetworkLayer& layer = {});

std::string host_name();

}  // namespace lockstep
