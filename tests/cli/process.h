#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "tests/support/scratch.h"

namespace lockstep::testing {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);
Words lines_of(const std::string& text);

// Polls until `holds`. Throws after a wait that only a hang can explain.
void wait_until(const std::string& what, const std::function<bool()>& holds);
bool is_running(pid_t pid);

struct Finished {
  int status = 0;  // The exit status, or minus the signal that killed it.
  std::string out;
  std::string err;

  // Throws unless the standard output is exactly one JSON value.
  Json json() const { return Json::parse(out); }
};

// The real program, working in a scratch folder. It dies with this object or this process.
class Process {
 public:
  // It starts with `on_hangup` as its action for SIGHUP, even if the tests run under nohup.
  Process(const Scratch& scratch, const Words& arguments, sighandler_t on_hangup = SIG_DFL);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  bool has_ended();
  Finished finish();
  // Its standard error so far.
  std::string err() const { return streams_.read("err"); }
  // Its live children, by their --name.
  std::map<std::string, pid_t> workers() const;
  // The processes that are left of it and of the children that workers() has seen.
  Words remains() const;

 private:
  Scratch streams_;
  pid_t pid_ = 0;
  std::optional<int> status_;
  mutable std::set<pid_t> children_seen_;
};

Finished run_program(const Scratch& scratch, const Words& arguments);
// Throws, with the program's standard error, unless it exits 0.
Finished succeed(const Scratch& scratch, const Words& arguments);

}  // namespace lockstep::testing
