#include "coordinator/web/exposition.h"

#include <fmt/format.h>

#include <cmath>

namespace lockstep::web {
namespace {

constexpr std::size_t kLongestLabel = 256;

std::string number_text(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "+Inf" : "-Inf";
  return fmt::format("{}", number);
}

}  // namespace

std::string label(std::string_view name, const Json& value) {
  std::string text = value.is_null() ? "" : json_text(value);
  // The way through JSON mends broken UTF-8, for which Prometheus would refuse the whole scrape.
  if (value.is_string()) {
    text = Json::parse(json_text(value.get<std::string>().substr(0, kLongestLabel))).get<std::string>();
  }
  std::string escaped;
  for (const char letter : text) {
    if (letter == '\\' || letter == '"' || letter == '\n') escaped += '\\';
    if (letter == '\n') {
      escaped += 'n';
    } else {
      escaped += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

void Exposition::begin(std::string_view name, std::string_view help, std::string_view type) {
  name_ = fmt::format("lockstep_{}", name);
  text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name_, help, type);
  seen_.clear();
}

void Exposition::family(std::string_view name, std::string_view help) {
  begin(name, help, name.ends_with("_total") ? "counter" : "gauge");
}

void Exposition::sample(const std::vector<std::string>& labels, const Json& value, double divisor) {
  std::string series = name_;
  for (const std::string& one : labels) series += (&one == labels.data() ? "{" : ",") + one;
  if (!labels.empty()) series += '}';
  if (!value.is_number() || !seen_.insert(series).second) return;
  text_ += fmt::format("{} {}\n", series, number_text(value.get<double>() / divisor));
}

void Exposition::histogram(std::string_view name, std::string_view help, std::span<const double> bounds,
                           std::span<const std::uint64_t> counts, double sum) {
  begin(name, help, "histogram");
  std::uint64_t total = 0;
  for (std::size_t at = 0; at < counts.size(); ++at) {
    total += counts[at];
    text_ += fmt::format("{}_bucket{{le=\"{}\"}} {}\n", name_,
                         number_text(at < bounds.size() ? bounds[at] : HUGE_VAL), total);
  }
  text_ += fmt::format("{0}_sum {1}\n{0}_count {2}\n", name_, number_text(sum), total);
}

}  // namespace lockstep::web
