#pragma once

#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lockstep {

// A place in the user's input: a file and line, a file alone (line 0), or a flag such as "--set seed=x".
struct Origin {
  std::string file;
  std::uint64_t line = 0;

  std::string text() const;
};

// The one exception that Lockstep throws. what() is the whole message:
//   job.toml:14: error: train.lanes = 12 is not a power of two
//     fix: use 16, or leave it out
class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    kBadInput,  // The user can mend it.
    kFailure,   // Something broke while running.
    kDiskFull,  // A failure that may pass, once there is room on the disk or in the quota.
  };

  Error(Kind kind, Origin where, std::string cause, std::string remedy);

  Kind kind() const { return kind_; }
  bool disk_is_full() const { return kind_ == Kind::kDiskFull; }
  const Origin& where() const { return where_; }
  const std::string& cause() const { return cause_; }
  const std::string& remedy() const { return remedy_; }

 private:
  Kind kind_;
  Origin where_;
  std::string cause_;
  std::string remedy_;
};

inline constexpr int kFailureStatus = 1;
inline constexpr int kBadInputStatus = 2;
inline int exit_status(const Error& error) {
  return error.kind() == Error::Kind::kBadInput ? kBadInputStatus : kFailureStatus;
}

Error bad_input(Origin where, std::string cause, std::string remedy = {});
Error failure(std::string cause, std::string remedy = {});
// The kind of failure that an errno stands for.
Error::Kind kind_of_errno(int code);
// "PATH: error: cannot ACTION it: <errno's text>".
Error os_failure(std::string_view action, std::string path);
// The exception being handled, as an Error. Call it inside a catch block.
Error current_error();

// Its place and its cause, to go within a line of the log.
std::string in_words(const Error& error);

// Hides the key in any address such as s3://KEY:SECRET@BUCKET, and the query of a signed one. Every Error's
// text has been through it.
std::string without_secrets(std::string text);

// For Lockstep's own invariants, never for input.
inline void require(bool holds, const char* invariant) {
  if (!holds) throw failure(std::string("internal check failed: ") + invariant);
}

}  // namespace lockstep
