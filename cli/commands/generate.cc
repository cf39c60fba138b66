#include <fmt/format.h>

#include <cmath>

#include "api/evaluation/byte_sampler.h"
#include "api/evaluation/predictor.h"
#include "api/evaluation/reports.h"
#include "api/run/run_folder.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands/commands.h"

namespace lockstep {
namespace {

constexpr std::uint64_t kMostBytes = 10'000'000;

void check(const evaluation::Sampling& sampling) {
  if (sampling.length > kMostBytes)
    throw bad_input({"--length"}, fmt::format("it must be from 0 to {}", with_commas(kMostBytes)));
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0)
    throw bad_input({"--temperature"}, "it must be a number, 0 or more");
  if (sampling.top_k < 1 || sampling.top_k > kByteValues)
    throw bad_input({"--top-k"}, fmt::format("it must be from 1 to {}", kByteValues));
}

void warn_of_prompt(const std::string& prompt, const Schema& schema) {
  if (prompt.size() > schema.context)
    log_line(fmt::format("warning: the model sees only the last {} of the prompt",
                         counted(schema.context, "byte")));
  const auto unseen = std::ranges::find_if(
      prompt, [&](unsigned char byte) { return schema.task().classes[byte].count == 0; });
  if (unseen != prompt.end()) {
    log_line(fmt::format("warning: byte {} of the prompt, {}, is not in the training text",
                         unseen - prompt.begin() + 1, quoted_text({&*unseen, 1})));
  }
}

// The model is causal, so what fills a window after the text changes nothing.
std::uint8_t next_byte(const evaluation::Predictor& predictor, std::string_view text,
                       const evaluation::Sampling& sampling, std::uint64_t position) {
  const std::size_t context = predictor.schema().context;
  const std::size_t seen = std::min(text.size(), context);
  const Batch window{.size = 1, .numbers = Array<float>::filled(context, 0)};
  std::ranges::transform(text.substr(text.size() - seen), window.numbers.begin(),
                         [](unsigned char byte) { return static_cast<float>(byte); });
  return evaluation::draw_byte(
      predictor.score_batch(window).slice((seen - 1) * kByteValues, kByteValues).span(), sampling, position);
}

}  // namespace

void generate_text(const std::string& run, const evaluation::Sampling& sampling, const Output& output) {
  check(sampling);
  const evaluation::Predictor predictor(output::model_path(run), evaluation::Predictor::Use::kOneAtATime);
  if (predictor.schema().format != InputKind::kText)
    throw bad_input({run}, "this model was not trained on text",
                    "use lockstep predict, or train a gpt model");
  warn_of_prompt(sampling.prompt, predictor.schema());

  std::string text = sampling.prompt.empty() ? "\n" : sampling.prompt;
  const std::size_t start = text.size();
  evaluation::TerminalText terminal;
  if (!output.json) output.stream << terminal.add(sampling.prompt);
  for (std::uint64_t position = 0; position < sampling.length && output.stream; ++position) {
    text += static_cast<char>(next_byte(predictor, text, sampling, position));
    if (!output.json) output.stream << terminal.add({&text.back(), 1}) << std::flush;
  }
  std::string hex;
  for (const unsigned char byte : text.substr(start)) hex += fmt::format("{:02x}", byte);
  // In ASCII, so that the JSON is safe on a terminal too.
  const Json result = {{"prompt", sampling.prompt}, {"text", text.substr(start)}, {"hex", hex}};
  output.stream << (output.json ? result.dump(-1, ' ', true, Json::error_handler_t::replace)
                                : terminal.finish())
                << "\n";
}

}  // namespace lockstep
