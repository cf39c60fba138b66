#include "base/arrow_module.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace lockstep {
namespace {

// It lies near the program or library that holds this code: in a package, a build folder or an install.
std::string module_path() {
  if (const char* chosen = std::getenv("LOCKSTEP_PARQUET_MODULE"); chosen != nullptr && *chosen != 0)
    return chosen;
  std::error_code ignored;
  std::filesystem::path holder = "/proc/self/exe";
  Dl_info found{};
  if (dladdr(reinterpret_cast<void*>(&module_path), &found) != 0 &&
      std::string_view(found.dli_fname).find(".so") != std::string_view::npos)
    holder = found.dli_fname;
  const std::filesystem::path home = std::filesystem::canonical(holder, ignored).parent_path();
  std::filesystem::path path;
  for (const char* folder :
       {".", "data/formats/parquet", "../data/formats/parquet", "../lockstep", "../lib/lockstep"}) {
    path = (home / folder / "lockstep-parquet.so").lexically_normal();
    if (std::filesystem::exists(path, ignored)) break;
  }
  return path;
}

}  // namespace

const void* arrow_module_entry(const char* name) {
  void* const library = dlopen(module_path().c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (const void* const entry = library == nullptr ? nullptr : dlsym(library, name)) return entry;
  throw failure(std::string("the module for Parquet and S3 cannot be loaded: ") + dlerror(),
                "install Lockstep again, or set LOCKSTEP_PARQUET_MODULE to its lockstep-parquet.so");
}

}  // namespace lockstep
