# An MCP server that does its best to outlive the gate: it forks, ignores signals and the end of its
# input, and never answers a call. Each call adds a line to calls.log.
trap '' HUP INT PIPE TERM
sh -c 'sleep 100 & wait' >/dev/null &
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/.*"id":\([^,}]*\).*/\1/p')
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*) answer='"result":{"tools":[{"name":"hang","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) echo >>calls.log; continue ;;
    *) answer='"error":{"code":-32601,"message":"Method not found"}' ;;
  esac
  [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$answer"
done
sleep 100
