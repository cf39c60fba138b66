#include "data/rows/text_index.h"

namespace lockstep::data::rows {

void TextNotes::add(const NotedText& noted, RowBlock& block) {
  if (!lines_.try_emplace(noted.id, noted.line).second) return;
  const TextNote note{noted.id, static_cast<std::uint32_t>(noted.column),
                      static_cast<std::uint32_t>(noted.text.size())};
  block.texts.append(reinterpret_cast<const char*>(&note), sizeof note);
  block.texts += noted.text;
}

std::vector<NotedText> TextNotes::in(const RowBlock& block) const {
  std::vector<NotedText> all;
  each_note(block.texts, [&](const TextNote& note, std::string_view text) {
    all.push_back({note.id, note.column, lines_.at(note.id), text});
  });
  return all;
}

}  // namespace lockstep::data::rows
