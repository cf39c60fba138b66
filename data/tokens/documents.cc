#include "data/tokens/documents.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "data/files/encoding.h"
#include "data/files/unicode.h"
#include "data/formats/libsvm.h"
#include "data/formats/text_reader.h"

namespace lockstep::data::tokens {
namespace {

// The library takes a hundred times a text's size, so a long one goes in passages.
constexpr std::size_t kPassageBytes = std::size_t{1} << 16U;
constexpr std::size_t kMarginBytes = std::size_t{1} << 12U;

// The start of the character at `place`.
std::size_t character_start(std::string_view text, std::size_t place) {
  for (int steps = 0; steps < 3 && place > 0 && place < text.size() && (text[place] & 0xC0) == 0x80; ++steps)
    --place;
  return std::min(place, text.size());
}

Passage passage_of(std::string_view text, std::size_t begin, std::size_t end) {
  const auto part = [&](std::size_t from, std::size_t to) {
    return std::string(text.substr(from, to - from));
  };
  return {part(character_start(text, begin - std::min(begin, kMarginBytes)), begin), part(begin, end),
          part(end, character_start(text, end + kMarginBytes))};
}

// A plain text in passages, with no byte-order mark, and with Windows' line ends as line feeds.
class PassageReader {
 public:
  PassageReader(const std::string& path, const Dialect& dialect)
      : path_(path), source_(files::open_decoded(path, files::encoding_of(path, dialect.encoding))) {
    read_more();
    if (const auto format = files::foreign_format(text_))
      throw bad_input({path}, fmt::format("it is {}", *format), "save it as plain, gzip or zstd text");
    if (text_.starts_with(files::kByteOrderMark)) text_.erase(0, files::kByteOrderMark.size());
  }

  double fraction() const { return source_->fraction(); }

  // None at the end.
  std::vector<Passage> next() {
    while (!ended_ && text_.size() < formats::kChunkBytes) read_more();
    std::vector<Passage> passages;
    while (done_ < text_.size() && (ended_ || done_ + kPassageBytes + 2 * kMarginBytes < text_.size())) {
      const std::size_t begin = std::exchange(done_, character_start(text_, done_ + kPassageBytes));
      count_lines(passages.emplace_back(passage_of(text_, begin, done_)).text);
    }
    const std::size_t spent = done_ - std::min(done_, 2 * kMarginBytes);
    text_.erase(0, spent);
    done_ -= spent;
    return passages;
  }

 private:
  void read_more() {
    std::string piece(kPassageBytes, '\0');
    piece.resize(source_->read(piece.data(), piece.size()));
    ended_ = piece.empty();
    for (const char byte : piece) {
      if (byte == '\n' && text_.ends_with('\r')) text_.pop_back();
      text_ += byte;
    }
  }

  void count_lines(std::string_view text) {
    for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
      end = text.find('\n');
      if (const std::string_view line = text.substr(0, end);
          !files::is_utf8(line) || line.find('\0') != std::string_view::npos) {
        throw bad_input(
            {path_, line_}, "the line is not UTF-8 text",
            R"(name its encoding in data.encoding; or for token ids, set data.format = "tokens")");
      }
      if (end != std::string_view::npos) ++line_;
    }
  }

  std::string path_;
  std::unique_ptr<files::ByteSource> source_;
  std::string text_;
  std::size_t done_ = 0;  // Of that.
  std::uint64_t line_ = 1;
  bool ended_ = false;
};

// The text under the key that the job names, or else under the first of the usual ones that the line has.
std::optional<std::string> field_of(const Json& line, const std::optional<std::string>& named,
                                    const std::vector<std::string>& usual, const Origin& where) {
  for (const std::string& key : named ? std::vector{*named} : usual) {
    const auto found = line.find(key);
    if (found == line.end()) continue;
    if (found->is_string()) return found->get<std::string>();
    throw bad_input(where, fmt::format("the value of {} is not a text", quoted_text(key)),
                    found->is_array()
                        ? "write a conversation out as a prompt and an answer, with the model's chat template"
                        : "");
  }
  return std::nullopt;
}

// A document, or a prompt and its answer.
std::vector<std::string> texts_of(std::string_view text, const TokenFiles& keys, const Origin& where) {
  Json line;
  try {
    line = parse_json(text, where);
  } catch (const Json::exception&) {
    line = nullptr;
  }
  if (!line.is_object())
    throw bad_input(where, "the line is not one whole JSON object",
                    "put each document's object on a line of its own");
  const bool names_a_pair = keys.prompt || keys.answer;
  if (!keys.text || names_a_pair) {
    const auto prompt = field_of(line, keys.prompt, {"prompt"}, where);
    const auto answer =
        prompt ? field_of(line, keys.answer, {"answer", "completion", "response"}, where) : std::nullopt;
    if (prompt && answer) return {*prompt, *answer};
  }
  if (keys.text || !names_a_pair) {
    if (const auto document = field_of(line, keys.text, {"text"}, where)) return {*document};
  }
  std::vector<std::string> present;
  for (const auto& field : line.items()) {
    if (present.size() < 8) present.push_back(quoted_text(field.key()));
  }
  throw bad_input(where,
                  fmt::format("the line has neither a text, nor a prompt and an answer: its keys are [{}]",
                              fmt::join(present, ", ")),
                  "name its keys in data.text, or in data.prompt and data.answer");
}

}  // namespace

