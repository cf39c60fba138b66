// The commands that find items for users, and the vectors that a search index needs to do so.

#include <fmt/format.h>

#include <cmath>

#include "api/evaluation/embedder.h"
#include "api/evaluation/recommender.h"
#include "api/output/csv.h"
#include "api/output/output_file.h"
#include "api/output/progress.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "data/formats/parquet_writer.h"

namespace lockstep {
namespace {

constexpr const char* kRecommendationsHeader = "user,rank,item,score";

ReadProgress shown_on(output::ReadingDisplay& display) {
  return [&display](const std::string& path, double fraction) { display.show(path, fraction); };
}

// Returns the count of lines.
std::uint64_t write_recommendations(const evaluation::Recommender& recommender,
                                    const data::loading::UserHistories& users, std::size_t top, bool json,
                                    std::ostream& stream, const std::string& stream_name) {
  std::uint64_t count = 0;
  stream << (json ? R"({"recommendations":[)" : fmt::format("{}\n", kRecommendationsHeader));
  recommender.recommend(
      users, top, [&](const std::string& user, std::span<const evaluation::Recommender::Item> best) {
        std::string text;
        for (std::size_t at = 0; at < best.size(); ++at, ++count) {
          if (json) {
            text += fmt::format(R"({}{{"user":{},"rank":{},"item":{},"score":{}}})", count > 0 ? "," : "",
                                json_text(user), at + 1, json_text(best[at].text),
                                std::isfinite(best[at].score) ? fmt::to_string(best[at].score) : "null");
            continue;
          }
          output::append_csv_cell(text, user);
          output::append_csv_cell(text += fmt::format(",{},", at + 1), best[at].text);
          text += fmt::format(",{}\n", best[at].score);
        }
        if (!(stream << text)) throw os_failure("write", stream_name);
      });
  if (!(stream << (json ? "]}\n" : "")).flush()) throw os_failure("write", stream_name);
  return count;
}

}  // namespace

void recommend_items(const std::string& run, const std::vector<std::string>& data,
                     const PredictOptions& options, const RecommendOptions& choice, const Output& output) {
  std::vector<std::string> inputs = data;
  if (choice.items) inputs.push_back(*choice.items);
  output::refuse_to_overwrite(options.file, run, inputs, kRecommendationsHeader);
  const evaluation::Predictor predictor(evaluation::open_model(run, options.reading));
  evaluation::Recommender recommender(predictor, run);
  if (const std::optional<std::string>& path = choice.items) {
    if (const std::size_t unknown = recommender.limit_to(recommender.read_items(*path), {*path}); unknown > 0)
      log_line(fmt::format("warning: {}: the model does not know {}", *path, counted(unknown, "item")));
  }
  data::loading::UserHistories users;
  {
    output::ReadingDisplay display;
    users = evaluation::histories_for(predictor.model(), data, shown_on(display));
  }
  if (options.file.empty()) {
    write_recommendations(recommender, users, choice.top, output.json, output.stream, "standard output");
    return;
  }
  output::OutputFile written(options.file);
  const std::uint64_t rows =
      write_recommendations(recommender, users, choice.top, false, written.stream(), options.file);
  written.commit();
  report(output, {{"users", users.samples->size()}, {"rows", rows}, {"file", options.file}},
         fmt::format("wrote {} for {} to {}\n", counted(rows, "recommendation"),
                     counted(users.samples->size(), "user"), options.file));
}

void embed_rows(const std::string& run, const std::vector<std::string>& data, const PredictOptions& options,
                const std::string& layer, const Output& output) {
  using data::formats::ParquetWriter;
  if (options.file.empty()) throw bad_input({"-o"}, "the file's name is empty");
  output::refuse_to_overwrite(options.file, run, data, "");
  const StoredModel model = evaluation::open_model(run, options.reading);
  evaluation::refuse_model_of_text(model.spec.schema, run);
  const evaluation::Embedder embedder(model, layer, options.copied, {"--layer " + layer});

  output::OutputFile written(options.file);
  const std::unique_ptr<ParquetWriter> writer =
      ParquetWriter::create(written.draft(), {false, embedder.text_columns(), "vector", embedder.width()});
  std::uint64_t rows = 0;
  {
    output::ReadingDisplay display;
    const auto write = [&](std::span<const std::string> texts, std::span<const float> vectors) {
      writer->add({}, std::vector<ParquetWriter::Text>(texts.begin(), texts.end()), vectors);
      rows += vectors.size() / embedder.width();
    };
    embedder.embed(data, write, shown_on(display));
  }
  writer->finish();
  written.commit();
  report(
      output, {{"rows", rows}, {"width", embedder.width()}, {"file", options.file}},
      fmt::format("wrote {} of width {} to {}\n", counted(rows, "vector"), embedder.width(), options.file));
}

}  // namespace lockstep
