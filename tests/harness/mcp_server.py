"""An MCP server for tests: `mcp_server.py old|new stdio|http [NAME [PORT]]`.

`old` speaks only 2025-11-25 and `new` only 2026-07-28. Over HTTP it prints its port, and wants the
bearer token in `token.txt` if there is one. Each message that reaches it goes into `NAME.log`.
"""

import contextlib
import itertools
import json
import queue
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from mcp_features import NAME, Failure, answer

IS_NEW = sys.argv[1] == "new"
META = "io.modelcontextprotocol/"
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
HELLO = {"capabilities": CAPABILITIES, "instructions": f"This is {NAME}."}
WRITING = threading.Lock()
IDS = itertools.count(1)
REPLIES = {}
SESSIONS = {}
LISTENERS = []


class Unanswered(Exception):
    pass


class Session:
    def __init__(self, send):
        self.send, self.capabilities, self.uris = send, {}, set()


class Call:
    """What a feature can do while it handles one request."""

    def __init__(self, session, params, send):
        self.params, self.send, self.meta = params, send, params.get("_meta", {})
        self.capabilities = self.meta.get(META + "clientCapabilities", session.capabilities)
        given = params.get("inputResponses")
        self.answers = json.loads(params.get("requestState", "{}"))
        self.answers.update(given if isinstance(given, dict) else {})

    def notify(self, name, **params):
        if name != "message" or not IS_NEW or META + "logLevel" in self.meta:
            self.send({"method": f"notifications/{name}", "params": params})

    def announce(self, name, flag=None, **params):
        message = {"method": f"notifications/{name}", "params": params}
        for session in list(SESSIONS.values()):
            if not IS_NEW and (flag or params["uri"] in session.uris):
                session.send(message)
        for key, wanted, send in LISTENERS:
            if wanted.get(flag) or params.get("uri") in wanted.get("resourceSubscriptions", []):
                send({**message, "params": {**params, "_meta": {META + "subscriptionId": key}}})

    def ask(self, **questions):
        if not IS_NEW:
            return {key: self.request(question) for key, question in questions.items()}
        if not all(isinstance(self.answers.get(key), dict) for key in questions):
            raise Unanswered(questions)
        return {key: self.answers[key] for key in questions}

    def stall(self):
        raise Unanswered(None)

    def ask_later(self, question):
        """Logs and asks once `now.txt` exists."""

        def ask():
            while not Path("now.txt").exists():
                time.sleep(0.02)
            self.notify("message", level="info", data="later")
            try:
                record({"method": "later", "params": self.request(question)})
            except Failure as failure:
                record({"method": "later", "params": failure.error})

        threading.Thread(target=ask, daemon=True).start()

    def request(self, question):
        key = f"q{next(IDS)}"
        REPLIES[key] = queue.Queue()
        self.send({"id": key, **question})
        reply = REPLIES[key].get()
        if "error" in reply:
            raise Failure(**reply["error"])
        return reply["result"]


def result_of(session, method, call):
    if IS_NEW and call.meta.get(META + "protocolVersion") != "2026-07-28":
        raise Failure(-32022, "Unsupported", {"supported": ["2026-07-28"], "requested": ""})
    if IS_NEW and method == "server/discover":
        return {**HELLO, "supportedVersions": ["2026-07-28"]}
    if not IS_NEW and method == "initialize":
        session.capabilities = call.params["capabilities"]
        info = {"name": NAME, "version": "1"}
        return {**HELLO, "protocolVersion": "2025-11-25", "serverInfo": info}
    if not IS_NEW and method in ("resources/subscribe", "resources/unsubscribe"):
        change = session.uris.add if method == "resources/subscribe" else session.uris.discard
        return change(call.params["uri"]) or {}
    if not IS_NEW and method == "logging/setLevel":
        return {}
    return answer(method, call)


def record(entry):
    with WRITING, open(f"{NAME}.log", "a") as log:
        print(json.dumps(entry), file=log)


def handle(session, message, send):
    key, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method is None:
        return REPLIES[key].put(message)
    if method == "notifications/initialized" and Path("eager.txt").exists():
        with contextlib.suppress(Failure):
            roots = Call(session, {}, send).request({"method": "roots/list"})
            record({"method": "roots", "params": roots})
    if key is None:
        return None
    if IS_NEW and method == "subscriptions/listen":
        LISTENERS.append((key, params["notifications"], send))
        agreed = {"notifications": params["notifications"], "_meta": {META + "subscriptionId": key}}
        return send({"method": "notifications/subscriptions/acknowledged", "params": agreed})
    call = Call(session, params, send)
    try:
        result = result_of(session, method, call)
        reply = {"result": {**result, "resultType": "complete"} if IS_NEW else result}
    except Unanswered as asking:
        result = {"inputRequests": asking.args[0], "requestState": json.dumps(call.answers)}
        reply = {"result": {**(result if asking.args[0] else {}), "resultType": "input_required"}}
    except Failure as failure:
        reply = {"error": failure.error}
    return send({"id": key, **reply})


def encoded(message, indent=None):
    return json.dumps({"jsonrpc": "2.0", **message}, indent=indent)


def serve_stdio():
    def send(message):
        with WRITING:
            print(encoded(message), flush=True)

    session = SESSIONS[""] = Session(send)
    for line in sys.stdin:
        message = json.loads(line)
        record(message)
        threading.Thread(target=handle, args=(session, message, send), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):  # Its gate has been killed.
            super().handle()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        token = Path("token.txt")
        if token.exists() and self.headers["authorization"] != f"Bearer {token.read_text()}":
            return self.begin(401)
        if IS_NEW and self.headers["mcp-method"] != message.get("method"):
            return self.begin(400)
        key = self.headers["mcp-session-id"]
        if not IS_NEW and message.get("method") == "initialize":
            key = uuid.uuid4().hex
            SESSIONS[key] = Session(lambda _: None)
        if not IS_NEW and key not in SESSIONS:
            return self.begin(404)
        record({**message, "headers": {name.lower(): text for name, text in self.headers.items()}})
        if message.get("params", {}).get("arguments") == {"status": 400}:
            return self.begin(400)
        out, session = queue.Queue(), SESSIONS.get(key) or Session(None)
        threading.Thread(target=handle, args=(session, message, out.put), daemon=True).start()
        if "id" not in message or "method" not in message:
            return self.begin(202)
        first = out.get()
        if "method" in first:
            return self.stream(itertools.chain([first], iter(out.get, None)))
        self.begin(200, "application/json", key)
        return self.wfile.write(encoded(first, indent=1).encode())

    def do_GET(self):
        session, out = SESSIONS.get(self.headers["mcp-session-id"]), queue.Queue()
        if not session:
            return self.begin(405)
        session.send = out.put
        return self.stream(iter(out.get, None))

    def do_DELETE(self):
        record({"method": "DELETE"})
        self.begin(200 if SESSIONS.pop(self.headers["mcp-session-id"], None) else 404)

    def stream(self, messages):
        self.begin(200, "text/event-stream")
        with contextlib.suppress(OSError):
            for message in messages:
                self.wfile.write(f"data: {encoded(message)}\r\n\r\n".encode())
                if "method" not in message:
                    break

    def begin(self, status, kind=None, session=None):
        self.send_response(status)
        for name, value in (("content-type", kind), ("mcp-session-id", session)):
            if value:
                self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


if sys.argv[2] == "stdio":
    serve_stdio()
else:
    server = ThreadingHTTPServer(("127.0.0.1", int([*sys.argv[4:], 0][0])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
