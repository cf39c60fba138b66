// The commands that apply a trained model to data.

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "api/devices/device_choice.h"
#include "api/evaluation/predictor.h"
#include "api/evaluation/reports.h"
#include "api/evaluation/unseen_ids.h"
#include "api/output/csv.h"
#include "api/output/output_file.h"
#include "api/output/progress.h"
#include "api/run/run_folder.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "data/loading/load.h"
#include "data/loading/row_stream.h"

namespace lockstep {
namespace {

using output::append_csv_cell;

// Predictions, and the cells that are copied beside them, as CSV or as JSON.
class PredictionText {
 public:
  PredictionText(const evaluation::Predictor& predictor, std::vector<std::string> copied, bool json)
      : predictor_(predictor), copied_(std::move(copied)), json_(json), tasks_(predictor.schema().tasks) {
    for (const LearningTask& task : tasks_) {
      own_.push_back(tasks_.size() > 1 ? task.label : "prediction");
      if (task.kind == TaskKind::kMulticlass && !json_)
        own_.push_back(tasks_.size() > 1 ? task.label + ".probability" : "probability");
    }
    for (const auto& [name, width] : predictor.model().graph->named_outputs) {
      for (std::size_t i = 0; i < width; ++i)
        named_.push_back(width == 1 ? name : fmt::format("{}.{}", name, i));
    }
    own_.insert(own_.end(), named_.begin(), named_.end());
    std::vector<std::string> taken(own_.size());
    std::ranges::transform(own_, taken.begin(), [](const std::string& name) { return lower(trim(name)); });
    for (const std::string& name : copied_) {
      if (std::ranges::find(taken, lower(trim(name))) != taken.end())
        throw bad_input({"--copy " + name}, "the output already has a column of this name");
      taken.push_back(lower(trim(name)));
    }
  }

  // The header's end, which is the same whatever is copied.
  std::string own_header() const {
    std::string header;
    for (const std::string& name : own_) append_csv_cell(header += header.empty() ? "" : ",", name);
    return header;
  }

  // Nothing is written until the first rows have been read.
  std::uint64_t write(const std::vector<std::string>& data, std::ostream& stream,
                      const std::string& stream_name) const {
    output::ReadingDisplay display;
    evaluation::UnseenIds unseen(predictor_.model());
    bool begun = false;
    const std::uint64_t count = data::loading::stream_rows(
        predictor_.schema(), data, copied_,
        [&](const Samples& rows, std::span<const std::string_view> cells) {
          unseen.add_some(rows);
          return text_of(rows, cells);
        },
        [&](std::string_view text) {
          if (text.empty()) return;
          if (!std::exchange(begun, true)) {
            stream << opening();
            text.remove_prefix(json_ ? 1 : 0);
          }
          if (!(stream << text)) throw os_failure("write", stream_name);
        },
        [&](const std::string& path, double fraction) { display.show(path, fraction); }, unseen.drop_known());
    if (const std::string shares = evaluation::as_percentages(evaluation::mostly_unseen(unseen.shares()));
        !shares.empty())
      log_line("warning: most ids are unseen: " + shares);
    stream << (begun ? "" : opening()) << (json_ ? "]}\n" : "");
    if (!stream.flush()) throw os_failure("write", stream_name);
    return count;
  }

 private:
  std::string opening() const {
    if (json_) return R"({"predictions":[)";
    std::string header;
    for (const std::string& name : copied_) {
      append_csv_cell(header, name);
      header += ',';
    }
    return header + own_header() + '\n';
  }

  std::string text_of(const Samples& rows, std::span<const std::string_view> cells) const {
    std::string text;
    const auto append_rows = [&](ConstMatrix outputs, const Batch& /*batch*/) {
      for (std::size_t r = 0; r < outputs.rows; ++r) {
        const std::span row(outputs.row(r), outputs.width);
        if (json_) {
          append_json(text, row, cells.first(copied_.size()));
        } else {
          append_csv(text, row, cells.first(copied_.size()));
        }
        cells = cells.subspan(copied_.size());
      }
    };
    predictor_.score(rows, append_rows, evaluation::Predictor::Columns::kAll);
    return text;
  }

  // Takes the task's scores from the front of `row`.
  static evaluation::Prediction next_prediction(const LearningTask& task, std::span<const float>& row) {
    return evaluation::interpret(task, std::exchange(row, row.subspan(task.scores())).first(task.scores()));
  }

  // Nine digits hold a float, but not its sum with a mean that is far larger.
  static void append_number(std::string& text, const LearningTask& task, double value) {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general,
                                             task.is_centred ? 17 : 9)
                                   .ptr);
  }

