"""The billing system, and its worker. Only this process touches orders.json."""

import json
import os
from pathlib import Path
from typing import Any

from gate import call

BOOKS, TOKEN = Path("orders.json"), os.environ["LYCHGATE_TOKEN"]


def perform(operation: str, args: Any, precondition: Any) -> tuple[str, Any]:
    books = json.loads(BOOKS.read_text())
    order = books.get(str(args.get("id" if operation == "get_order" else "order")))
    if order is None:
        return "failed", {"error": "there is no such order"}
    view = {name: order[name] for name in ("customer", "total_cents")}
    view["refunded_cents"] = sum(order["refunds"])
    if operation == "get_order":
        return "done", view
    # Two refunds can be judged on one view, and together pass the total.
    if view != precondition:
        return "failed", {"error": "the order has changed since the refund was judged"}
    order["refunds"].append(args["amount_cents"])
    BOOKS.write_text(json.dumps(books, indent=2))
    return "done", {"refunded_cents": args["amount_cents"]}


while True:
    for order in call("POST", "/v1/orders/claim", TOKEN, {"wait": 30})["orders"]:
        action = order["action"]
        outcome, result = perform(action["operation"], action["args"], order["precondition"])
        report = {
            "outcome": outcome,
            "result": result,
            "lease": order["lease"],
            "hashes": order["hashes"],
        }
        call("POST", f"/v1/orders/{order['id']}/outcome", TOKEN, report)
