-- For wrk, after cycle.lua: calls `echo`, each time with a new id, and counts as bad any reply that
-- is not the result of a call in flight. Arguments: the first id, then headers as names and values.

local headers, waiting, threads, id = {}, {}, {}, 0
local call = '{"jsonrpc":"2.0","id":%d,"method":"tools/call",'
  .. '"params":{"name":"echo","arguments":{"message":"hello %d"}}}'
local summarise = done
wrong = 0

function setup(thread)
  threads[#threads + 1] = thread
end

function init(args)
  id = tonumber(args[1])
  for at = 2, #args, 2 do
    headers[args[at]] = args[at + 1]
  end
end

function request()
  id = id + 1
  waiting[id] = true
  return wrk.format("POST", nil, headers, call:format(id, id))
end

function response(_, _, body)
  local answered = tonumber(body:match('"id":(%d+)')) or 0
  if not (waiting[answered] and body:find('"text":"hello ' .. answered .. '"', 1, true)) then
    wrong = wrong + 1
  end
  waiting[answered] = nil
end

function done(summary, latency)
  for _, thread in ipairs(threads) do
    summary.errors.status = summary.errors.status + thread:get("wrong")
  end
  summarise(summary, latency)
end
