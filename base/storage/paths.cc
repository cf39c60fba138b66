#include "base/storage/paths.h"

#include <filesystem>

#include "base/error.h"

namespace lockstep::storage {

bool is_in_bucket(std::string_view path) {
  if (path.starts_with(kBucketScheme)) return true;
  const std::size_t colon = path.find_first_of(":/");
  if (colon == std::string_view::npos || !path.substr(colon).starts_with("://")) return false;
  throw bad_input({std::string(path)}, "the only kind of address that Lockstep knows is s3://",
                  "for another store that speaks S3, write s3://BUCKET/PATH and set AWS_ENDPOINT_URL");
}

std::string full_path(const std::string& path) {
  std::error_code ignored;
  if (!is_in_bucket(path)) return std::filesystem::absolute(path, ignored).lexically_normal();
  if (without_secrets(path) != path) {
    throw bad_input({path}, "an address may not hold a key or a signature",
                    "write s3://BUCKET/PATH, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  std::string rest = std::filesystem::path("/" + path.substr(kBucketScheme.size())).lexically_normal();
  while (rest.ends_with('/')) rest.pop_back();
  if (rest.empty()) throw bad_input({path}, "the address names no bucket", "write s3://BUCKET/PATH");
  return std::string(kBucketScheme) + rest.substr(rest.find_first_not_of('/'));
}

bool is_same_place(const std::string& first, const std::string& second) {
  if (is_in_bucket(first) || is_in_bucket(second)) return full_path(first) == full_path(second);
  std::error_code ignored;
  return std::filesystem::equivalent(first, second, ignored);
}

}  // namespace lockstep::storage
