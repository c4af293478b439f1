"""Stands for an agent: propose.py OWNER/NAME BRANCH TITLE FILE... It has no GitHub credential."""

import base64
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

GATE, TOKEN = os.environ["LYCHGATE_SERVER"], os.environ["LYCHGATE_TOKEN"]


def post(path: str, args: Any, **more: Any) -> Any:
    intent = {"target": "github", "operation": "open_pull_request", "args": args, **more}
    headers = {"Authorization": f"Bearer {TOKEN}"}
    try:
        with urlopen(Request(GATE + path, json.dumps(intent).encode(), headers)) as reply:
            return json.load(reply)
    except HTTPError as error:
        sys.exit(error.read().decode())


def change(path: str) -> dict[str, Any]:
    if not Path(path).is_file():
        sys.exit(f"there is no file {path}")
    content = Path(path).read_bytes()
    try:
        return {"path": path, "text": content.decode()}
    except UnicodeDecodeError:
        return {"path": path, "base64": base64.b64encode(content).decode()}


repo, branch, title, *paths = sys.argv[1:]
where = {"repo": repo, "base": "main"}
seen = post("/v1/state", where | {"changes": [{"path": path} for path in paths]})

# An agent would write its changes here, from the files of the commit that it has just seen.
work = {"branch": branch, "title": title, "changes": [change(path) for path in paths]}
args = where | work | {"base_commit": seen["state"]["head"]}

reply = post("/v1/intents", args, expect=seen["digest"], wait=300)
if reply.get("outcome") not in ("done", "no_effect"):
    sys.exit(f"{reply['verdict']} {reply['rules']}: {reply['next']} {reply.get('result', '')}")
print(reply["outcome"], reply["result"]["url"])
