#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "data/files/byte_source.h"

namespace lockstep::data::files {

// Whether iconv can decode it, with no loss.
bool is_encoding(const std::string& name);

// What the file's byte-order mark says; else UTF-8, if it is that or no other is `named`. UTF-8 is "".
std::string encoding_of(const std::string& path, const std::optional<std::string>& named);

// The file's content in UTF-8. One that is already is not checked.
std::unique_ptr<ByteSource> open_decoded(const std::string& path, const std::string& encoding);

// Models of the first rule take each byte that is not UTF-8 for Windows-1252, or in its gaps for Latin-1.
inline constexpr const char* kEncodingOfFirstRule = "the first rule's";
std::string text_by_first_rule(std::string_view bytes);

// What kind of file starts so, if it is a well-known one that is not read.
std::optional<std::string_view> foreign_format(std::string_view start);

}  // namespace lockstep::data::files
