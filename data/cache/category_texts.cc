#include "data/cache/category_texts.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <filesystem>
#include <map>
#include <ranges>

#include "base/storage/files.h"
#include "base/storage/paths.h"
#include "data/files/appender.h"
#include "data/rows/text_index.h"

namespace lockstep::data::cache {
namespace {

constexpr std::array<char, 8> kTextsMagic{'L', 'K', 'C', 'A', 'T', 'S', '0', '1'};

// The file is the magic, the texts and column names, an entry for each id, and the footer.
struct TextEntry {
  std::uint64_t id;
  std::uint64_t text;
  std::uint64_t column;
  std::uint32_t text_size;
  std::uint32_t column_size;
};

struct TextsFooter {
  std::uint64_t count;
  Hash128 hash;  // Of all before it.
};

template <class T>
T value_at(std::string_view bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

TextEntry entry_at(std::string_view content, std::uint64_t count, std::uint64_t place) {
  require(place < count, "a category's text exists");
  return value_at<TextEntry>(content,
                             content.size() - sizeof(TextsFooter) - (count - place) * sizeof(TextEntry));
}

class TextsWriter {
 public:
  TextsWriter(const std::string& folder, mode_t mode) : file_(folder, mode), entries_(folder) {
    file_.add(files::bytes_of(kTextsMagic));
  }

  // Ids ascend.
  void add(std::uint64_t id, const values::CategoryText& named) {
    auto column = columns_.find(named.column);
    if (column == columns_.end()) {
      column = columns_.emplace(named.column, file_.size()).first;
      file_.add(named.column);
    }
    entries_.add(files::bytes_of(TextEntry{id, file_.size(), column->second,
                                           static_cast<std::uint32_t>(named.text.size()),
                                           static_cast<std::uint32_t>(named.column.size())}));
    file_.add(named.text);
  }

  Hash128 seal() {
    entries_.append_to(file_);
    file_.add(files::bytes_of(entries_.size() / sizeof(TextEntry)));
    const Hash128 hash = file_.flushed().hash(0, file_.size());
    file_.add(files::bytes_of(hash));
    return hash;
  }
  files::File& file() { return file_.flushed(); }

 private:
  files::Appender file_;
  files::Appender entries_;
  std::map<std::string, std::uint64_t, std::less<>> columns_;
};

std::optional<Hash128> sound_hash(const files::File& file) {
  const std::uint64_t size = file.size();
  std::array<char, 8> magic{};
  TextsFooter footer{};
  if (size < sizeof magic + sizeof footer) return std::nullopt;
  file.read(0, magic.data(), sizeof magic);
  file.read(size - sizeof footer, &footer, sizeof footer);
  const bool fits = magic == kTextsMagic && footer.count <= (size - sizeof footer) / sizeof(TextEntry);
  return fits && footer.hash == file.hash(0, size - sizeof footer.hash) ? std::optional(footer.hash)
                                                                        : std::nullopt;
}

Error damaged_texts(const std::string& path) {
  return bad_input({path}, "the categories' texts are damaged, or from another version");
}

}  // namespace

CategoryTexts::CategoryTexts(std::string path) : path_(std::move(path)) {
  if (!sound_hash(files::File::open(path_))) throw damaged_texts(path_);
  content_ = storage::real_files().map(path_);
  size_ = value_at<TextsFooter>(content_.text(), content_.size() - sizeof(TextsFooter)).count;
}

std::uint64_t CategoryTexts::id_at(std::uint64_t place) const {
  return entry_at(content_.text(), size_, place).id;
}

values::CategoryText CategoryTexts::text_at(std::uint64_t place) const {
  const TextEntry entry = entry_at(content_.text(), size_, place);
  if (std::max(entry.text, entry.column) > content_.size()) throw damaged_texts(path_);
  return {content_.text().substr(entry.column, entry.column_size),
          content_.text().substr(entry.text, entry.text_size)};
}

std::optional<values::CategoryText> CategoryTexts::find(std::uint64_t id) const {
  std::uint64_t first = 0;
  for (std::uint64_t end = size_; first < end;) {
    const std::uint64_t middle = first + (end - first) / 2;
    if (id_at(middle) < id) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  return first < size_ && id_at(first) == id ? std::optional(text_at(first)) : std::nullopt;
}

void save_category_texts(const std::vector<std::string>& sources, const std::string& path,
                         const std::optional<std::string>& only) {
  struct Cursor {
    CategoryTexts texts;
    std::uint64_t place = 0;

    std::uint64_t id() const { return texts.id_at(place); }
  };
  std::vector<Cursor> cursors;
  cursors.reserve(sources.size());
  for (const std::string& source : sources) cursors.push_back({CategoryTexts(source)});
  TextsWriter writer(std::filesystem::path(storage::full_path(path)).parent_path(), DEFFILEMODE);
  while (true) {
    std::erase_if(cursors, [](const Cursor& cursor) { return cursor.place == cursor.texts.size(); });
    if (cursors.empty()) break;
    const Cursor& least = *std::ranges::min_element(cursors, {}, &Cursor::id);
    const std::uint64_t id = least.id();
    const values::CategoryText named = least.texts.text_at(least.place);
    if (!only || named.column == values::name_key(*only)) writer.add(id, named);
    for (Cursor& cursor : cursors) cursor.place += cursor.id() == id ? 1 : 0;
  }
  writer.seal();
  writer.file().sync();
  writer.file().publish(path);
}

std::string texts_path(const std::string& folder, const Hash128& digest) {
  return folder + "/" + digest.hex() + ".texts";
}

// Ids are hashes, so their top bits cut them into ranges of about one size, each of which is sorted in
// memory.
Hash128 write_texts(const rows::Spill& rows, std::span<const schema::Column> columns,
                    std::uint64_t distinct_ids, const std::string& folder,
                    const std::optional<std::string>& only) {
  const auto bits = std::min<unsigned>(std::bit_width(distinct_ids >> 18U), 8);
  std::vector<files::Appender> ranges;
  ranges.reserve(std::size_t{1} << bits);
  while (ranges.size() < std::size_t{1} << bits) ranges.emplace_back(folder);
  rows.visit(rows::Partition(), [&](std::span<const rows::RowBlock> blocks) {
    for (const rows::RowBlock& block : blocks) {
      rows::each_note(block.texts, [&](const rows::TextNote& note, std::string_view text) {
        if (only && columns[note.column].name != *only) return;
        files::Appender& range = ranges[std::rotl(note.id, static_cast<int>(bits)) & (ranges.size() - 1)];
        range.add(files::bytes_of(note));
        range.add(text);
      });
    }
  });
  TextsWriter writer(folder, S_IRUSR | S_IWUSR);
  for (files::Appender& range : ranges) {
    std::map<std::uint64_t, std::pair<std::uint32_t, std::string>> sorted;
    range.read([&](std::string_view bytes) {
      return rows::each_note(bytes, [&](const rows::TextNote& note, std::string_view text) {
        sorted.try_emplace(note.id, note.column, text);
      });
    });
    for (const auto& [id, named] : sorted)
      writer.add(id, {values::name_key(columns[named.first].hashed_as()), named.second});
  }
  const Hash128 digest = writer.seal();
  writer.file().publish(texts_path(folder, digest));
  return digest;
}

bool texts_are_intact(const std::string& folder, const Hash128& digest) {
  try {
    return sound_hash(files::File::open(texts_path(folder, digest))) == digest;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lockstep::data::cache
