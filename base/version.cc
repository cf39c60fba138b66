#include "base/version.h"

#include <fmt/format.h>

#include "base/text.h"

namespace lockstep {

std::string version() { return LOCKSTEP_VERSION; }

std::string build_name() { return version() + " (" __VERSION__ ")"; }

std::optional<std::string> why_incompatible(const std::string& build, std::uint32_t arithmetic) {
  if (arithmetic == kArithmeticVersion) return std::nullopt;
  return fmt::format(
      "its build, {}, has version {} of the arithmetic, and the coordinator's, {}, has version {}",
      quoted_text(build), arithmetic, quoted_text(build_name()), kArithmeticVersion);
}

}  // namespace lockstep
