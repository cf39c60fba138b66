#pragma once

#include <dlfcn.h>
#include <fmt/format.h>

#include <string>
#include <utility>

#include "base/error.h"

namespace lockstep {

// A library that is loaded when it is first needed, and never unloaded.
class SharedLibrary {
 public:
  // Looks where the system does, then in `folder`. `otherwise` ends the remedy.
  SharedLibrary(std::string title, const char* file, const std::string& folder,
                const std::string& otherwise = "")
      : title_(std::move(title)), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    const std::string reason = dlerror();
    handle_ = dlopen(fmt::format("{}/{}", folder, file).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    throw bad_input({}, fmt::format("cannot load {}: {}", title_, reason),
                    fmt::format("put the folder of {} on LD_LIBRARY_PATH{}", file, otherwise));
  }

  template <class Function>
  void find(Function& function, const char* name) const {
    function = reinterpret_cast<Function>(dlsym(handle_, name));
    if (function == nullptr) throw failure(fmt::format("{} has no {}", title_, name), "install a newer one");
  }

 private:
  std::string title_;
  void* handle_;
};

}  // namespace lockstep
