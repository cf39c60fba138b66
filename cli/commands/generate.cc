#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <sstream>

#include "api/evaluation/continuer.h"
#include "api/evaluation/predictor.h"
#include "api/evaluation/sampler.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "data/files/unicode.h"
#include "data/tokens/tokenizer.h"

namespace lockstep {
namespace {

using data::tokens::Ids;

constexpr std::uint64_t kMostTokens = 10'000'000;

void check(const evaluation::Sampling& sampling, const Schema& schema) {
  if (sampling.length > kMostTokens)
    throw bad_input({"--length"}, fmt::format("it must be from 0 to {}", with_commas(kMostTokens)));
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0)
    throw bad_input({"--temperature"}, "it must be a number, 0 or more");
  if (const std::size_t most = std::max(schema.task().scores(), kByteValues);
      sampling.top_k < 1 || sampling.top_k > most)
    throw bad_input({"--top-k"}, fmt::format("it must be from 1 to {}", with_commas(most)));
}

// Turns a prompt into what a model reads, and what it writes into text. A model of tokens that has no
// tokenizer reads and writes their ids.
class Spelling {
 public:
  Spelling(const Schema& schema, const std::string& run) : schema_(schema) {
    if (schema.tokenizer) tokenizer_.emplace(*schema.tokenizer, Origin{run});
  }

  Ids read(const std::string& prompt) {
    if (!schema_.is_of_tokens()) return bytes_of(prompt.empty() ? "\n" : prompt);
    const Ids ids = tokenizer_ ? tokens_of(prompt, *tokenizer_) : ids_in(prompt);
    if (!ids.empty() && std::ranges::max(ids) < schema_.task().vocabulary) return ids;
    throw bad_input({"--prompt"}, fmt::format("it must have a token, and only those below {}",
                                              with_commas(schema_.task().vocabulary)));
  }

  std::string write(std::uint32_t id) {
    if (!schema_.is_of_tokens()) return {static_cast<char>(id)};
    return tokenizer_ ? tokenizer_->decode({&id, 1}) : fmt::format(" {}", id);
  }

 private:
  static Ids bytes_of(const std::string& text) {
    const std::span bytes(reinterpret_cast<const unsigned char*>(text.data()), text.size());
    return {bytes.begin(), bytes.end()};
  }

  // The tokenizer is shown them too, since the text of a token depends on those before it.
  Ids tokens_of(const std::string& prompt, data::tokens::Tokenizer& tokenizer) const {
    if (!data::files::is_utf8(prompt)) throw bad_input({"--prompt"}, "it is not UTF-8");
    Ids ids = tokenizer.opening();
    std::ranges::copy(tokenizer.encode({{{.text = prompt}}})[0], std::back_inserter(ids));
    if (ids.empty() && !schema_.end_tokens.empty()) ids = {schema_.end_tokens[0]};
    tokenizer.decode(ids);
    return ids;
  }

  static Ids ids_in(const std::string& prompt) {
    std::istringstream words(prompt);
    Ids ids;
    for (std::uint32_t id = 0; !(words >> std::ws).eof(); ids.push_back(id)) {
      if (words >> id) continue;
      throw bad_input({"--prompt"},
                      "this model has no tokenizer, so the prompt must be token ids with spaces between them",
                      "train with data.tokenizer to give it one");
    }
    return ids;
  }

  const Schema& schema_;
  std::optional<data::tokens::Tokenizer> tokenizer_;
};

void warn_of_prompt(const std::string& prompt, std::size_t length, std::size_t window, const Schema& schema) {
  if (length > window) {
    log_line(fmt::format("warning: the model sees only the last {} of the prompt",
                         counted(window, schema.is_of_tokens() ? "token" : "byte")));
  }
  if (schema.is_of_tokens()) return;
  const auto unseen = std::ranges::find_if(
      prompt, [&](unsigned char byte) { return schema.task().classes[byte].count == 0; });
  if (unseen != prompt.end()) {
    log_line(fmt::format("warning: byte {} of the prompt, {}, is not in the training text",
                         unseen - prompt.begin() + 1, quoted_text({&*unseen, 1})));
  }
}

// In ASCII, so that it is safe on a terminal too.
std::string as_json_text(const std::string& prompt, const std::string& text,
                         std::span<const std::uint32_t> ids, const Schema& schema) {
  Json result = {{"prompt", prompt}, {"text", text}};
  if (schema.is_of_tokens()) {
    result["tokens"] = Ids(ids.begin(), ids.end());
  } else {
    result["hex"] = fmt::format("{:02x}", fmt::join(ids, ""));
  }
  return result.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace

void generate_text(const std::string& run, const evaluation::Sampling& sampling, const Output& output) {
  const StoredModel model = evaluation::open_model(run, {});
  const Schema& schema = model.spec.schema;
  if (schema.format != InputKind::kText)
    throw bad_input({run}, "this model was not trained on text",
                    "use lockstep predict, or train a gpt model");
  check(sampling, schema);
  Spelling spelling(schema, run);
  Ids ids = spelling.read(sampling.prompt);
  const std::size_t start = ids.size();
  evaluation::Continuer continuer(model, start + sampling.length);
  const std::size_t window = continuer.window();
  warn_of_prompt(sampling.prompt, start, window, schema);

  // A window that moves must be read again, so for tokens it moves by a quarter at a time.
  const std::size_t stride = schema.is_of_tokens() ? ceil_div(window, 4) : 1;
  std::size_t first = start - std::min(start, window);
  std::string text;
  evaluation::TerminalText terminal;
  if (!output.json) output.stream << terminal.add(sampling.prompt) << std::flush;
  for (std::uint64_t position = 0; position < sampling.length && output.stream; ++position) {
    if (ids.size() - first > window) first += stride;
    ids.push_back(evaluation::draw_token(continuer.scores_after(std::span(ids).subspan(first)).span(),
                                         sampling, position));
    if (std::ranges::count(schema.end_tokens, ids.back()) > 0) break;
    const std::string piece = spelling.write(ids.back());
    text += piece;
    if (!output.json) output.stream << terminal.add(piece) << std::flush;
  }
  output.stream << (output.json ? as_json_text(sampling.prompt, text, std::span(ids).subspan(start), schema)
                                : terminal.finish())
                << "\n";
}

}  // namespace lockstep
