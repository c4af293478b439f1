"""People's acts: who must have signed each, and what it changes."""

from .ledger import Ledger, is_within, refuses
from .shapes import ROLES, check
from .signatures import signing_key
from .values import DAY, Json, canonical, implemented, present, require

BY_QUORUM = ("ratify", "enrol", "invite", "recover", "gate_keys")
PLACELESS = ("adapter", "memory")
BY_RATIFIER = ("exit_stasis", "promote", "erase")


def fold_act(g: Ledger, event: Json, text: str, is_restored: bool) -> None:
    statement, signed = event["statement"], canonical(event["statement"])
    require(f'"statement":{signed}' in text, "its statement is not canonical")
    require(statement["act"] != "refuse" or len(signed.encode()) <= 16384, "it is too long")
    kind, causes = statement["act"], [stasis.get("cause") for stasis in g.live("enter_stasis")]
    fold, fields = ACTS[kind]
    check(statement, f"act ledger nonce issued_at submit_by? {fields}", kind, is_signed=True)
    require((kind == "found") == (g.id == 0), "only record 0 founds a ledger")
    require(statement["ledger"] == (g.hashes[0] if g.id else "0" * 64), "it is another ledger's")
    may_be_late = "clock" in causes and kind in ("refuse", "enter_stasis", "revoke", "reject")
    require(may_be_late or is_restored or g.now <= statement.get("submit_by", g.now), "it is late")
    about = statement.get("hold") or statement.get("decision")
    g.once("nonce", canonical([statement["nonce"], about]))
    keys = [signing_key(signed, signature) for signature in event["signatures"]]
    names = [g.keys.get(key, "") for key in keys]
    require(kind in BY_QUORUM or len(keys) == 1, "it needs one signature")
    a = statement | {"id": g.id, "at": g.now, "by": names[0], "signers": names, "signed": keys[0]}
    a |= {"revokes": statement.get("id"), "is_restored": is_restored}
    require(not is_restored or kind == "refuse" and "restored" in causes, "nothing was restored")
    require(all(names) or is_restored or kind in ("found", "join", "rekey"), "an unknown signer")
    require(kind not in BY_QUORUM or is_quorum(g, names), "it lacks a quorum of ratifiers")
    require(kind not in BY_RATIFIER or g.has(a["by"], "ratifier"), "it needs a ratifier")
    fold(g, a)
    g.acts[g.id] = a


def is_quorum(g: Ledger, names: list[str]) -> bool:
    are_ratifiers = all(g.has(name, "ratifier") for name in names)
    return are_ratifiers and len(set(names)) >= g.charter["settings"]["ratifiers"]


def keeps_quorum(g: Ledger) -> None:
    require(is_quorum(g, [n for n in g.people if g.has(n, "ratifier")]), "no quorum would remain")


def end(things: list[Json]) -> None:
    for thing in things:
        thing["ended"] = True


def add_key(g: Ledger, name: str, key: str) -> None:
    g.once("key", key)
    g.keys[key] = name
    g.people[name].setdefault("key", key)


def found(g: Ledger, a: Json) -> None:
    implemented(a["format"] == 1, f"format {a['format']}")
    require(a["signed"] == a["key"], "the founder did not sign it")
    g.people[a["founder"]] = {"roles": set(ROLES) - {"witness"}, "approves": {}}
    add_key(g, a["founder"], a["key"])
    g.gate_keys = [a["gate"]]


def surfaces(charter: Json) -> Json:
    targets = charter["targets"].items()
    return {(n, o): (t["endpoint"], op) for n, t in targets for o, op in t["operations"].items()}


def refused(charter: Json, act: Json) -> Json:
    found = surfaces(charter).items()
    return {k: v for k, v in found if refuses(act, {"target": k[0], "operation": k[1]})}


def ratify(g: Ledger, a: Json) -> None:
    require(a.get("replaces") == g.ratification, "it does not replace the last ratification")
    implemented(a["charter"]["semantics"] == 1, "that version of the semantics")
    settings = a["charter"]["settings"]
    require(settings["ratifiers"] > 0 and 0 < settings["hold_ms"] <= 30 * DAY, "bad settings")
    old, new = surfaces(g.charter), surfaces(a["charter"])
    before = [endpoint for endpoint, _ in old.values()]
    places = [e for e, _ in new.values() if e not in before and e.keys().isdisjoint(PLACELESS)]
    added = new.keys() - old.keys()
    for refusal in g.live("refuse"):
        for key, (endpoint, operation) in refused(g.charter, refusal).items():
            kept = new[key][1] if key in new else operation
            require(kept.get("bearer") == operation.get("bearer"), "it gets round a refusal")
            is_like = any(name == key[1] or key not in new for _, name in added)
            is_near = places and endpoint.keys().isdisjoint(PLACELESS)
            implemented(not (is_like or is_near), "whether a new surface gets round a refusal")
    for item in g.items.values():
        key = item["target"], item["operation"]
        end([item, *item["voices"]] if old.get(key) != new.get(key) else [])
    g.charter, g.ratification = a["charter"], {"id": g.id, "hash": g.hashes[g.id]}
    keeps_quorum(g)


