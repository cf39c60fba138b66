#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "api/evaluation/sampler.h"
#include "api/run/earlier_run.h"
#include "api/server/model_server.h"
#include "base/json.h"
#include "base/printable.h"
#include "job/job.h"

// What each command does. Results go to `Output`, progress and warnings to standard error, and mistakes are
// thrown.
namespace lockstep {

struct Output {
  std::ostream& stream;
  bool json = false;
};

// Writes whichever form was asked for. `text` ends with its line end.
inline void report(const Output& output, const Json& json, const std::string& text) {
  output.stream << printable(output.json ? json_text(json) + "\n" : text);
}

// Returns the exit status: 0, or 128 plus the signal that stopped it.
int run_job(const JobSource& source, run::EarlierRun earlier, const Output& output,
            bool trusted_network = false);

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
                    const std::vector<Override>& reading, const std::string& device, const Output& output);

struct PredictOptions {
  std::string file;                 // If it is empty, the predictions go to the output.
  std::vector<std::string> copied;  // Columns of the data.
  std::vector<Override> reading;
};
void predict_with_model(const std::string& run, const std::vector<std::string>& data,
                        const PredictOptions& options, const std::string& device, const Output& output);

struct RecommendOptions {
  std::size_t top = 10;
  std::optional<std::string> items;  // A file of those to choose from.
};
void recommend_items(const std::string& run, const std::vector<std::string>& data,
                     const PredictOptions& options, const RecommendOptions& choice, const Output& output);
void embed_rows(const std::string& run, const std::vector<std::string>& data, const PredictOptions& options,
                const std::string& layer, const Output& output);

struct ExportOptions {
  std::optional<std::string> folder;
  std::string format = "lockstep";  // Or "hf".
  bool tables = false;
  std::size_t samples = 0;  // Rows of the job's data.
  std::optional<std::uint64_t> largest_file;
  std::optional<std::uint64_t> step;  // A checkpoint's.
  std::optional<std::string> since;   // The export that a delta follows.
  std::optional<std::string> rows;    // Their type.
};
void export_model(const std::string& run, const ExportOptions& options, const Output& output);

void apply_deltas(const std::string& base, const std::vector<std::string>& deltas,
                  const ExportOptions& options, const Output& output);

// Returns the exit status: 128 plus the signal that stopped it.
int serve_model(const std::string& model, const server::ServerOptions& options);

void generate_text(const std::string& run, const evaluation::Sampling& sampling, const Output& output);

struct RowQuery {
  std::optional<std::string> category;  // COLUMN=TEXT
  std::optional<std::uint64_t> id;
};
void inspect_run(const std::string& run, const RowQuery& query, const Output& output);

}  // namespace lockstep
