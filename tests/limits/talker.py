"""An MCP server that asks, tells and delays as much as a call's arguments say.

With an argument it speaks 2026-07-28. Each process leaves a file in `started`.
"""

import json
import os
import sys
import threading
from pathlib import Path

IS_MODERN = len(sys.argv) > 1
CAPABILITIES = {"tools": {}, "resources": {"subscribe": True}}
QUESTION = {"method": "elicitation/create", "params": {"message": "Well?"}}
lock, held = threading.RLock(), []


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(id, text):
    send(id=id, result={"content": [{"type": "text", "text": text}]})


def release():
    with lock:
        for id in held:
            say(id, f"held {len(held)}.")
        held.clear()


def replies_so_far():
    """The gate answers a ping after all that came before it."""
    send(id="last", method="ping")
    count = 0
    while json.loads(sys.stdin.readline()).get("id") != "last":
        count += 1
    return count


def call(id, params):
    args, round = params["arguments"], int(params.get("requestState", 1))
    if "hold" in args:
        with lock:
            held.append(id)
            if len(held) == args["hold"]:
                threading.Timer(1, release).start()
    elif "questions" in args:
        for n in range(args["questions"]):
            send(id=n, **QUESTION)
        say(id, f"open {args['questions'] - replies_so_far()}.")
    elif "notes" in args:
        note = {"progressToken": params["_meta"]["progressToken"], "message": "x" * args["bytes"]}
        for n in range(args["notes"]):
            send(method="notifications/progress", params={"progress": n, **note})
        replies_so_far()
        Path("told").touch()
        say(id, "told")
    elif round < args.get("rounds", 1):
        questions = {"inputRequests": {"q": QUESTION}} if "asks" in args else {}
        more = {"resultType": "input_required", "requestState": str(round + 1)}
        send(id=id, result={**more, **questions})
    else:
        say(id, f"finished in {round}.")


Path("started").mkdir(exist_ok=True)
Path(f"started/{os.getpid()}").touch()
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request or "method" not in request:
        continue
    id, method = request["id"], request["method"]
    if method == "initialize" and IS_MODERN:
        send(id=id, error={"code": -32601, "message": "no such method"})
    elif method in ("initialize", "server/discover"):
        send(id=id, result={"protocolVersion": "2025-06-18", "capabilities": CAPABILITIES})
    elif method == "tools/list":
        send(id=id, result={"tools": [{"name": "talk", "inputSchema": {"type": "object"}}]})
    elif method == "tools/call":
        call(id, request["params"])
    else:
        send(id=id, result={})