  void append_csv(std::string& text, std::span<const float> row,
                  std::span<const std::string_view> cells) const {
    for (const std::string_view cell : cells) {
      append_csv_cell(text, cell);
      text += ',';
    }
    for (const LearningTask& task : tasks_) {
      const evaluation::Prediction prediction = next_prediction(task, row);
      if (task.kind == TaskKind::kMulticlass) {
        append_csv_cell(text, task.classes[prediction.likeliest].name);
        text += ',';
      }
      append_number(text, task, prediction.value);
      text += ',';
    }
    for (const float value : row) fmt::format_to(std::back_inserter(text), "{},", value);
    text.back() = '\n';
  }

  // After a comma.
  void append_json(std::string& text, std::span<const float> row,
                   std::span<const std::string_view> cells) const {
    const bool is_object = !cells.empty() || own_.size() > 1;
    text += is_object ? ",{" : ",";
    for (std::size_t i = 0; i < cells.size(); ++i)
      text += fmt::format("{}:{},", json_text(copied_[i]), json_text(cells[i]));
    for (std::size_t t = 0; t < tasks_.size(); ++t) {
      const evaluation::Prediction prediction = next_prediction(tasks_[t], row);
      if (is_object) text += fmt::format("{}{}:", t > 0 ? "," : "", json_text(own_[t]));
      if (tasks_[t].kind == TaskKind::kMulticlass) {
        text += json_text(tasks_[t].classes[prediction.likeliest].name);
      } else if (std::isfinite(prediction.value)) {
        append_number(text, tasks_[t], prediction.value);
      } else {
        text += "null";
      }
    }
    for (std::size_t i = 0; i < row.size(); ++i)
      text += fmt::format(",{}:{}", json_text(named_[i]),
                          std::isfinite(row[i]) ? fmt::to_string(row[i]) : "null");
    if (is_object) text += '}';
  }

  const evaluation::Predictor& predictor_;
  std::vector<std::string> copied_;
  std::vector<std::string> named_;  // A column for each element of the model's named outputs.
  std::vector<std::string> own_;    // The tasks' columns, and then those.
  bool json_;
  const std::vector<LearningTask>& tasks_;
};

// With `auto`, a GPU that has no room for the weights gives way to the CPU.
evaluation::Predictor predictor_on(const std::string& device, StoredModel model) {
  if (const std::shared_ptr<Kernels> gpu = devices::open_gpu_for_scoring(device)) {
    try {
      return evaluation::Predictor(model, gpu);
    } catch (const Error& error) {
      if (device != "auto") throw;
      log_line("warning: " + falling_back(error.cause(), "the CPU"));
    }
  }
  return evaluation::Predictor(std::move(model));
}

}  // namespace

void evaluate_model(const std::string& run, const std::vector<std::string>& data,
                    const std::vector<Override>& reading, const std::string& device, const Output& output) {
  const evaluation::Predictor predictor = predictor_on(device, evaluation::open_model(run, reading));
  std::shared_ptr<const Samples> samples;
  {
    output::ReadingDisplay display;
    samples = data::loading::load_for_model(
        predictor.schema(), data, Labels::kRequired,
        [&](const std::string& path, double fraction) { display.show(path, fraction); });
  }
  const evaluation::Metrics metrics = predictor.test(*samples);
  if (!evaluation::mostly_unseen(metrics.unseen.value_or(evaluation::UnseenShares())).empty())
    data::loading::refuse_misspelt_ids(predictor.schema(), data,
                                       evaluation::UnseenIds(predictor.model()).drop_known());
  if (metrics.unseen_labels > 0) {
    log_line(
        fmt::format("warning: the text has {} of values that training never saw; are its encoding and line "
                    "ends the same?",
                    counted(metrics.unseen_labels, "byte")));
  }
  if (metrics.tasks.empty() && predictor.schema().task().kind == TaskKind::kBinary && !metrics.auc &&
      std::isfinite(metrics.loss))
    log_line("warning: these samples have only one class, so they have no AUC");
  report(output, evaluation::as_json(metrics), evaluation::as_text(metrics) + "\n");
}

void predict_with_model(const std::string& run, const std::vector<std::string>& data,
                        const PredictOptions& options, const std::string& device, const Output& output) {
  const std::string& file = options.file;
  const evaluation::Predictor predictor = predictor_on(device, evaluation::open_model(run, options.reading));
  evaluation::refuse_model_of_text(predictor.schema(), run);
  evaluation::refuse_model_of_events(predictor.schema(), run);
  const PredictionText predictions(predictor, options.copied, output.json && file.empty());
  output::refuse_to_overwrite(file, run, data, predictions.own_header());
  if (file.empty()) {
    predictions.write(data, output.stream, "standard output");
    return;
  }

  output::OutputFile written(file);
  const std::uint64_t rows = predictions.write(data, written.stream(), file);
  written.commit();
  report(output, {{"rows", rows}, {"file", file}},
         fmt::format("wrote {} to {}\n", counted(rows, "prediction"), file));
}

}  // namespace lockstep
