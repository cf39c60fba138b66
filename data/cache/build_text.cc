#include "data/cache/build_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "data/cache/build_sequences.h"
#include "data/cache/text_source.h"
#include "data/formats/file_format.h"
#include "data/rows/split.h"
#include "data/tokens/token_file.h"

namespace lockstep::data::cache {
namespace {

const char* noun_of(Unit unit) { return unit == Unit::kByte ? "byte" : "token"; }

std::string format_of_all(const std::vector<std::string>& paths, const Dialect& dialect, bool has_tokenizer) {
  const auto format_of = [&](const std::string& path) {
    const std::string_view format = tokens::format_of(path, dialect);
    return format == kJsonLines && !has_tokenizer ? kPlainText : format;
  };
  const std::string_view first = format_of(paths.at(0));
  for (const std::string& path : paths) {
    if (format_of(path) == first) continue;
    throw bad_input(
        {path},
        fmt::format("it seems to be {}, and {} to be {}", formats::file_format(format_of(path)).title,
                    paths[0], formats::file_format(first).title),
        "use files of one format, or name theirs in data.format");
  }
  return std::string(first);
}

bool has_tokenizer(const DataSpec& spec, const Schema* earlier) {
  return spec.tokenizer || (earlier != nullptr && earlier->tokenizer);
}

bool is_of_tokens(const DataSpec& spec, const Schema* earlier) {
  return spec.format.value_or(std::string(kPlainText)) != kPlainText || spec.tokenizer ||
         spec.task == TaskKind::kNextToken || (spec.vocabulary != 0 && spec.vocabulary != kByteValues) ||
         (earlier != nullptr && earlier->is_of_tokens());
}

// As nanoGPT does, it rounds up to a size that products are quick with.
std::size_t vocabulary_of_files(const DataSpec& spec, const ReadProgress& progress) {
  std::uint32_t largest = 0;
  for (const std::string& path : spec.train) {
    tokens::read_token_file(
        path, spec.token_files.type, 0, progress,
        [&](std::span<const std::uint32_t> ids) { largest = std::max(largest, std::ranges::max(ids)); });
  }
  return round_up(std::size_t{largest} + 1, 64);
}

Error lacks_a_tokenizer(const Origin& where) {
  return bad_input(where, "the model reads tokens, and has no tokenizer to make them of text",
                   "name a tokenizer.json in data.tokenizer, or use files of token ids");
}

void expect_an_end(const Schema& schema, const std::string& format, const Origin& where) {
  if (format == kJsonLines && schema.end_tokens.empty())
    throw bad_input(where, "the tokenizer has no token that is known to end a document",
                    "name one in data.end_token");
}

// Fills in the schema's tokens. Returns the tokenizer, unless there is no need to start it.
std::unique_ptr<tokens::Tokenizer> choose_tokens(const DataSpec& spec, const Schema* earlier,
                                                 const ReadProgress& progress, Schema& schema) {
  expect_task(spec, TaskKind::kNextToken, "the task on tokens is to predict the next token");
  schema.tasks = {{.kind = TaskKind::kNextToken, .vocabulary = spec.vocabulary}};
  schema.token_files = spec.token_files;
  if (earlier != nullptr)
    std::tie(schema.tokenizer, schema.end_tokens) = std::tie(earlier->tokenizer, earlier->end_tokens);
  if (spec.tokenizer) schema.tokenizer = tokens::read_tokenizer(*spec.tokenizer);
  const bool reads_words = !spec.is_synthetic() && spec.format != kTokenIds;
  if (!schema.tokenizer && (reads_words || spec.end_token))
    throw lacks_a_tokenizer(spec.origin_of("data.train"));
  std::size_t& vocabulary = schema.task().vocabulary;
  if (!reads_words && !spec.tokenizer && !spec.end_token) {
    if (vocabulary == 0) vocabulary = spec.is_synthetic() ? kByteValues : vocabulary_of_files(spec, progress);
    return nullptr;
  }
  const Origin where = spec.origin_of(spec.tokenizer ? "data.tokenizer" : "model.init");
  auto tokenizer = std::make_unique<tokens::Tokenizer>(*schema.tokenizer, where, spec.end_token);
  const std::optional<std::uint32_t> end = tokenizer->end();
  if (spec.end_token && !end)
    throw bad_input(spec.origin_of("data.end_token"),
                    "the tokenizer has no token " + quoted_text(*spec.end_token));
  if (end && (spec.end_token || schema.end_tokens.empty())) {
    std::erase(schema.end_tokens, *end);
    schema.end_tokens.insert(schema.end_tokens.begin(), *end);
  }
  if (vocabulary == 0) vocabulary = tokenizer->size();
  if (vocabulary == 0 || vocabulary > kMaxVocabulary)
    throw bad_input(where,
                    fmt::format("a tokenizer must have from 1 to {} tokens", with_commas(kMaxVocabulary)));
  expect_an_end(schema, spec.format.value_or(""), where);
  return tokenizer;
}

// Packed windows are filled up, so any will do.
void expect_a_window(std::uint64_t units, Unit unit, const DataSpec& spec) {
  if (units > (unit == Unit::kPackedToken ? 1 : spec.context)) return;
  throw bad_input(spec.origin_of(spec.is_synthetic() ? "data.samples" : "data.train"),
                  fmt::format("the training text has {}, and model.context = {} needs at least {}",
                              counted(units, noun_of(unit)), spec.context, with_commas(spec.context + 1)),
                  "use more text, or a shorter context");
}

Hash128 copy_for_testing(const TextSource& source, const std::vector<std::string>& paths,
                         std::uint64_t first_file, std::size_t context, const std::string& folder) {
  TextWriter text(folder, context, source.unit());
  source.read(paths, first_file, [&](std::string_view bytes) { text.add(bytes); });
  if (text.units() < 2) {
    throw bad_input({paths.front()}, fmt::format("the text has {}, and so none to predict",
                                                 counted(text.units(), noun_of(source.unit()))));
  }
  return text.finish();
}

// A random split takes whole pieces, long enough that few windows lie across a cut. Packed tokens are cut
// only between windows.
void split_text(const files::File& whole, Unit unit, const DataSpec& spec,
                const rows::ByPart<TakeBytes>& takers) {
  const std::uint64_t window = unit == Unit::kPackedToken ? 1 : spec.context;  // In steps.
  const std::uint64_t step = bytes_of(unit) * spec.context / window;
  const std::uint64_t size = whole.size() / step;
  std::string chunk(std::size_t{1} << 20U, '\0');
  std::uint64_t at = 0;
  const auto copy = [&](std::uint64_t steps, rows::Part part) {
    for (const std::uint64_t end = at + steps * step; at < end;) {
      const std::size_t count = std::min(chunk.size(), end - at);
      takers[part]({chunk.data(), whole.read(at, chunk.data(), count)});
      at += count;
    }
  };
  if (spec.split == Split::kTail) {
    const rows::Partition partition(spec, size);
    for (const rows::Part part : rows::kParts) copy(partition.count(part), part);
    return;
  }
  const std::uint64_t piece = std::clamp(size / 256, 4 * window, 1024 * window);
  const rows::Partition partition(spec, size / piece);
  for (std::uint64_t index = 0; index < size / piece; ++index) copy(piece, partition.part_of(index));
  copy(size - at / step, rows::Part::kTrain);
}

std::optional<Hash128> finish_held_out(TextWriter& text, Unit unit, const DataSpec& spec,
                                       const std::string& key) {
  if (text.units() == 0) return std::nullopt;
  if (text.units() > 1) return text.finish();
  throw bad_input(spec.origin_of(key),
                  fmt::format("the holdout has 1 {}, and so none to predict", noun_of(unit)),
                  "raise " + key + ", or remove it");
}

}  // namespace

void infer_text_format(DataSpec& spec, const Schema* earlier) {
  if (spec.is_synthetic() || spec.origins.contains("data.format") || !spec.is_for_language_model ||
      spec.edition == kFirstEdition)
    return;
  std::vector<std::string> paths = spec.train;
  for (const auto* more : {&spec.test, &spec.valid.files})
    paths.insert(paths.end(), more->begin(), more->end());
  spec.format = spec.token_files.type ? std::string(kTokenIds)
                                      : format_of_all(paths, spec.dialect, has_tokenizer(spec, earlier));
}

CacheManifest build_text(const DataSpec& spec, const Schema* earlier, const std::string& folder,
                         const ReadProgress& progress) {
  CacheManifest manifest{.schema = {.format = InputKind::kText,
                                    .context = spec.context,
                                    .dialect = {spec.dialect.encoding},
                                    .rule = spec.rule()},
                         .format = spec.format.value_or(std::string(kPlainText))};
  std::unique_ptr<tokens::Tokenizer> tokenizer;
  if (is_of_tokens(spec, earlier)) {
    tokenizer = choose_tokens(spec, earlier, progress, manifest.schema);
  } else {
    expect_task(spec, TaskKind::kNextByte, "the task on text is to predict the next byte");
    manifest.schema.tasks = {{.kind = TaskKind::kNextByte, .classes = numbered_classes(kByteValues)}};
  }
  const TextSource source(
      {manifest.schema, manifest.format, tokenizer.get(), spec.skip_bad_rows, progress, manifest.notes});
  const Unit unit = source.unit();
  const auto read_all = [&](const TakeBytes& take) {
    if (!spec.is_synthetic()) return source.read(spec.train, 0, take);
    expect_room(spec, spec.context * bytes_of(unit));
    source.make_synthetic(spec.samples * spec.context + 1, spec.seed, take);
  };
  TextWriter train(folder, spec.context, unit);
  const TakeBytes keep = [&](std::string_view bytes) {
    train.add(bytes);
    if (unit != Unit::kByte) return;
    for (const unsigned char byte : bytes) ++manifest.schema.task().classes[byte].count;
  };
  if (!spec.is_split()) {
    read_all(keep);
  } else {
    // Only the whole text tells where to cut, since a file may be compressed.
    const files::File whole = files::File::create_aside(folder);
    read_all([&](std::string_view bytes) { whole.write(whole.size(), bytes.data(), bytes.size()); });
    expect_a_window(whole.size() / bytes_of(unit), unit, spec);
    TextWriter test(folder, spec.context, unit);
    TextWriter valid(folder, spec.context, unit);
    split_text(whole, unit, spec,
               {{keep, [&](std::string_view bytes) { valid.add(bytes); },
                 [&](std::string_view bytes) { test.add(bytes); }}});
    manifest.test = finish_held_out(test, unit, spec, "data.holdout");
    manifest.valid = finish_held_out(valid, unit, spec, "data.valid");
  }
  expect_a_window(train.units(), unit, spec);
  manifest.train = train.finish();
  if (!spec.test.empty())
    manifest.test = copy_for_testing(source, spec.test, spec.train.size(), spec.context, folder);
  if (!spec.valid.files.empty())
    manifest.valid = copy_for_testing(source, spec.valid.files, spec.train.size() + spec.test.size(),
                                      spec.context, folder);
  return manifest;
}

CacheManifest build_text_for_model(const Schema& schema, const std::vector<std::string>& paths,
                                   const std::string& folder, const ReadProgress& progress) {
  const std::string format =
      schema.is_of_tokens() ? format_of_all(paths, schema.dialect, true) : std::string(kPlainText);
  std::unique_ptr<tokens::Tokenizer> tokenizer;
  if (schema.is_of_tokens() && format != kTokenIds) {
    if (!schema.tokenizer) throw lacks_a_tokenizer({paths[0]});
    expect_an_end(schema, format, {paths[0]});
    tokenizer = std::make_unique<tokens::Tokenizer>(*schema.tokenizer, Origin{paths[0]});
  }
  CacheManifest manifest;
  manifest.train =
      copy_for_testing(TextSource({schema, format, tokenizer.get(), false, progress, manifest.notes}), paths,
                       0, schema.context, folder);
  return manifest;
}

}  // namespace lockstep::data::cache