void Documents::emit(const Ids& ids) {
  take_(ids);
  emitted_ += ids.size();
}

void Documents::fill_window() {
  if (const std::size_t used = emitted_ % schema_.context; used > 0)
    emit(Ids(schema_.context - used, schema_.end_tokens.at(0) | kUnlearnt));
}

void Documents::add_text(const std::string& path, const ReadProgress& progress) {
  PassageReader reader(path, schema_.dialect);
  std::vector<Passage> passages = reader.next();
  if (passages.empty()) return;
  if (emitted_ > 0 && !schema_.end_tokens.empty()) emit({schema_.end_tokens[0]});
  emit(tokenizer_.opening());
  for (; !passages.empty(); passages = reader.next()) {
    for (const Ids& ids : tokenizer_.encode(passages)) emit(ids);
    if (progress) progress(path, reader.fraction());
  }
}

void Documents::pack(const std::vector<Line>& lines, const std::vector<Passage>& passages) {
  const std::vector<Ids> encoded = tokenizer_.encode(passages);
  auto next = encoded.begin();
  for (const Line& line : lines) {
    Ids ids = tokenizer_.opening();
    if (line.is_pair) std::ranges::copy(*next++, std::back_inserter(ids));
    for (std::uint32_t& id : ids) id |= kUnlearnt;
    std::ranges::copy(*next++, std::back_inserter(ids));
    ids.push_back(schema_.end_tokens.at(0));
    if (line.is_pair && emitted_ % schema_.context + ids.size() > schema_.context) fill_window();
    if (line.is_pair && ids.size() > schema_.context + 1) long_pairs_.push_back(line.number);
    emit(ids);
  }
}

std::vector<FileWarning> Documents::add_json_lines(const std::string& path, bool skips_bad_lines,
                                                   const ReadProgress& progress) {
  formats::TextReader reader(path, files::encoding_of(path, schema_.dialect.encoding));
  std::optional<Error> first_fault;
  std::uint64_t faults = 0;
  while (const std::optional<formats::Chunk> chunk = reader.next()) {
    std::vector<Line> lines;
    std::vector<Passage> passages;
    std::string_view rest = chunk->text;
    for (std::uint64_t number = chunk->first_line; !rest.empty(); ++number) {
      const std::string_view line = trim(formats::take_line(rest));
      try {
        if (line.empty()) continue;
        std::vector<std::string> texts = texts_of(line, schema_.token_files, {path, number});
        lines.push_back({number, texts.size() == 2});
        for (std::string& text : texts) passages.push_back({.text = std::move(text)});
      } catch (const Error& fault) {
        if (!skips_bad_lines) throw;
        if (faults++ == 0) first_fault = fault;
      }
    }
    pack(lines, passages);
    if (progress) progress(path, reader.fraction());
  }
  std::vector<FileWarning> warnings;
  if (first_fault) {
    warnings.push_back({{0, first_fault->where().line},
                        fmt::format("{}; skipped {}", first_fault->cause(), counted(faults, "bad line"))});
  }
  if (const std::vector<std::uint64_t> cut = std::exchange(long_pairs_, {}); !cut.empty()) {
    warnings.push_back({{0, cut[0]},
                        fmt::format("the prompt and its answer are longer than model.context = {}, so the "
                                    "end is read without the start ({} in all)",
                                    schema_.context, counted(cut.size(), "line"))});
  }
  return warnings;
}

}  // namespace lockstep::data::tokens
