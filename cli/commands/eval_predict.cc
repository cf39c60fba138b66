// The commands that apply a trained model to data.

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "api/evaluation/predictor.h"
#include "api/evaluation/reports.h"
#include "api/evaluation/unseen_ids.h"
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

bool is_plain_number(std::string_view text) {
  double number = 0;
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && std::isfinite(number);
}

// Text that a spreadsheet would run as a formula gets an apostrophe. Some spreadsheets split cells at a
// semicolon or a tab, so those are quoted too.
void append_csv_cell(std::string& line, std::string_view text) {
  const bool quoted = text.find_first_of(",;\t\"\r\n") != std::string_view::npos;
  if (quoted) line += '"';
  if (text.find_first_of("=+-@\t\r") == 0 && !is_plain_number(text)) line += '\'';
  for (const char letter : text) line.append(letter == '"' ? 2 : 1, letter);
  if (quoted) line += '"';
}

// Predictions, and the cells that are copied beside them, as CSV or as JSON.
class PredictionText {
 public:
  PredictionText(const evaluation::Predictor& predictor, std::vector<std::string> copied, bool json)
      : predictor_(predictor),
        copied_(std::move(copied)),
        json_(json),
        by_class_(predictor.schema().task == TaskKind::kMulticlass) {
    std::vector<std::string> taken = {"prediction"};
    if (by_class_ && !json_) taken.emplace_back("probability");
    for (const auto& [name, width] : predictor.model().graph->named_outputs) {
      for (std::size_t i = 0; i < width; ++i)
        named_.push_back(width == 1 ? name : fmt::format("{}.{}", name, i));
    }
    for (const std::string& name : named_) taken.push_back(lower(trim(name)));
    for (const std::string& name : copied_) {
      if (std::ranges::find(taken, lower(trim(name))) != taken.end())
        throw bad_input({"--copy " + name}, "the output already has a column of this name");
      taken.push_back(lower(trim(name)));
    }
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
    header += by_class_ ? "prediction,probability" : "prediction";
    for (const std::string& name : named_) append_csv_cell(header += ',', name);
    return header + '\n';
  }

  std::string text_of(const Samples& rows, std::span<const std::string_view> cells) const {
    std::string text;
    const auto append_rows = [&](ConstMatrix outputs, const Batch& /*batch*/) {
      for (std::size_t r = 0; r < outputs.rows; ++r) {
        const std::span row(outputs.row(r), outputs.width);
        const evaluation::Prediction prediction =
            evaluation::interpret(predictor_.schema(), row.first(row.size() - named_.size()));
        if (json_) {
          append_json(text, prediction, row.last(named_.size()), cells.first(copied_.size()));
        } else {
          append_csv(text, prediction, row.last(named_.size()), cells.first(copied_.size()));
        }
        cells = cells.subspan(copied_.size());
      }
    };
    predictor_.score(rows, append_rows, evaluation::Predictor::Columns::kAll);
    return text;
  }

  // Nine digits hold a float, but not its sum with a mean that is far larger.
  void append_number(std::string& text, double value) const {
    const int precision = predictor_.schema().centres_labels ? 17 : 9;
    std::array<char, 32> digits{};
    text.append(
        digits.data(),
        std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general, precision).ptr);
  }

  void append_csv(std::string& text, const evaluation::Prediction& prediction, std::span<const float> named,
                  std::span<const std::string_view> cells) const {
    for (const std::string_view cell : cells) {
      append_csv_cell(text, cell);
      text += ',';
    }
    if (by_class_) {
      append_csv_cell(text, predictor_.schema().classes[prediction.likeliest].name);
      text += ',';
    }
    append_number(text, prediction.value);
    for (const float value : named) fmt::format_to(std::back_inserter(text), ",{}", value);
    text += '\n';
  }

  // After a comma.
  void append_json(std::string& text, const evaluation::Prediction& prediction, std::span<const float> named,
                   std::span<const std::string_view> cells) const {
    const bool is_object = !cells.empty() || !named.empty();
    text += is_object ? ",{" : ",";
    for (std::size_t i = 0; i < cells.size(); ++i)
      text += fmt::format("{}:{},", json_text(copied_[i]), json_text(cells[i]));
    if (is_object) text += R"("prediction":)";
    if (by_class_) {
      text += json_text(predictor_.schema().classes[prediction.likeliest].name);
    } else if (std::isfinite(prediction.value)) {
      append_number(text, prediction.value);
    } else {
      text += "null";
    }
    for (std::size_t i = 0; i < named.size(); ++i)
      text += fmt::format(",{}:{}", json_text(named_[i]),
                          std::isfinite(named[i]) ? fmt::to_string(named[i]) : "null");
    if (is_object) text += '}';
  }

  const evaluation::Predictor& predictor_;
  std::vector<std::string> copied_;
  std::vector<std::string> named_;  // A column for each element of the model's named outputs.
  bool json_;
  bool by_class_;
};

}  // namespace

void evaluate_model(const std::string& run, const std::vector<std::string>& data,
                    const std::vector<Override>& reading, const Output& output) {
  const evaluation::Predictor predictor = evaluation::open_predictor(run, reading);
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
  if (predictor.schema().task == TaskKind::kBinary && !metrics.auc && std::isfinite(metrics.loss))
    log_line("warning: these samples have only one class, so they have no AUC");
  report(output, evaluation::as_json(metrics), evaluation::as_text(metrics) + "\n");
}

void predict_with_model(const std::string& run, const std::vector<std::string>& data,
                        const PredictOptions& options, const Output& output) {
  const std::string& file = options.file;
  const std::string model = output::model_path(run);
  output::refuse_to_overwrite(file, run, model, data);
  const evaluation::Predictor predictor = evaluation::open_predictor(run, options.reading);
  evaluation::refuse_model_of_text(predictor.schema(), run);
  const PredictionText predictions(predictor, options.copied, output.json && file.empty());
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
