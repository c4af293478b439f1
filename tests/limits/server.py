"""An MCP server whose replies are as large as it is asked for."""

import json
import sys
from pathlib import Path


def write(piece, count):
    while count > 0:
        sys.stdout.write(piece * min(count, 1 << 16))
        count -= 1 << 16


for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    method, params = request["method"], request.get("params", {})
    sys.stdout.write(f'{{"jsonrpc":"2.0","id":{request["id"]},')
    if method == "initialize":
        sys.stdout.write('"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}')
    elif method == "tools/list":
        pages, size, count = json.loads(Path("pages.json").read_text())
        page = int(params.get("cursor", 1))
        tool = {"description": "x" * size, "inputSchema": {"type": "object"}}
        tools = [{"name": f"t{page + n * pages}", **tool} for n in range(count)]
        more = {"nextCursor": str(page + 1)} if page < pages else {}
        sys.stdout.write('"result":' + json.dumps({"tools": tools, **more}))
    elif method == "tools/call":
        sys.stdout.write('"result":{"content":[],"text":"')
        write("x", params["arguments"].get("bytes", 0))
        sys.stdout.write('","list":[')
        write('{"":0},', params["arguments"].get("objects", 0))
        sys.stdout.write("0]}")
    else:
        sys.stdout.write('"error":{"code":-32601,"message":"no such method"}')
    print("}", flush=True)
