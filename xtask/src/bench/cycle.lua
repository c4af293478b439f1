-- For wrk: posts each line of a file in turn. Arguments: the file, and optionally a bearer token.
-- With no arguments it gets the URL. A third is the start of an idempotency key for each request.

local requests, at, key, sent = {}, 0, nil, 0

function init(args)
  if not args[1] then
    requests[1] = wrk.format("GET")
    return
  end
  key = args[3]
  for body in io.lines(args[1]) do
    local headers = { ["Content-Type"] = "application/json" }
    headers["Authorization"] = args[2] and "Bearer " .. args[2]
    requests[#requests + 1] = wrk.format("POST", nil, headers, body)
  end
end

function request()
  at = at % #requests + 1
  if key then
    sent = sent + 1
    return (requests[at]:gsub("\r\n", "\r\nIdempotency-Key: " .. key .. "-" .. sent .. "\r\n", 1))
  end
  return requests[at]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests":%d,"seconds":%f,"median_ms":%f,"p99_ms":%f,"bad_replies":%d,"socket_errors":%d}',
    summary.requests, summary.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
