#include "data/files/encoding.h"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "data/files/unicode.h"

namespace lockstep::data::files {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kDecodedAtOnce = std::size_t{1} << 16U;

class Iconv {
 public:
  explicit Iconv(const std::string& encoding) : state_(iconv_open("UTF-8", encoding.c_str())) {}
  Iconv(const Iconv&) = delete;
  Iconv& operator=(const Iconv&) = delete;
  ~Iconv() {
    if (is_open()) iconv_close(state_);
  }

  bool is_open() const { return reinterpret_cast<std::intptr_t>(state_) != -1; }

  // Moves the whole characters of `from` to the end of `to`. False at bytes that are no character.
  bool convert(std::string& from, std::string& to, bool is_last) {
    constexpr std::size_t kMostBytesForOne = 16;
    const std::size_t before = to.size();
    to.resize(before + kMostBytesForOne * (from.size() + 1));
    char* in = from.data();
    char* out = &to[before];
    std::size_t in_left = from.size();
    std::size_t out_left = to.size() - before;
    const bool is_sound =
        iconv(state_, &in, &in_left, &out, &out_left) != SIZE_MAX || (errno == EINVAL && !is_last);
    if (is_last) iconv(state_, nullptr, nullptr, &out, &out_left);
    from.erase(0, from.size() - in_left);
    to.resize(to.size() - out_left);
    return is_sound;
  }

 private:
  iconv_t state_;
};

// Returns false at the end.
bool read_more(ByteSource& source, std::string& bytes) {
  std::string piece(kDecodedAtOnce, '\0');
  piece.resize(source.read(piece.data(), piece.size()));
  bytes += piece;
  return !piece.empty();
}

// The size of UTF-8 without its last character, which may be cut short.
std::size_t before_last_character(std::string_view bytes) {
  constexpr std::size_t kLongest = 4;
  for (std::size_t back = 1; back <= std::min(kLongest, bytes.size()); ++back) {
    if ((static_cast<unsigned char>(bytes[bytes.size() - back]) & 0xC0U) != 0x80) return bytes.size() - back;
  }
  return bytes.size();
}

class Decoded final : public ByteSource {
 public:
  Decoded(const std::string& path, const std::string& encoding)
      : path_(path), encoding_(encoding), source_(open_bytes(path)), iconv_(encoding) {
    if (!iconv_.is_open() && encoding != kEncodingOfFirstRule)
      throw bad_input({path}, "there is no encoding " + quoted_text(encoding));
  }

  std::size_t read(char* data, std::size_t size) override {
    while (text_.empty() && is_sound_ && !has_ended_) {
      has_ended_ = !read_more(*source_, bytes_);
      if (iconv_.is_open()) {
        is_sound_ = iconv_.convert(bytes_, text_, has_ended_);
      } else {
        const std::size_t whole = has_ended_ ? bytes_.size() : before_last_character(bytes_);
        text_ = text_by_first_rule({bytes_.data(), whole});
        bytes_.erase(0, whole);
      }
    }
    if (text_.empty() && !is_sound_) {
      throw bad_input({path_},
                      has_ended_ ? "the " + encoding_ + " text is cut short" : "the text is not " + encoding_,
                      has_ended_ ? "copy or download it again" : "set data.encoding to the one that it has");
    }
    const std::size_t count = text_.copy(data, size);
    text_.erase(0, count);
    return count;
  }
  double fraction() const override { return source_->fraction(); }

 private:
  std::string path_;
  std::string encoding_;
  std::unique_ptr<ByteSource> source_;
  Iconv iconv_;
  std::string bytes_;
  std::string text_;
  bool is_sound_ = true;
  bool has_ended_ = false;
};

// UTF-16 and ISO-2022 may pass for UTF-8 but for their zeros and escapes.
bool rest_is_utf8(ByteSource& source, std::string bytes) {
  for (bool goes_on = true; goes_on;) {
    goes_on = read_more(source, bytes);
    const std::size_t whole = goes_on ? before_last_character(bytes) : bytes.size();
    if (!is_utf8({bytes.data(), whole}) || bytes.find('\0') != bytes.npos || bytes.find('\x1B') != bytes.npos)
      return false;
    bytes.erase(0, whole);
  }
  return true;
}

using FileMark = std::array<std::string_view, 2>;

std::optional<std::string_view> marked_as(std::span<const FileMark> marks, std::string_view start) {
  const auto found =
      std::ranges::find_if(marks, [&](const FileMark& mark) { return start.starts_with(mark[0]); });
  return found == marks.end() ? std::nullopt : std::optional((*found)[1]);
}

}  // namespace

// After "//", iconv takes orders such as to drop what it cannot read.
bool is_encoding(const std::string& name) {
  return !name.empty() && name.find('/') == std::string::npos && Iconv(name).is_open();
}

std::string encoding_of(const std::string& path, const std::optional<std::string>& named) {
  constexpr std::array<FileMark, 5> kMarks{{{kByteOrderMark, ""},
                                            {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                            {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                            {"\xFF\xFE", "UTF-16LE"},
                                            {"\xFE\xFF", "UTF-16BE"}}};
  const std::unique_ptr<ByteSource> source = open_bytes(path);
  try {
    std::string start;
    read_more(*source, start);
    if (const auto marked = marked_as(kMarks, start)) return std::string(*marked);
    return !named || foreign_format(start) || rest_is_utf8(*source, start) ? "" : *named;
  } catch (const Error& error) {
    // Whoever reads the file meets the damage again, and knows its line.
    if (error.kind() != Error::Kind::kBadInput) throw;
    return "";
  }
}

std::unique_ptr<ByteSource> open_decoded(const std::string& path, const std::string& encoding) {
  return encoding.empty() ? open_bytes(path) : std::make_unique<Decoded>(path, encoding);
}

std::string text_by_first_rule(std::string_view bytes) {
  static const auto kLetters = [] {
    std::array<std::string, 256> letters;
    Iconv windows("CP1252");
    Iconv latin("ISO-8859-1");
    for (std::size_t byte = 0; byte < letters.size(); ++byte) {
      std::string one(1, static_cast<char>(byte));
      if (!windows.convert(one, letters[byte], true)) latin.convert(one, letters[byte], true);
    }
    return letters;
  }();
  std::string text;
  while (!bytes.empty()) {
    const auto lead = static_cast<unsigned char>(bytes[0]);
    const std::string_view letter =
        bytes.substr(0, static_cast<std::size_t>(std::max(std::countl_one(lead), 1)));
    const bool is_sound = is_utf8(letter);
    text += is_sound ? letter : kLetters[lead];
    bytes.remove_prefix(is_sound ? letter.size() : 1);
  }
  return text;
}

std::optional<std::string_view> foreign_format(std::string_view start) {
  constexpr std::array<FileMark, 7> kMarks{{
      {"PAR1\x15", "a Parquet file"},
      {"PK\x03\x04", "a zip archive or a spreadsheet"},
      {"\xD0\xCF\x11\xE0", "an Excel workbook"},
      {"BZh91AY", "compressed with bzip2"},
      {"\xFD\x37zXZ", "compressed with xz"},
      {"\x1F\x8B", "compressed twice"},
      {"version https://git-lfs", "a Git LFS pointer"},
  }};
  return marked_as(kMarks, start);
}

}  // namespace lockstep::data::files
