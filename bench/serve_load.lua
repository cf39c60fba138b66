-- For wrk: posts the file that its first argument names, with a pause of so many milliseconds before each request.
local pause

function init(arguments)
  wrk.method = "POST"
  wrk.body = assert(io.open(arguments[1])):read("*a")
  pause = tonumber(arguments[2])
end

function delay()
  return pause
end

function done(summary, latency)
  local errors = summary.errors
  io.stderr:write(string.format(
    '{"requests_per_s": %.0f, "failed": %d, "p50_ms": %.3f, "p99_ms": %.3f, "max_ms": %.3f}\n',
    summary.requests / summary.duration * 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, latency.max / 1e3))
end
