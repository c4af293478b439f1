"""The gate's own records: what each must meet, and what it changes."""

from decimal import Decimal

from .budgets import account
from .ledger import Ledger, bearers_of, is_within
from .values import DAY, HOUR, Json, canonical, digest, present, require


def decision(g: Ledger, d: Json, payload: Json) -> None:
    """It needs no payload, since the ruling states its own changes."""
    ruling, labels = d["ruling"], sorted(g.labels[g.holder(d["run"])])
    require(g.is_partial or d.get("labels", []) == labels, f"its run's labels are {labels}")
    for charge in [] if g.is_partial else ruling.get("charges", []):
        require(Decimal(charge["spent"]) == g.spent[account(charge)], "a budget's total is wrong")
    for cause in ruling.get("causes", []):
        is_known = cause in ("consent", "irreversible") or [*cause] in (
            ["ask"],
            ["budget"],
            ["unknown"],
        )
        require(is_known, f"{cause} is no cause")
    kept = {"tags": {}} | d | {"id": g.id, "at": g.now, "payload": payload}
    if ruling["verdict"] == "allow":
        g.allows[g.id] = kept | present({"deadline": ruling.get("deadline")})
        g.actions[kept["tags"].get("action")].append(g.allows[g.id])
        for charge in ruling.get("charges", []):
            g.spent[account(charge)] += Decimal(charge["amount"])
        g.labels[g.holder(d["run"])].update(ruling.get("attaches", []))
        for tag in kept["tags"].get("notes", []) if d["operation"] == "write" else []:
            g.labels[f"notes {tag}"].update(d.get("labels", []))
        for voice in (
            g.acts[id] for id in ruling.get("approvals", []) if "item" in g.acts.get(id, {})
        ):
            voice["uses"] -= voice["item"]["id"] != ruling.get("ends")
    g.items.get(ruling.get("ends"), {})["ended"] = True
    if ruling.get("hold") == g.id:
        g.items[g.id] = kept | {"expires_at": ruling["expires_at"], "voices": []}
        g.requests[d["tags"]["request"]] = g.items[g.id]


def run(g: Ledger, e: Json, payload: Json) -> None:
    above = g.runs[e["under"]] if e.get("sub_agent") else {"delegation": e["under"], "line": []}
    chain = g.delegations(above["delegation"])
    over = [g.runs[id] for id in above["line"]] + chain
    is_opener = chain[0]["holder"] == "application" or "token" not in chain[0]
    require(above["line"] or is_opener and chain[0]["holder"] != "person", "it cannot open runs")
    require(all(map(g.is_live, over)) and len(above["line"]) <= 16, "nothing above is in force")
    require(not (above["line"] and "attributes" in e), "a sub-agent has no attributes of its own")
    limit = min(g.now + 30 * DAY, above.get("expires_at", 2**64))
    require(e["expires_at"] <= limit, "it lasts too long")
    scope = over[0].get("scope", {}) | e.get("scope", {})
    require(is_within(scope, over[0].get("scope", {})), "it is wider than what is above it")
    if "token" in e:
        require(g.stasis(None) is None, "in stasis")
        g.once("token", e["token"])
    if payload:
        named = digest(canonical([payload.get("attributes_salt"), payload.get("attributes")]))
        require(named == e.get("attributes"), "its attributes are not its payload's")
    g.runs[g.id] = e | {"act": "run", "delegation": chain[0]["id"], "scope": scope}
    g.runs[g.id]["line"] = [g.id, *above["line"]]


