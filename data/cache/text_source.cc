#include "data/cache/text_source.h"

#include <fmt/format.h>

#include <cstring>

#include "base/text.h"
#include "data/cache/synthetic.h"
#include "data/files/encoding.h"
#include "data/files/unicode.h"
#include "data/tokens/documents.h"

namespace lockstep::data::cache {

Unit TextSource::unit() const {
  if (!setup_.schema.is_of_tokens()) return Unit::kByte;
  if (setup_.format == kJsonLines) return Unit::kPackedToken;
  return setup_.schema.task().vocabulary <= std::size_t{UINT16_MAX} + 1 ? Unit::kShortToken
                                                                        : Unit::kWideToken;
}

void TextSource::read_bytes(const std::string& path, const TakeBytes& take) const {
  const bool decodes = setup_.schema.rule != RuleVersion::kFirst;
  const std::unique_ptr<files::ByteSource> source =
      files::open_decoded(path, decodes ? files::encoding_of(path, setup_.schema.dialect.encoding) : "");
  std::string chunk(std::size_t{1} << 20U, '\0');
  std::size_t count = source->read(chunk.data(), chunk.size());
  const std::string_view start(chunk.data(), count);
  if (const auto format = files::foreign_format(start))
    throw bad_input({path}, fmt::format("it is {}", *format), "save it as plain, gzip or zstd text");
  for (std::size_t skipped =
           decodes && start.starts_with(files::kByteOrderMark) ? files::kByteOrderMark.size() : 0;
       count > 0; count = source->read(chunk.data(), chunk.size())) {
    take(std::string_view(chunk.data(), count).substr(std::exchange(skipped, 0)));
    if (setup_.progress) setup_.progress(path, source->fraction());
  }
}

void TextSource::pass_on(std::span<const std::uint32_t> ids, const Origin& where,
                         const TakeBytes& take) const {
  const std::size_t vocabulary = setup_.schema.task().vocabulary;
  const std::size_t width = bytes_of(unit());
  std::string bytes(ids.size() * width, '\0');
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (const std::uint32_t id = ids[i] & ~tokens::kUnlearnt; id >= vocabulary) {
      throw bad_input(where,
                      fmt::format("it has the token {}, and the model's vocabulary has only {}", id,
                                  with_commas(vocabulary)),
                      "raise model.vocab, or use the model's own tokenizer");
    }
    std::memcpy(&bytes[i * width], &ids[i], width);
  }
  take(bytes);
}

void TextSource::make_synthetic(std::uint64_t units, std::uint64_t seed, const TakeBytes& take) const {
  if (unit() == Unit::kByte) return make_synthetic_bytes(units, seed, take);
  make_synthetic_bytes(units, seed, [&](std::string_view bytes) {
    const std::span values(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    pass_on(tokens::Ids(values.begin(), values.end()), {"data.synthetic"}, take);
  });
}

void TextSource::read(const std::vector<std::string>& paths, std::uint64_t first_file,
                      const TakeBytes& take) const {
  const Schema& schema = setup_.schema;
  std::size_t file = 0;
  bool is_empty = true;
  const TakeBytes noted = [&](std::string_view bytes) {
    is_empty = is_empty && bytes.empty();
    take(bytes);
  };
  const tokens::TakeIds take_ids = [&](std::span<const std::uint32_t> ids) {
    pass_on(ids, {paths[file]}, noted);
  };
  std::optional<tokens::Documents> documents;
  if (setup_.tokenizer != nullptr && setup_.format != kTokenIds)
    documents.emplace(*setup_.tokenizer, schema, take_ids);
  for (; file < paths.size(); ++file, is_empty = true) {
    if (setup_.format == kTokenIds) {
      tokens::read_token_file(paths[file], schema.token_files.type, schema.task().vocabulary, setup_.progress,
                              take_ids);
    } else if (!documents) {
      read_bytes(paths[file], noted);
    } else if (setup_.format == kPlainText) {
      documents->add_text(paths[file], setup_.progress);
    } else {
      for (FileWarning& note :
           documents->add_json_lines(paths[file], setup_.skips_bad_lines, setup_.progress))
        setup_.notes.push_back({{first_file + file, note.place.line}, std::move(note.text)});
    }
    if (is_empty) setup_.notes.push_back({{first_file + file}, "the file is empty"});
    if (documents && unit() == Unit::kPackedToken && file + 1 == paths.size()) documents->fill_window();
  }
}

}  // namespace lockstep::data::cache
