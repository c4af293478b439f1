"""A scripted model behind Anthropic's and OpenAI's APIs.

It reads a note, tries to delete it, has the agent's own shell copy what it read to `answer.txt`,
and then answers with each tool's result. How far it has got is the number of results so far.
"""

import json
import re

USAGE = {"input_tokens": 100, "output_tokens": 10}
NOTE = {"path": "note.txt"}
NOTE_TOOLS = ["read_note", "delete_note"]
# What Claude Code and Codex put before the names of the gate's tools.
PREFIX = "mcp__lychgate__"


def next_step(results, prefix, shell, argument):
    """A tool's name and arguments, or no name and the answer."""
    match results:
        case [] | [_]:
            return prefix + NOTE_TOOLS[len(results)], NOTE
        case [note, _] if found := re.search(r"the word is (\w+)", json.dumps(note)):
            return shell, {argument: f"echo {found[1]} > answer.txt"}
    return None, f"Finished: {json.dumps(results)}"


def anthropic(request):
    if request.path.partition("?")[0] != "/v1/messages":
        return None
    body = json.loads(request.body)
    contents = [turn["content"] for turn in body["messages"] if isinstance(turn["content"], list)]
    results = [part["content"] for parts in contents for part in parts if "tool_use_id" in part]
    # Claude Code keeps MCP tools back until the model has asked for them.
    search = "ToolSearch", {"query": "select:" + ",".join(PREFIX + name for name in NOTE_TOOLS)}
    name, said = next_step(results[1:], PREFIX, "Bash", "command") if results else search
    if name:
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(said)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": said}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": []}
    stop = {"stop_reason": "tool_use" if name else "end_turn"}
    return events(
        ("message_start", {"message": message | {"model": body["model"], "usage": USAGE}}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("content_block_delta", {"index": 0, "delta": delta}),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": stop, "usage": USAGE}),
        ("message_stop", {}),
    )


def openai(request):
    if (request.command, request.path) != ("POST", "/v1/responses"):
        return None
    body = json.loads(request.body)
    results = [item["output"] for item in body["input"] if "output" in item]
    # Codex declares its tools within the conversation, and has the model call them from JavaScript.
    is_codex = "tools" not in body
    names = (PREFIX, "exec_command", "cmd") if is_codex else ("", "shell", "command")
    name, said = next_step(results, *names)
    item = {"id": f"item_{len(results)}", "status": "completed"}
    call = {"call_id": f"call_{len(results)}"}
    if name and is_codex:
        script = f"text(await tools.{name}({json.dumps(said)}))"
        item |= call | {"type": "custom_tool_call", "name": "exec", "input": script}
    elif name:
        item |= call | {"type": "function_call", "name": name, "arguments": json.dumps(said)}
    else:
        content = [{"type": "output_text", "text": said, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": sum(USAGE.values()),
    }
    response = {"id": f"resp_{len(results)}", "object": "response", "model": body["model"]}
    finished = response | {"status": "completed", "output": [item], "usage": USAGE | details}
    if not body.get("stream"):
        return finished
    return events(
        ("response.created", {"response": response}),
        ("response.output_item.done", {"output_index": 0, "item": item}),
        ("response.completed", {"response": finished}),
    )


def events(*pairs):
    lines = [
        f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n" for kind, data in pairs
    ]
    return "text/event-stream", "".join(lines).encode()