def claim(g: Ledger, e: Json, _: Json) -> None:
    order, fate = g.allows[g.linked(e["order"])], e["fate"]
    id, lease, expiry = order["id"], order.get("lease"), order["ruling"]["expires_at"]
    repeated = order["target"], order["operation"], order["tags"].get("action")
    require((e["target"], e["operation"], e.get("action")) == repeated, "it misstates its order")
    is_next = id > g.claimed.get(e["target"], 0)
    is_lapsed = lease and "closed" not in order and lease["until"] <= g.now < lease["again_until"]
    require(is_next or is_lapsed, "its order is not on offer")
    g.claimed[e["target"]] = max(id, g.claimed.get(e["target"], 0))
    restores = [a for a in g.acts.values() if a.get("cause") == "restored" and a["id"] > id]
    expected: Json = "lost"
    if lease or not any(alarm["before"] < expiry for alarm in restores):
        require(g.now < expiry, "its order has expired")
        why = withheld(g, order, fate)
        expected = {"withheld": why} if why else {"leased": leased(g, order, fate["leased"])}
    fault = f"its fate should be {expected}" + (
        "" if order["payload"] else ", whatever the payload"
    )
    require(canonical(fate) == canonical(expected), fault)
    if "leased" in fate:
        order["lease"] = {"again_until": 0} | fate["leased"] | {"id": g.id}
        order["deadline"] = max(order["lease"]["until"], order["lease"]["again_until"])
    elif lease or fate == "lost":
        order["deadline"] = g.now
        (lease or {})["again_until"] = 0


def withheld(g: Ledger, order: Json, fate: Json) -> str | None:
    (kind, _, operation), payload = g.surface(order), order["payload"]
    facts = payload and {"args": payload["args"], "run": payload.get("attributes", {})}
    if order["id"] in g.erased:
        return "erased"
    if not g.has_authority(order, facts and facts["run"], may_have_expired=True):
        return "no_authority"
    if kind != "adapter":
        return "unregistered"
    if not facts:
        return "refused" if "withheld" in fate else None
    bearers = bearers_of(operation, facts)
    return "refused" if not bearers or g.refusal(order, bearers, facts) else None


def leased(g: Ledger, order: Json, told: Json) -> Json:
    worker = told["worker"]
    (_, endpoint, operation), chain = g.surface(order), g.delegations(worker)
    is_worker = (chain[0]["holder"], chain[0]["name"]) == ("adapter", order["target"])
    require(is_worker and all(map(g.is_live, chain)), "its worker has no authority")
    require(g.stasis(order["target"]) is None, "in stasis")
    again = operation.get("idempotent") and order["ruling"]["expires_at"]
    return present({"worker": worker, "until": g.now + endpoint["lease_ms"], "again_until": again})


def released(g: Ledger, e: Json) -> Json:
    require(e["decision"] in g.allows or g.is_partial, "it names no earlier allow")
    return g.allows.get(e["decision"], {})


def outcome(g: Ledger, e: Json, _: Json) -> None:
    allow = released(g, e)
    is_open = "deadline" in allow and "closed" not in allow
    if "lease" in e:
        is_latest = is_open and e["lease"] == allow.get("lease", {}).get("id")
        require(is_latest or g.is_partial, "it is not the one report of its order's latest lease")
    if is_open and ("lease" in e) == ("lease" in allow):
        allow["deadline"] = min(allow["deadline"], g.now)
        allow |= {} if e["result"] == "unknown" else {"closed": True}


def usage(g: Ledger, e: Json, _: Json) -> None:
    allow = released(g, e)
    if allow.get("kind") in ("model", "speech") and g.now < allow["at"] + HOUR:
        for charge in allow["ruling"].pop("charges", []):
            if " sum args.tokens per " in charge["meter"]:
                g.spent[account(charge)] += e["tokens"] - Decimal(charge["amount"])


def labelled(g: Ledger, e: Json, _: Json) -> None:
    g.labels[g.holder(e["run"])].update(e["labels"])


def run_ended(g: Ledger, e: Json, _: Json) -> None:
    require("under" in g.runs[e["run"]], "it names no run that the gate opened")
    g.runs[e["run"]]["expires_at"] = min(g.now, g.runs[e["run"]]["expires_at"])


def cancelled(g: Ledger, e: Json, _: Json) -> None:
    require("ended" not in g.items[e["hold"]], "it names no open item")
    g.items[e["hold"]]["ended"] = True


def alarm(g: Ledger, e: Json, _: Json) -> None:
    g.acts[g.id] = e | {"act": "enter_stasis", "id": g.id, "before": g.before}


FOLDS = (decision, run, claim, outcome, usage, labelled, run_ended, cancelled, alarm)
EVENTS = {fold.__name__: fold for fold in FOLDS}
