#include "base/error.h"

#include <fmt/format.h>

#include <cerrno>
#include <new>
#include <system_error>
#include <utility>

namespace lockstep {
namespace {

std::string describe(const Origin& where, const std::string& cause, const std::string& remedy) {
  std::string text = where.file.empty() ? "" : where.text() + ": ";
  text += "error: " + cause;
  if (!remedy.empty()) text += "\n  fix: " + remedy;
  return without_secrets(std::move(text));
}

}  // namespace

std::string Origin::text() const { return line == 0 ? file : fmt::format("{}:{}", file, line); }

Error::Error(Kind kind, Origin where, std::string cause, std::string remedy)
    : std::runtime_error(describe(where, cause, remedy)),
      kind_(kind),
      where_{without_secrets(std::move(where.file)), where.line},
      cause_(without_secrets(std::move(cause))),
      remedy_(without_secrets(std::move(remedy))) {}

std::string in_words(const Error& error) {
  const std::string where = error.where().text();
  return where.empty() ? error.cause() : where + ": " + error.cause();
}

std::string without_secrets(std::string text) {
  constexpr std::string_view kMark = "://";
  for (std::size_t at = text.find(kMark); at != std::string::npos; at = text.find(kMark, at)) {
    at += kMark.size();
    const std::string address = text.substr(at, text.find_first_of(" \"'\n", at) - at);
    const std::size_t query = address.find('?');
    if (query != std::string::npos && address.find('=', query) != std::string::npos)
      text.replace(at + query + 1, address.size() - query - 1, "***");
    // A secret may hold slashes, but the colon before it comes before any.
    const std::size_t sign = address.substr(0, query).rfind('@');
    if (sign != std::string::npos && address.find_first_of(":@") < address.find('/'))
      text.replace(at, sign, "***");
  }
  return text;
}

Error bad_input(Origin where, std::string cause, std::string remedy) {
  return {Error::Kind::kBadInput, std::move(where), std::move(cause), std::move(remedy)};
}

Error failure(std::string cause, std::string remedy) {
  return {Error::Kind::kFailure, {}, std::move(cause), std::move(remedy)};
}

Error::Kind kind_of_errno(int code) {
  return code == ENOSPC || code == EDQUOT ? Error::Kind::kDiskFull : Error::Kind::kFailure;
}

Error os_failure(std::string_view action, std::string path) {
  const int code = errno;
  const Error::Kind kind = kind_of_errno(code);
  return {kind,
          {std::move(path)},
          fmt::format("cannot {} it: {}", action, std::generic_category().message(code)),
          kind == Error::Kind::kDiskFull ? "make room on that disk" : ""};
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return failure("out of memory", "use a smaller batch or model, or more machines");
  } catch (const std::exception& other) {
    return failure(other.what());
  } catch (...) {
    return failure("an exception of unknown type");
  }
}

}  // namespace lockstep
