#pragma once

#include <string>
#include <string_view>

// A path names a file of this machine, or an object as s3://BUCKET/KEY.
namespace lockstep::storage {

inline constexpr std::string_view kBucketScheme = "s3://";

// Throws for an address of another kind, such as gs://, which would be taken for a folder named "gs:".
bool is_in_bucket(std::string_view path);

// From the root on, and without "." or "..". It follows no link. Throws for an address that has a key in it.
std::string full_path(const std::string& path);

// Whether both lead to one file or folder.
bool is_same_place(const std::string& first, const std::string& second);

}  // namespace lockstep::storage
