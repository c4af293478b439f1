"""The one request that both the desk and billing make."""

import json
import os
from typing import Any
from urllib.request import Request, urlopen


def call(method: str, path: str, token: str, body: Any = None, key: str | None = None) -> Any:
    headers = {"Authorization": f"Bearer {token}"} | ({"Idempotency-Key": key} if key else {})
    data = None if body is None else json.dumps(body).encode()
    with urlopen(
        Request(os.environ["LYCHGATE_SERVER"] + path, data, headers, method=method)
    ) as reply:
        return json.loads(reply.read() or "null")
