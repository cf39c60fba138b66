#pragma once

#include <cstdint>
#include <functional>
#include <string>

// How processes on other machines take some of many files off the one that builds the cache.
namespace lockstep::data::rows {

// From now on, a scan of many files tells `call` the path of a SharedScan, for help_to_scan(). It lies in
// `bucket_folder`, or without one in the cache.
void call_helpers_with(std::function<void(const std::string& shared_scan)> call,
                       std::string bucket_folder = {});

// Parses files from the last one back, until it meets the scan itself. `admit` sees each file's path first,
// and may throw. Returns how many it parsed.
std::uint64_t help_to_scan(const std::string& shared_scan,
                           const std::function<void(const std::string&)>& admit);

}  // namespace lockstep::data::rows