def enrol(g: Ledger, a: Json) -> None:
    name, new = a["name"], {"roles": set(a["roles"]), "approves": a["approves"]}
    old = g.people.get(name)
    if g.stasis(None):
        require(old and new["roles"] <= old["roles"], "it gives a role in stasis")
        is_narrow = "approver" not in new["roles"] or is_within(new["approves"], old["approves"])
        require(is_narrow, "it widens a scope in stasis")
    require(old["key"] == a["key"] if old else not g.is_taken(name), "a known name keeps its key")
    g.people[name] = (old or {}) | new
    if not old:
        add_key(g, name, a["key"])
    keeps_quorum(g)
    given = [act for act in g.live("delegate", "approve") if act["by"] == name]
    if not g.has(name, "ratifier"):
        end([act for act in given if act["act"] == "delegate" and "parent" not in act])
    if not new["roles"]:
        end(given + [d for d in g.live("delegate") if (d["holder"], d["name"]) == ("person", name)])


def invite(g: Ledger, a: Json) -> None:
    require(a["act"] == "pair" or not g.is_taken(a["name"]), "that name has had a key")
    require(g.now < a["expires_at"] <= g.now + 30 * DAY, "it must last at most 30 days")
    is_offered = any(offer["key"] == a["key"] for offer in g.live("invite", "pair"))
    require(not is_offered and ("key", a["key"]) not in g.used, "its key is in use")


def join(g: Ledger, a: Json) -> None:
    offers = [offer for offer in g.live("invite", "pair") if offer["key"] == a["signed"]]
    require(offers and a["passkey"].startswith("passkey "), "no open invitation has its key")
    offer = offers[0]
    if offer["act"] == "invite":
        require(is_quorum(g, offer["signers"]) and offer["name"] not in g.people, "it has lapsed")
        enrol(g, offer | {"key": a["passkey"]})
    else:
        require(offer["signed"] in g.keys, "the key that signed the invitation has ended")
        add_key(g, offer["by"], a["passkey"])
    offer |= {"act": "passkey" if offer["act"] == "pair" else "joined", "key": a["passkey"]}
    del offer["expires_at"]


def rekey(g: Ledger, a: Json) -> None:
    recoveries = [act for act in g.live("recover") if act["name"] == a["name"]]
    ripe = [act["key"] for act in recoveries if act["at"] + 7 * DAY <= g.now]
    old = g.people[a["name"]].pop("key")
    require(a["signed"] == old or a["signed"] == a["key"] in ripe, "its signer has no right")
    g.keys = {key: name for key, name in g.keys.items() if name != a["name"]}
    add_key(g, a["name"], a["key"])
    end(recoveries + [act for act in g.live("passkey") if act["by"] == a["name"]])


def recover(g: Ledger, a: Json) -> None:
    require(a["name"] in g.people and ("key", a["key"]) not in g.used, "no such name, or old key")


def gate_keys(g: Ledger, a: Json) -> None:
    require(a["keys"], "it leaves no gate key")
    g.gate_keys = a["keys"]


def delegate(g: Ledger, a: Json) -> None:
    scope, above = a.get("scope", {}), g.delegations(a.get("parent"))
    is_its_own = a["holder"] != "adapter" or a["name"] in scope.get("targets", [a["name"]])
    require(is_its_own, "a worker's scope leaves out its target")
    if above:
        parent = above[0]
        require((parent["holder"], parent["name"]) == ("person", a["by"]), "not the signer's")
        require(all(map(g.is_live, above)) and len(above) < 16, "its parent is not in force")
        require(is_within(scope, parent.get("scope", {})), "it is wider than its parent")
        require(a.get("expires_at", 2**64) <= parent.get("expires_at", 2**64), "it outlasts it")
    else:
        require(g.has(a["by"], "ratifier"), "it needs a ratifier")
    require(a["holder"] != "person" or a["name"] in g.people, "its holder is not enrolled")
    stopped = [stasis.get("target") for stasis in g.live("enter_stasis")]
    require(not any(t is None or t in scope.get("targets", [t]) for t in stopped), "in stasis")
    if "token" in a:
        require(a["holder"] != "person", "a person has no token")
        g.once("token", a["token"])
        if a["holder"] == "agent":
            g.runs[g.id] = {"delegation": g.id, "line": [g.id], "scope": scope}
            g.runs[g.id] |= present({"expires_at": a.get("expires_at")})


def revoke(g: Ledger, a: Json) -> None:
    act = g.acts.get(a["revokes"]) or g.runs.get(a["revokes"])
    if act is None and g.is_partial:
        return
    kinds = ("delegate", "run", "approve", "promote", "recover", "invite", "pair", "passkey")
    require(act and act["act"] in kinds and "ended" not in act, "it names nothing in force")
    require("item" not in act or act["uses"] or "ended" not in act["item"], "it was spent")
    able = [link["by"] for link in g.delegations(act.get("delegation", a["revokes"]))]
    able += [act["name"]] if act["act"] in ("recover", "invite") else []
    require(a["by"] in able or g.has(a["by"], "ratifier"), "its signer has no right")
    end([act])
    if act["act"] == "passkey":
        g.keys.pop(act["key"], None)


