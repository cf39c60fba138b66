#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/hash.h"
#include "base/storage/descriptor.h"
#include "base/storage/files.h"
#include "base/storage/object_store.h"

// Objects in S3, as files. An object is read through a copy in the cache, and is written there first.
namespace lockstep::storage {

// The store has not done what it was asked, which says nothing of what it holds.
struct StoreError : Error {
  explicit StoreError(const Error& error) : Error(error) {}
};

// For paths in buckets, to which real_files() passes them. A folder exists while it holds something, and
// cannot be renamed. A rename is a copy and then a removal, and may come from a file of this machine.
Files& bucket_files();

// A copy of the object as it is now. Throws bad_input if there is none.
Descriptor open_copy(const std::string& path);
// It changes whenever the content does.
Hash128 identity_of_object(const std::string& path);
void upload(const std::string& local, const std::string& path);
void put_object(const std::string& path, std::string_view content);
std::vector<Entry> objects_in(const std::string& folder);

// Grows as bytes go to or from a store, so that another thread can tell a long transfer from a stuck one.
std::uint64_t transfer_progress();

}  // namespace lockstep::storage
