#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/values/value.h"

namespace lockstep::data::values {

// A date, a date with a time and perhaps a zone, a time of day, or days and a time. A date with slashes and
// its year last is none, since its day and month may be either way round.
std::optional<Time> read_time(std::string_view text);

// With the digits of its unit, as Arrow writes it.
std::string written_time(const Time& time);
// The one text of that moment in any unit: to the microsecond, with no zeros at the end of a fraction, and
// with no time at midnight.
std::string canonical_time(const Time& time);

double seconds_of(const Time& time);

// A date, an instant, or a count since 1970, in microseconds since then. A count's size tells its unit:
// seconds below 1e11, then milliseconds, microseconds and nanoseconds.
std::optional<std::int64_t> moment_of(const CellValue& value, char decimal);

}  // namespace lockstep::data::values
