-- Arguments: how many bytes to upload, then how many hosts to take in turn (0 for the Host header as given).

local requests, turn = {}, 0

local function next_request()
  turn = turn % #requests + 1
  return requests[turn]
end

function init(args)
  local upload, hosts = tonumber(args[1]), tonumber(args[2])
  if upload > 0 then
    wrk.method, wrk.body = "POST", string.rep("x", upload)
  end
  for index = 1, hosts do
    -- A prime stride, so that neighbours in time are not neighbours in the proxy's memory.
    wrk.headers["Host"] = string.format("app-%06d.example.test", index * 7919 % hosts)
    requests[index] = wrk.format()
  end
  -- Without this function, wrk sends one fixed request and calls no Lua.
  if hosts > 0 then
    request = next_request
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests":%d,"bytes":%d,"microseconds":%d,"p50":%d,"p99":%d,' ..
    '"errors":{"connect":%d,"read":%d,"write":%d,"status":%d,"timeout":%d}}',
    summary.requests, summary.bytes, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect, errors.read, errors.write, errors.status, errors.timeout))
end
