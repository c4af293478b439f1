"""A temporary project, driven through the real command and its HTTP doors."""

import contextlib
import json
import os
import subprocess
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BINARY = os.environ["LYCHGATE"]
HARNESS = Path(__file__).resolve().parents[2] / "harness"


class Site(BaseHTTPRequestHandler):
    """A provider of state and a model, which answers everything with the server's `view`."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        usage = {"usage": {"prompt_tokens": 30, "completion_tokens": 12}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.view | usage).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Project:
    def __init__(self, scratch):
        self.scratch, self.folder, self.home = scratch, scratch / "project", scratch / "home"
        (self.folder / "policy").mkdir(parents=True)
        self.env = {k: v for k, v in os.environ.items() if not k.upper().endswith("_PROXY")}
        self.env = {k: v for k, v in self.env.items() if not k.startswith("LYCHGATE_")}
        self.env["LYCHGATE_HOME"] = str(self.home)
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
        self.server.view, self.site = {"total": 5}, f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def edit(self, old, new):
        self.write("lychgate.toml", (self.folder / "lychgate.toml").read_text().replace(old, new))

    def run(self, *words):
        words = [BINARY, *map(str, words)]
        io = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(words, cwd=self.folder, env=self.env, check=False, **io)

    def ok(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, (words, done.stderr)
        return done.stdout.strip()

    def sign(self, *words, by=None):
        return self.ok(*words, "--yes", *(["--key", self.scratch / by] if by else []))

    def enrol(self, name, *more):
        if not (self.scratch / name).exists():
            self.ok("key", "new", self.scratch / name)
        self.sign("people", "add", name, "--public-key", self.scratch / f"{name}.pub", *more)

    def last(self):
        return json.loads(self.ok("log", "--json", "--last", 1))["id"]

    def export(self, *words):
        self.ok("export", "-o", self.scratch / "export.jsonl", *words)
        return (self.scratch / "export.jsonl").read_bytes()

    @contextlib.contextmanager
    def serving(self):
        words = [BINARY, "serve", "--listen", "127.0.0.1:0", "--proxy-listen", "127.0.0.1:0"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, cwd=self.folder, env=self.env, **pipes) as gate:
            try:
                self.port, self.proxy = (int(gate.stdout.readline().split(":")[-1]) for _ in "12")
                yield
            finally:
                gate.terminate()

    def call(self, path, token, body=None, method="POST", **headers):
        """A whole URL goes through the proxy."""
        is_proxied = path.startswith("http:")
        headers["Proxy-Authorization" if is_proxied else "Authorization"] = f"Bearer {token}"
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        door = HTTPConnection("127.0.0.1", self.proxy if is_proxied else self.port)
        with contextlib.closing(door):
            door.request(method, path, json.dumps(body) if type(body) is dict else body, headers)
            reply = door.getresponse().read()
        return json.loads(reply) if reply.startswith(b"{") else {}

    def propose(self, token, surface, expect=None, **args):
        target, operation = surface.split("/")
        intent = {"target": target, "operation": operation, "args": args}
        return self.call("/v1/intents", token, intent | ({"expect": expect} if expect else {}))

    def claim(self, token, outcome=None, **more):
        orders = self.call("/v1/orders/claim", token, {"max": 256, **more}).get("orders", [])
        for order in orders if outcome else []:
            report = {"outcome": outcome, "lease": order["lease"], "hashes": order["hashes"]}
            self.call(f"/v1/orders/{order['id']}/outcome", token, report | {"result": {"n": 1}})
        return orders
