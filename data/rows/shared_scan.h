#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/files/file.h"

namespace lockstep::data::rows {

// A folder in the cache or in a bucket, through which processes on other machines take files off a scan.
// Nobody waits for anybody: the scan parses whatever is not whole by the time it gets there, so a helper may
// be slow or die.
class SharedScan {
 public:
  static constexpr const char* kOrder = "order";  // The name of the record that says what to parse.

  // Records that can be told from damaged ones. They appear all at once, or never.
  class Writer {
   public:
    Writer(const SharedScan& shared_scan, const std::string& name);
    void add(std::string_view record);
    void finish();

   private:
    std::string path_;
    files::File file_;
    std::uint64_t size_ = 0;
  };

  // Makes a new one in `cache`, which goes with this, if there are helpers to call.
  static std::optional<SharedScan> make(const std::string& cache);
  explicit SharedScan(std::string folder) : folder_(std::move(folder)) {}
  SharedScan(SharedScan&& other) noexcept;
  SharedScan& operator=(SharedScan&&) = delete;
  ~SharedScan();

  void call_helpers() const;
  // True for the first to ask.
  bool claim(const std::string& name) const;
  bool has(const std::string& name) const;
  // Passes on each record. False if they are not there or not whole, or come from another build.
  bool read(const std::string& name, const std::function<void(std::string_view)>& take) const;
  void remove(const std::string& name) const;

 private:
  std::string folder_;
  bool is_own_ = false;
};

}  // namespace lockstep::data::rows