def answer(g: Ledger, a: Json) -> None:
    item, by = g.items.get(g.linked(a["hold"])), a["by"]
    require(g.is_live(item), "it answers no open item")
    speaks = g.has(by, "witness") or g.has(by, "bearer")
    if "witnessing" in a:
        require(g.witnesses(by, a["witnessing"]["bearer"]), "no witness")
        require("grant" not in a, "a witness gives no grant")
    is_consent = speaks and "consent" in item["ruling"]["causes"]
    require(g.approves(by, item) or is_consent, "its signer has no right")
    if a["act"] == "reject":
        return end([item, *item["voices"]])
    require(g.stasis(item["target"]) is None, "in stasis")
    earlier = [(v["by"], v.get("witnessing")) for v in item["voices"] if "ended" not in v]
    require((by, a.get("witnessing")) not in earlier, "its signer has approved this already")
    a |= {"item": item, "uses": a.get("grant", {}).get("times", 1) - 1}
    item["voices"].append(a)


def refuse(g: Ledger, a: Json) -> None:
    by, bearer = a["provenance"]["verified_by"], a["bearer_id"]
    g.once("refusal_id", a["refusal_id"])
    if a["is_restored"]:
        bearers = [op.get("bearer", {}) for _, op in refused(g.charter, a).values()]
        can_bind = any("from" in each or each == {"named": bearer} for each in bearers)
        a |= {"by": by, "binds_all": not can_bind}
    else:
        require(a["by"] == by and (by == bearer or g.witnesses(by, bearer)), "not theirs to refuse")


def withdraw(g: Ledger, a: Json) -> None:
    refusals = (act for act in g.acts.values() if act["act"] == "refuse")
    (act,) = (each for each in refusals if each["refusal_id"] == a["refusal_id"])
    is_witness = g.has(a["by"], "witness") and a.get("channel")
    require(a["by"] == act["by"] and (a["by"] == act["bearer_id"] or is_witness), "not their own")
    require("ended" not in act, "it was withdrawn before")
    end([act])


def exit_stasis(g: Ledger, a: Json) -> None:
    stasis = g.acts[g.linked(a["stasis"])]
    require(stasis in g.live("enter_stasis"), "it names no stasis in force")
    end([stasis, *(g.live("recover") if stasis.get("cause") in ("clock", "restored") else [])])
    if stasis.get("cause") == "restored":
        end([*g.items.values(), *g.live("approve", "invite", "pair")])
        for allow in g.allows.values():
            allow |= {"deadline": min(allow["deadline"], g.now)} if "deadline" in allow else {}
            allow.get("lease", {}).pop("again_until", None)


def resolve(g: Ledger, a: Json) -> None:
    allow = g.allows[g.linked(a["decision"])]
    require(g.is_unknown(allow) and g.approves(a["by"], allow), "it cannot resolve that")
    allow["closed"] = True


def promote(g: Ledger, a: Json) -> None:
    require(not g.live("enter_stasis"), "in stasis")
    end([act for act in g.live("promote") if act["name"] == a["name"]])


def clear(g: Ledger, a: Json) -> None:
    is_unlimited = g.has(a["by"], "approver") and not present(g.people[a["by"]]["approves"])
    require(is_unlimited or g.has(a["by"], "ratifier"), "its signer has no right")
    for holder in list(g.labels):
        if ("notes" if holder.startswith("notes ") else holder) in a["holders"]:
            del g.labels[holder]


def erase(g: Ledger, a: Json) -> None:
    old = a.get("old", {"before": 0, "except": []})
    require(old["before"] <= g.id and all(id < g.id for id in a["records"]), "it erases ahead")
    ids = {*a["records"], *{id for id in g.hashes if id < old["before"]}.difference(old["except"])}
    g.erased |= ids
    end([item for id, item in g.items.items() if id in ids])


def enter_stasis(g: Ledger, a: Json) -> None:
    require(g.people[a["by"]]["roles"], "its signer has no role")


ACTS = {
    "found": (found, "format founder key gate"),
    "ratify": (ratify, "replaces charter"),
    "enrol": (enrol, "name key roles approves"),
    "invite": (invite, "name roles approves key expires_at"),
    "pair": (invite, "key expires_at"),
    "join": (join, "passkey"),
    "rekey": (rekey, "name key"),
    "recover": (recover, "name key"),
    "gate_keys": (gate_keys, "keys"),
    "delegate": (delegate, "holder name parent? scope? expires_at? token?"),
    "revoke": (revoke, "id"),
    "approve": (answer, "hold witnessing? grant?"),
    "reject": (answer, "hold message"),
    "refuse": (refuse, "refusal_id bearer_id position scope provenance expires_at?"),
    "withdraw": (withdraw, "refusal_id channel?"),
    "enter_stasis": (enter_stasis, "target note"),
    "exit_stasis": (exit_stasis, "stasis"),
    "resolve": (resolve, "decision result"),
    "promote": (promote, "name content note"),
    "clear": (clear, "holders"),
    "erase": (erase, "records old?"),
}
