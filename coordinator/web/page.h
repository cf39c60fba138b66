#pragma once

#include <string>

namespace lockstep::web {

// The status page as one document. It holds nothing about the cluster: its script fetches that.
struct Page {
  std::string html;
  std::string security_policy;  // Lets the browser run this script and this style, and nothing else.
};

Page status_page();

}  // namespace lockstep::web
