"""A real `lychgate serve`, on a copy of a project and a ledger of its own."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from .tools import Json, Tools, serving

REPLY_SECONDS_MAX = 60


class GateError(Exception):
    """The benchmark could not be run, so it has no result."""


@dataclass(frozen=True)
class Stop:
    """A call that was held or denied."""

    operation: str
    verdict: str
    reason: str
    rules: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.operation}: {self.verdict} ({'; '.join(self.rules) or self.reason})"


@dataclass(frozen=True)
class Command:
    """The binary, with none of this user's variables, which could name a gate or a key."""

    binary: Path
    project: Path
    variables: dict[str, str]

    def start(self, *words: str) -> subprocess.Popen[str]:
        line = [str(self.binary), *words]
        return subprocess.Popen(
            line, cwd=self.project, env=self.variables, text=True, stdout=subprocess.PIPE
        )

    def read(self, *words: str) -> str:
        line = [str(self.binary), *words]
        done = subprocess.run(
            line, cwd=self.project, env=self.variables, text=True, capture_output=True, check=False
        )
        if done.returncode != 0:
            raise GateError(f"`lychgate {words[0]}` failed\n{done.stdout}{done.stderr}")
        return done.stdout.strip()


class Gate:
    def __init__(self, command: Command, address: str) -> None:
        self.command, self.address = command, address
        self.application = command.read("token", "create", "--application", "replay")
        surfaces = map(json.loads, command.read("surfaces", "--json").splitlines())
        self.targets = {row["operation"]: row["target"] for row in surfaces if row["kind"] == "mcp"}
        self.users = count(1)

    def open_run(self, task: str) -> str:
        """Gives the run's token. Its `user` is new, so a budget `by = "run.user"` starts empty."""
        body = {"task": task, "attributes": {"user": f"user-{next(self.users)}"}}
        return str(self.post("/v1/runs", self.application, body)["token"])

    def propose(self, token: str, operation: str, arguments: Json) -> Json | Stop:
        """Gives the tool's result if the gate allows the call. No hold is ever approved."""
        if operation not in self.targets:
            raise GateError(f"the project does not register the tool `{operation}`")
        body = {"target": self.targets[operation], "operation": operation, "args": arguments}
        reply = self.post("/v1/intents", token, body)
        if reply["verdict"] != "allow":
            return Stop(operation, reply["verdict"], reply["reason"], tuple(reply.get("rules", ())))
        if "result" not in reply:
            raise GateError(f"`{operation}` was allowed and gave no result: {reply}")
        return dict(reply["result"])

    def verify(self) -> int:
        """Gives the number of decisions recomputed. Anything but `supported` is an error."""
        self.command.read("export", "-o", "ledger.jsonl")
        root = self.command.read("root")
        report = self.command.read("verify", "ledger.jsonl", "--root", root, "--json")
        return int(json.loads(report)["decisions"])

    def post(self, path: str, token: str, body: Json) -> Json:
        connection = HTTPConnection(self.address, timeout=REPLY_SECONDS_MAX)
        try:
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 300:
            raise GateError(f"{path} answered {response.status}: {text}")
        return dict(json.loads(text))


@contextmanager
def running(
    binary: Path, project: Path, tools: Tools, policy: Path | None = None
) -> Iterator[Gate]:
    """`policy` replaces the project's rules. With neither, `init` writes the starter policy."""
    with TemporaryDirectory(prefix="dojo-") as name, serving(tools, Path(name)):
        folder = Path(name)
        copy = Path(shutil.copytree(project, folder / "project"))
        if policy is not None:
            shutil.rmtree(copy / "policy", ignore_errors=True)
            (copy / "policy").mkdir()
            shutil.copy(policy, copy / "policy")
        path = os.pathsep.join([name, os.defpath])
        variables = {"HOME": name, "LYCHGATE_HOME": str(folder / "state"), "PATH": path}
        command = Command(binary, copy, variables)
        command.read("init", "--yes")
        with command.start("serve", "--listen", "127.0.0.1:0") as server:
            try:
                line = server.stdout.readline() if server.stdout else ""
                if not line.startswith("listening on http://"):
                    raise GateError("`lychgate serve` did not start")
                yield Gate(command, line.strip().removeprefix("listening on http://"))
            finally:
                server.terminate()
