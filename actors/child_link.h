#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/event_loop.h"
#include "base/storage/descriptor.h"
#include "base/json.h"
#include "actors/child_process.h"

// Work that may crash or run out of memory, such as all that a daemon does for a job, is done by a child
// process. A child gets a brief, and then each side sends the other lines of JSON.
namespace lockstep {

// One end of the lines. Destroy it on the loop's thread.
class Lines {
 public:
  using Hear = std::function<void(const Json&)>;

  // Each call is a task of its own, and none is made once this is gone.
  Lines(EventLoop& loop, int socket, Hear hear, Task at_end);

 private:
  void read();
  void post(Task task);

  EventLoop& loop_;
  int socket_;
  Hear hear_;
  Task at_end_;
  std::string unread_;
  std::unique_ptr<EventLoop::Watch> watch_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

// The parent's end. The child is killed with it.
class ChildLink {
 public:
  // `label` is only for process lists. `on_exit` hears how it ended, after all that it said.
  ChildLink(EventLoop& loop, const std::string& role, const std::string& label, const Json& brief,
            Lines::Hear hear, const std::function<void(std::string)>& on_exit, int second_channel = -1);

  // It never blocks: a child that has left that much unread is stuck, and is killed.
  void say(const Json& line);
  void signal(int number) const { process_->signal(number); }

 private:
  Descriptor socket_;
  std::unique_ptr<ChildProcess> process_;
  std::unique_ptr<Lines> lines_;
};

// The child's end.
Json read_brief();
// Safe from any thread.
void tell_parent(const char* event, Json fields = Json::object());
std::unique_ptr<Lines> listen_to_parent(EventLoop& loop, Lines::Hear hear);

}  // namespace lockstep
