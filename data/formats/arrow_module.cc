#include "data/formats/arrow_module.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "data/files/file.h"

namespace lockstep::data {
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

const ParquetModule& parquet_module() {
  static const ParquetModule* const kModule = [] {
    void* const library = dlopen(module_path().c_str(), RTLD_LAZY | RTLD_LOCAL);
    const void* const entry = library == nullptr ? nullptr : dlsym(library, "lockstep_parquet_2");
    if (entry != nullptr) return static_cast<const ParquetModule*>(entry);
    throw failure(std::string("the module for Parquet cannot be loaded: ") + dlerror(),
                  "install Lockstep again, or set LOCKSTEP_PARQUET_MODULE to its lockstep-parquet.so");
  }();
  return *kModule;
}

// The library's words may quote the file's bytes.
std::string printable_cause(const std::exception& cause) {
  constexpr std::size_t kLongest = 200;
  std::string text(trim(std::string_view(cause.what()).substr(0, kLongest)));
  for (char& letter : text) {
    if (letter < ' ' || letter > '~') letter = ' ';
  }
  return text;
}

// Gives the module's exceptions the file's name.
class NamedWriter final : public ParquetWriter {
 public:
  NamedWriter(std::string path, std::size_t dim, bool with_texts) : path_(std::move(path)) {
    const ParquetModule& module = parquet_module();
    attempt([&] { writer_ = module.create(path_, dim, with_texts); });
  }

  void add(std::span<const std::uint64_t> ids, std::span<const float> rows,
           std::span<const std::optional<CategoryText>> texts) override {
    attempt([&] { writer_->add(ids, rows, texts); });
  }
  void finish() override {
    attempt([&] { writer_->finish(); });
  }

 private:
  void attempt(const std::function<void()>& action) const {
    try {
      action();
    } catch (const std::exception& cause) {
      throw Error(Error::Kind::kFailure, {path_}, "cannot write it: " + printable_cause(cause), {});
    }
  }

  std::string path_;
  std::unique_ptr<ParquetWriter> writer_;
};

}  // namespace

bool is_parquet(const std::string& path) {
  const File file = File::open(path);
  std::array<char, 5> start{};
  std::array<char, 4> end{};
  if (file.read(0, start.data(), start.size()) < start.size() || std::string_view(start.data(), 4) != "PAR1")
    return false;
  // A header may start so too. A file that was cut short lacks the closing mark, but starts with a page.
  file.read(file.size() - end.size(), end.data(), end.size());
  return start[4] == '\x15' || std::string_view(end.data(), end.size()) == "PAR1";
}

Error parquet_damage(Origin where, const std::exception& cause) {
  return bad_input(std::move(where), "the Parquet file cannot be read: " + printable_cause(cause),
                   "copy or write it again");
}

std::unique_ptr<ParquetFile> open_parquet(const std::string& path, Int96 times) {
  const ParquetModule& module = parquet_module();
  try {
    return module.open(path, times);
  } catch (const std::exception& cause) {
    throw parquet_damage({path}, cause);
  }
}

}  // namespace lockstep::data

std::unique_ptr<lockstep::ParquetWriter> lockstep::ParquetWriter::create(const std::string& path,
                                                                         std::size_t dim, bool with_texts) {
  return std::make_unique<data::NamedWriter>(path, dim, with_texts);
}
