#include "coordinator/queue/daemon_log.h"

#include <fmt/format.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <ctime>

#include "base/log.h"
#include "base/printable.h"

namespace lockstep::service {
namespace {

// As RFC 3339 has it, in UTC.
std::string time_text() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  tm parts{};
  std::array<char, 32> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&now.tv_sec, &parts));
  return fmt::format("{}.{:03}Z", std::string_view(text.data(), size), now.tv_nsec / 1'000'000);
}

}  // namespace

Json Note::as_json() const {
  Json json = {{"message", message}};
  if (job != 0) json["job"] = job;
  if (!node.empty()) json["node"] = node;
  if (step) json["step"] = *step;
  return json;
}

Note Note::from(const Json& json) {
  Note note{json.at("message"), json.value("job", std::uint64_t{0}), json.value("node", "")};
  if (json.contains("step")) note.step = json.at("step").get<std::uint64_t>();
  return note;
}

std::string Note::as_text() const { return fmt::format("{} {}\n", time_text(), printable(message)); }

void write_log(const Note& note) {
  constexpr std::string_view kWarning = "warning: ";
  const bool warns = note.message.starts_with(kWarning);
  const bool fails =
      note.message.starts_with("error: ") || note.message.find(": error: ") != std::string::npos;
  Json line = {{"time", time_text()}, {"level", fails ? "error" : "info"}};
  line.update(note.as_json());
  if (warns) line.update({{"level", "warning"}, {"message", note.message.substr(kWarning.size())}});
  const std::string text = printable(json_text(line)) + '\n';
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

void structure_the_log(const std::string& node) {
  divert_log([node](std::string_view text) { write_log({std::string(text), 0, node}); });
}

}  // namespace lockstep::service
