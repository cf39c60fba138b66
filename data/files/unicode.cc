#include "data/files/unicode.h"

#include <simdjson.h>
#include <utf8proc.h>

#include <cstdlib>
#include <memory>

#include "base/text.h"

namespace lockstep::data::files {
namespace {

std::string mapped(std::string_view text, unsigned options, utf8proc_custom_func change = nullptr) {
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size = utf8proc_map_custom(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
      static_cast<utf8proc_option_t>(options | UTF8PROC_STABLE | UTF8PROC_COMPOSE), change, nullptr);
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  constexpr std::size_t kShort = 32;
  return (bytes.size() <= kShort && is_ascii(bytes)) || simdjson::validate_utf8(bytes);
}

std::string composed(std::string_view text) { return is_ascii(text) ? std::string(text) : mapped(text, 0); }

std::string composed_in_lower_case(std::string_view text) {
  if (is_ascii(text)) return lower(text);
  return mapped(composed(text), 0,
                [](utf8proc_int32_t letter, void* /*data*/) { return utf8proc_tolower(letter); });
}

std::string folded(std::string_view text) {
  return is_ascii(text) ? lower(text) : mapped(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
}

}  // namespace lockstep::data::files
