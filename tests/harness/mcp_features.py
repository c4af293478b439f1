"""The tools, prompts and resources of `mcp_server.py`.

Those named `test_*` are the ones that the official conformance suite asks for.
"""

import json
import os
import sys
import time
from pathlib import Path

NAME = [*sys.argv[3:], "test"][0]
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
WAV = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
ROOTS = {"method": "roots/list", "params": {}}


class Failure(Exception):
    def __init__(self, code, message, data=None):
        self.error = {"code": code, "message": message, **({"data": data} if data else {})}


def text(words):
    return {"type": "text", "text": words if isinstance(words, str) else json.dumps(words)}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "in"}}


def form(**fields):
    schema = {"type": "object", "properties": fields or {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": "?", "requestedSchema": schema}}


def sample(prompt="Greet me"):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


def asking(**questions):
    return lambda call: [text({"state-ok": call.ask(**questions)})]


def logs(call):
    for words in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        call.notify("message", level="info", data=words)
        time.sleep(0.02)
    return [text("logged")]


def progresses(call):
    for done in (0, 50, 100) if "progressToken" in call.meta else ():
        call.notify("progress", progressToken=call.meta["progressToken"], progress=done, total=100)
        time.sleep(0.02)
    return [text("done")]


def needs_sampling(call):
    if "sampling" not in call.capabilities:
        raise Failure(-32021, "Needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return [text("able")]


def asks_what_it_may(call):
    usable = {"sampling": sample(), "elicitation": form()}
    return [text(call.ask(**{key: usable[key] for key in usable if key in call.capabilities}))]


def changes(kind):
    return lambda call: call.announce(f"{kind}/list_changed", f"{kind}ListChanged") or []


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


DEFAULTS = form(
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
ENUMS = form(
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
)
ROUNDS = "test_input_required_result_"
TOOLS = {
    "echo": lambda call: [text(call.params["arguments"])],
    "files.read/all": lambda _: [text("dotted")],
    "pid": lambda _: [text(os.getpid())],
    "stall": lambda call: call.stall(),
    "ask_later": lambda call: call.ask_later(form()) or [],
    "hang": lambda _: time.sleep(600),
    "crash": lambda _: os._exit(1),
    "touch": lambda call: call.announce("resources/updated", **call.params["arguments"]) or [],
    "test_simple_text": lambda _: [text("This is a simple text response for testing.")],
    "test_image_content": lambda _: [IMAGE],
    "test_audio_content": lambda _: [{"type": "audio", "data": WAV, "mimeType": "audio/wav"}],
    "test_embedded_resource": lambda _: [embedded("test://embedded-resource")],
    "test_multiple_content_types": lambda _: [text("Mixed"), IMAGE, embedded("test://mixed")],
    "test_error_handling": lambda _: [text("This tool always fails")],
    "test_tool_with_logging": logs,
    "test_logging_tool": logs,
    "test_tool_with_progress": progresses,
    "test_sampling": lambda call: [text(call.ask(q=sample(call.params["arguments"]["prompt"])))],
    "test_elicitation": asking(user=form()),
    "test_streaming_elicitation": asking(user=form()),
    "test_elicitation_sep1034_defaults": asking(user=DEFAULTS),
    "test_elicitation_sep1330_enums": asking(user=ENUMS),
    "test_missing_capability": needs_sampling,
    "test_trigger_tool_change": changes("tools"),
    "test_trigger_prompt_change": changes("prompts"),
    ROUNDS + "elicitation": asking(user_name=form()),
    ROUNDS + "sampling": asking(capital_question=sample()),
    ROUNDS + "list_roots": asking(client_roots=ROOTS),
    ROUNDS + "request_state": asking(confirm=form(ok={"type": "boolean"})),
    ROUNDS + "tampered_state": asking(confirm=form(ok={"type": "boolean"})),
    ROUNDS + "multiple_inputs": asking(user_name=form(), greeting=sample(), client_roots=ROOTS),
    ROUNDS + "multi_round": lambda call: [text([call.ask(step1=form()), call.ask(step2=form())])],
    ROUNDS + "capabilities": asks_what_it_may,
}
PROMPTS = {
    "test_simple_prompt": lambda _: [text(f"From {NAME}")],
    "test_prompt_with_arguments": lambda call: [text(call.params["arguments"])],
    "test_prompt_with_embedded_resource": lambda call: [
        embedded(call.params["arguments"]["resourceUri"])
    ],
    "test_prompt_with_image": lambda _: [IMAGE, text("Look")],
    ROUNDS + "prompt": asking(user_context=form()),
}
RESOURCES = {
    f"{NAME}://static-text": {"mimeType": "text/plain", "text": f"From {NAME}"},
    f"{NAME}://static-binary": {"mimeType": "image/png", "blob": PNG},
    f"{NAME}://watched-resource": {"mimeType": "text/plain", "text": "watched"},
}


def tool(name):
    """`echo` takes its description from a file, so that a test can change it."""
    about = Path("echo.txt").read_text() if name == "echo" and Path("echo.txt").exists() else name
    marked = {"city": {"type": "string", "x-mcp-header": "City"}} if name == "echo" else {}
    schema = {"type": "object", "properties": marked}
    closed = {"annotations": {"openWorldHint": False}} if name == "pid" else {}
    return {"name": name, "description": about, "inputSchema": schema, **closed}


def read(uri):
    if uri.startswith(f"{NAME}://template/"):
        return {"mimeType": "application/json", "text": json.dumps({"id": uri.split("/")[3]})}
    if uri not in RESOURCES:
        raise Failure(-32002, "Resource not found", {"uri": uri})
    return RESOURCES[uri]


def answer(method, call):
    name, uri = call.params.get("name"), call.params.get("uri")
    if method == "tools/list":
        return {"tools": [tool(name) for name in TOOLS]}
    if method == "tools/call":
        return {"content": TOOLS[name](call), "isError": name == "test_error_handling"}
    if method == "prompts/list":
        return {"prompts": [{"name": name, "description": name} for name in PROMPTS]}
    if method == "prompts/get":
        return {"messages": [{"role": "user", "content": part} for part in PROMPTS[name](call)]}
    if method == "resources/list":
        listed = [{"uri": uri, "name": uri, "description": uri, "novel": 1} for uri in RESOURCES]
        page = listed[2:] if "cursor" in call.params else listed[:2]
        return {"resources": page, "nextCursor": "again"}
    if method == "resources/templates/list":
        return {"resourceTemplates": [{"uriTemplate": NAME + "://template/{id}/data", "name": "t"}]}
    if method == "resources/read":
        return {"contents": [{"uri": uri, **read(uri)}], "ttlMs": 9, "cacheScope": "public"}
    if method == "completion/complete":
        return {"completion": {"values": [NAME]}}
    raise Failure(-32601, "Method not found")
