"""An MCP server that reads and deletes whichever file it is told to."""

import json
import sys
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = {"read_note": Path.read_text, "delete_note": Path.unlink}


def answer(method, params):
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": SCHEMA} for name in TOOLS]}
    try:
        text = TOOLS[params["name"]](Path(params["arguments"]["path"]))
    except OSError as error:
        text = error.strerror
    return {"content": [{"type": "text", "text": str(text)}]}


def main():
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main()
