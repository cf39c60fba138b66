#include "coordinator/web/page.h"

#include <fmt/format.h>

#include <string_view>

#include "base/error.h"
#include "coordinator/web/page_source.h"
#include "transport/tls/crypto.h"

namespace lockstep::web {
namespace {

std::string fill(std::string html, std::string_view tag, std::string_view content) {
  const std::size_t end = html.find(fmt::format("</{}>", tag));
  require(end != std::string::npos, "the page has a place for its style and its script");
  return html.insert(end, content);
}

std::string hash_source(std::string_view content) {
  return fmt::format("'sha256-{}'", crypto::base64(crypto::sha256(content)));
}

}  // namespace

Page status_page() {
  using namespace page_source;
  return {fill(fill(std::string(kHtml), "script", kScript), "style", kStyle),
          fmt::format("default-src 'none'; script-src {}; style-src {}; connect-src 'self'; img-src data:; "
                      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
                      hash_source(kScript), hash_source(kStyle))};
}

}  // namespace lockstep::web
