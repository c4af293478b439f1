"""A whole adapter worker. It needs LYCHGATE_SERVER, and an adapter's token in LYCHGATE_TOKEN."""

import json
import logging
import os
import time
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

GATE, TOKEN = os.environ["LYCHGATE_SERVER"], os.environ["LYCHGATE_TOKEN"]


def perform(operation: str, args: Any, precondition: Any) -> tuple[str, Any]:
    """Your code. Say "failed" only if nothing happened; if you cannot tell, raise."""
    if operation != "create_refund":
        return "failed", {"error": f"there is no operation {operation}"}
    print(f"refunding {args['amount_cents']} cents of order {args['order']}", flush=True)
    return "done", {"refunded_cents": args["amount_cents"]}


def post(path: str, body: Any) -> Any:
    """Waits for a gate that is away. A report is taken once, so it is safe to send again."""
    request = Request(GATE + path, json.dumps(body).encode(), {"Authorization": f"Bearer {TOKEN}"})
    while True:
        try:
            with urlopen(request, timeout=60) as reply:
                return json.load(reply)
        except OSError as error:
            if isinstance(error, HTTPError) and error.code < 500 and error.code != 429:
                raise
            time.sleep(1)


while True:
    for order in post("/v1/orders/claim", {"wait": 30})["orders"]:
        action, report = order["action"], {"lease": order["lease"], "hashes": order["hashes"]}
        try:
            outcome, result = perform(action["operation"], action["args"], order["precondition"])
            report |= {"outcome": outcome, "result": result}
            post(f"/v1/orders/{order['id']}/outcome", report)
        except Exception:  # With no report, the gate records the outcome as unknown.
            logging.getLogger().exception("order %s", order["id"])
