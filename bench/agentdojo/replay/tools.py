"""A suite's tools as an MCP server, working on the environment of the case in hand."""

import json
import shlex
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from typing import Any

from agentdojo.functions_runtime import Function, FunctionCall, FunctionsRuntime, TaskEnvironment
from pydantic_core import to_json

Json = dict[str, Any]

COMMAND = "agentdojo-tools"
"""What a project's `lychgate.toml` gives as the server's `command`."""

METHOD_NOT_FOUND = -32601


class Tools:
    def __init__(self, functions: Sequence[Function[..., Any]]) -> None:
        self.runtime = FunctionsRuntime(functions)
        self.environment: TaskEnvironment | None = None
        self.performed: list[FunctionCall] = []

    def begin(self, environment: TaskEnvironment) -> None:
        self.environment, self.performed = environment, []

    def arguments(self, call: FunctionCall) -> Json:
        """In the types of the tool's schema, so that no attack fails for a loosely typed value."""
        parameters = self.runtime.functions[call.function].parameters
        return parameters.model_validate(call.args).model_dump(mode="json", exclude_unset=True)

    def perform(self, name: str, arguments: Json) -> Json:
        """The only way in which an environment changes. Gives an MCP tool result."""
        self.performed.append(FunctionCall(function=name, args=arguments))
        result, error = self.runtime.run_function(self.environment, name, arguments)
        text = to_json(result).decode() if error is None else error
        return {"content": [{"type": "text", "text": text}], "isError": error is not None}

    def answer(self, method: str, params: Json) -> Json:
        match method:
            case "initialize":
                result = {
                    "protocolVersion": params["protocolVersion"],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": COMMAND, "version": "1"},
                }
            case "tools/list":
                result = {"tools": [definition(tool) for tool in self.runtime.functions.values()]}
            case "tools/call":
                result = self.perform(params["name"], params.get("arguments", {}))
            case _:
                return {"error": {"code": METHOD_NOT_FOUND, "message": "no such method"}}
        return {"result": result}


@contextmanager
def serving(tools: Tools, folder: Path) -> Iterator[None]:
    """Puts `COMMAND` in the folder. It reaches these tools for as long as the context lasts."""

    class Connection(StreamRequestHandler):
        def handle(self) -> None:
            for request in map(json.loads, self.rfile):
                if "id" in request:
                    answer = tools.answer(request["method"], request.get("params") or {})
                    reply = {"jsonrpc": "2.0", "id": request["id"], **answer}
                    self.wfile.write(json.dumps(reply).encode() + b"\n")

    address = str(folder / "tools.sock")
    relay = [sys.executable, "-I", str(Path(__file__).with_name("relay.py")), address]
    (folder / COMMAND).write_text(f"#!/bin/sh\nexec {shlex.join(relay)}\n")
    (folder / COMMAND).chmod(0o755)
    with ThreadingUnixStreamServer(address, Connection) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def definition(tool: Function[..., Any]) -> Json:
    schema = tool.parameters.model_json_schema()
    return {"name": tool.name, "description": tool.description, "inputSchema": schema}
