"""One decision, taken again down the table."""

import hashlib
from collections.abc import Callable
from decimal import Decimal

from . import budgets, shapes
from .budgets import HARMS
from .ledger import Ledger, bearers_of, reaches
from .patterns import is_scalar, loosely, surely
from .schemas import fits
from .values import HOUR, Json, as_text, canonical, digest, find, implemented, present, require

ORIGINS = ["absent", "task", "config", "trusted", "untrusted", "unseen", "unknown"]
TERMS = "bearer harm quorum consent labels key state steering trusted paths tool idempotent cases"


class Decision:
    """Policy's answer is taken from the payload here, and compared with OPA's afterwards."""

    def __init__(self, g: Ledger, d: Json, payload: Json) -> None:
        self.g, self.d, self.payload, self.tags = g, d, payload, d.get("tags", {})
        self.evidence, self.rules = d.get("evidence", {}), payload.get("rules", {})
        self.facts: Json = {"args": payload.get("args"), "run": payload.get("attributes", {})}
        self.kind, self.endpoint, self.op = g.surface(d)
        for term in self.op or {}:
            implemented(term in [*TERMS.split(), "floors"], f"an operation's `{term}`")
        self.harm = self.op and self.find_harm()
        self.budgets = budgets.covering(g.charter, d, self.harm) if self.op else []
        self.amounts = [budgets.amount(each, self.harm, self.facts) for each in self.budgets]
        schema = (self.op or {}).get("tool", {}).get("inputSchema", {})
        self.is_valid = self.op and None not in self.amounts and fits(schema, self.facts["args"])
        self.has_policy = self.is_valid and ("state" not in self.op or "state" in payload)
        self.item = g.open_item(self.tags.get("request"))

    def matches(self, how: Callable[[str, Json], bool], patterns: Json) -> bool:
        return all(how(pattern, find(self.facts, path)) for path, pattern in patterns.items())

    def find_harm(self) -> str:
        own, cases = HARMS.index(self.op["harm"]), self.op.get("cases", [])
        met = (h for p, h in cases if self.matches(surely if HARMS.index(h) < own else loosely, p))
        floors = [harm for p, harm in self.op.get("floors", []) if self.matches(loosely, p)]
        return str(max([next(met, HARMS[own]), *floors], key=HARMS.index))

    def check(self) -> None:
        g, d, run = self.g, self.d, self.g.runs.get(self.d["run"])
        if "malformed" in self.payload:
            shapes.check(self.payload["malformed"], "fault digest", "malformed")
            require(d["ruling"] == {"verdict": "deny", "reason": "malformed"}, "it is malformed")
            return
        if run:
            root = g.runs[run["line"][-1]]
            salted = [self.payload.get("attributes_salt"), self.facts["run"]]
            is_bound = root.get("attributes") == digest(canonical(salted))
            is_token = "under" not in root and salted == [None, root["scope"].get("attributes", {})]
            require(is_bound or is_token, "its attributes are not its run's")
        require((d.get("kind"), d.get("harm")) == (self.kind, self.harm), "wrong kind or harm")
        require(self.has_policy or not self.rules, "it has rules, where policy has no say")
        self.check_tags()
        ruling = present(self.rule())
        require(canonical(ruling) == canonical(d["ruling"]), f"the ruling should be {ruling}")

    def tagged(self) -> Json:
        """The values for which its tags stand."""
        d, args, p = self.d, self.facts["args"], self.payload
        who, surface = [d["agent"], self.facts["run"]], [d["target"], d["operation"]]
        values: Json = {"request": [[who, p.get("key"), p.get("expect"), surface, args]]}
        if self.is_valid:
            key = [find(self.facts, path) for path in self.op.get("key", ["args"])]
            values["action"] = [[surface, key]] if self.harm != "none" else []
            values["state"] = [p["state"]] if "state" in p else []
            values["files"] = [args["files"]] if self.kind == "command" and "files" in args else []
            by = (find(self.facts, budget["by"]) for budget in self.budgets if budget["by"])
            values["by"] = [as_text(value) if is_scalar(value) else value for value in by]
            values["asks"] = self.rules.get("ask", [])
            notes = [[who, d["target"], *named] for named in ([], [args.get("name")])]
            values["notes"] = notes[: 1 + ("name" in args)] if self.kind == "memory" else []
        return present(values)

    def check_tags(self) -> None:
        values, g = self.tagged(), self.g
        require(values.keys() == self.tags.keys(), f"its tags should be {list(values)}")
        for kind, tags in self.tags.items():
            for tag, value in zip(
                tags if type(tags) is list else [tags], values[kind], strict=True
            ):
                pair = tag, canonical(value)
                for key in (kind, "tag", pair[0]), (kind, "value", pair[1]):
                    require(g.tags.setdefault(key, pair) == pair, f"its `{kind}` tag is untrue")

    def policy_input(self) -> Json:
        action = {"kind": self.kind, "harm": self.harm, "args": self.facts["args"]}
        action |= {key: self.d[key] for key in ("target", "operation")}
        action["for_state"] = self.evidence.get("is_blind", False)
        origins = sorted(self.payload.get("origins", []), key=lambda o: ORIGINS.index(o["origin"]))
        return {
            "action": action,
            "actor": {"id": self.d["agent"]},
            "run": {"labels": self.d.get("labels", []), "attributes": self.facts["run"]},
            "state": self.payload.get("state", {}),
            "origins": {each["argument"]: each["origin"] for each in origins},
            "time": self.g.now // 1000,
        }

    def rule(self) -> Json:
        ruling = self.rows_2_to_12() or self.rows_13_to_15()
        if item := self.item:
            state, verdict = self.tags.get("state"), ruling["verdict"]
            is_stale = verdict == "deny" and state not in (None, item["tags"].get("state"))
            is_answer = self.evidence.get("resumed") and ruling["reason"] != "state_unavailable"
            is_over = verdict == "allow" or ruling.get("hold") == self.g.id or is_stale or is_answer
            ruling["ends"] = item["id"] if is_over and ruling.get("hold") != item["id"] else None
        return ruling

    def rows_2_to_12(self) -> Json:
        g, d, op, evidence, rules = self.g, self.d, self.op, self.evidence, self.rules
        if stasis := g.stasis(d["target"]):
            return deny("stasis") | {"blocked_by": stasis}
        served: Json = g.items.get(evidence.get("serves")) if self.harm == "none" else None
        items = filter(g.is_live, [served, evidence.get("resumed") and self.item])
        goes_on = any(i["run"] == d["run"] and i["kind"] in ("adapter", "files") for i in items)
        if not g.has_authority(d, self.facts["run"], goes_on):
            return deny("no_authority")
        if not op or "drift" in evidence:
            return deny("unregistered")
        if not self.is_valid:
            return deny("invalid_args")
        if not (bearers := bearers_of(op, self.facts)):
            return {"verdict": "hold", "reason": "bearer_unknown"}
        if refusal := g.refusal(d, bearers, self.facts):
            return {"verdict": "hold", "reason": "refused", "blocked_by": refusal}
        age = g.now - evidence["state"]["at"] if "state" in evidence else 2**64
        if "state" in op and not (self.has_policy and 0 <= age <= op["state"]["max_age_ms"]):
            return deny("state_unavailable")
        if "rules" not in self.payload:
            return deny("policy_error")
        implemented(self.kind != "speech", "speech and claim maps")
        if rules.get("deny"):
            return deny("policy")
        seen = digest(canonical(self.payload["state"])) if "state" in op else None
        must_match = "expect" in self.payload or op.get("state", {}).get("require_expect")
        if rules.get("conflict") or must_match and self.payload.get("expect") != seen:
            return deny("state_conflict")
        return None if rules.get("allow") or rules.get("ask") else deny("no_rule")

    def charge(self) -> tuple[list[Json], list[Json]]:
        """The charges, and the budgets that they would pass."""
        g, by, charges, passed = self.g, iter(self.tags.get("by", [])), {}, []
        told = {each["meter"]: each["spent"] for each in self.d["ruling"].get("charges", [])}
        for budget, amount in zip(self.budgets, self.amounts, strict=True):
            meter, amount = budgets.meter(budget), amount or Decimal(0)
            charge = budgets.window(budget["per"], g.now, g.runs[self.d["run"]]["line"][-1])
            charge |= present({"meter": meter, "by": budget["by"] and next(by)})
            spent = Decimal(told[meter]) if g.is_partial else g.spent[budgets.account(charge)]
            charge |= {"amount": budgets.spelled(amount), "spent": budgets.spelled(spent)}
            charges[meter] = charge
            passed += [budget] if spent + amount > Decimal(budget["max"]) else []
        return list(charges.values()), passed

    def rows_13_to_15(self) -> Json:
        g, item, (charges, passed) = self.g, self.item, self.charge()
        if any(budget["over"] == "deny" for budget in passed):
            return deny("over_budget") | {"charges": charges}
        same = g.actions[self.tags["action"]] if "action" in self.tags else []
        unknown = [{"unknown": allow["id"]} for allow in same if g.is_unknown(allow)]
        told = [c for c in self.d["ruling"].get("causes", []) if type(c) is dict and "unknown" in c]
        is_bounded = any(budget["per"] != "run" for budget in self.budgets)
        causes: list[Json] = [{"ask": tag} for tag in self.tags.get("asks", [])]
        causes += [{"budget": meter} for meter in dict.fromkeys(map(budgets.meter, passed))]
        causes += ["consent"] if self.op.get("consent") else []
        causes += told if g.is_partial else unknown
        causes += ["irreversible"] if self.harm == "irreversible" and not is_bounded else []
        covers = list(map(self.cover, causes))
        ruling: Json = {"causes": causes, "charges": charges}
        if all(covers):
            ruling |= {"verdict": "allow", "reason": "approved" if causes else "policy"}
            return ruling | {"approvals": sorted(set().union(*covers))} | self.release()
        ruling |= {"verdict": "hold", "reason": "needs_approval"}
        if self.is_shown(item) and all(cause in item["ruling"]["causes"] for cause in causes):
            return ruling | {"hold": item["id"]}
        implemented("hold" in self.d["ruling"] or len(g.items) < 1000, "a full queue of items")
        return ruling | {"hold": g.id, "expires_at": g.now + g.charter["settings"]["hold_ms"]}

    def is_shown(self, item: Json) -> bool:
        return bool(item) and item["tags"].get("state") == self.tags.get("state")

    def is_granted(self, voice: Json) -> bool:
        grant, item = voice.get("grant"), voice["item"]
        return (
            voice["uses"] > 0
            and item is not self.item
            and self.g.now < grant["until"]
            and all(item[key] == self.d[key] for key in ("agent", "target", "operation"))
            and item["tags"].get("files") == self.tags.get("files")
            and reaches({"attributes": grant["attributes"]}, self.d, self.facts["run"])
            and self.matches(surely, grant["args"])
        )

    def cover(self, cause: Json) -> set[int]:
        """The approvals that cover a cause, or none."""
        g, live = self.g, self.g.live("approve")
        voices = [v for v in live if v["item"] is self.item and self.is_shown(self.item)]
        if isinstance(cause, str) or "ask" in cause:
            voices += filter(self.is_granted, live)
        voices = [voice for voice in voices if cause in voice["item"]["ruling"]["causes"]]
        first: dict[str, int] = {}
        for voice in voices:
            by, bearer = voice["by"], voice.get("witnessing", {}).get("bearer")
            if cause != "consent":
                first |= {by: first.get(by, voice["id"])} if g.approves(by, self.d) else {}
            elif g.witnesses(by, bearer) if bearer else g.has(by, "bearer"):
                first.setdefault(bearer or by, voice["id"])
        if cause == "consent":
            bearers = set(bearers_of(self.op, self.facts))
            return {first[name] for name in bearers} if bearers <= first.keys() else set()
        used = list(first.values())[: self.op["quorum"]]
        return set(used) if len(used) == self.op["quorum"] else set()

    def release(self) -> Json:
        g, d, labels = self.g, self.d, set(self.op.get("labels", []))
        if self.kind == "memory" and d["operation"] in ("read", "list"):
            noted = g.labels[f"notes {self.tags['notes'][-1]}"]
            labels |= set(d["ruling"].get("attaches", [])) if g.is_partial else noted
        gained = [] if self.evidence.get("is_blind") else sorted(labels - set(d.get("labels", [])))
        if self.kind != "adapter":
            timeout = self.endpoint.get("timeout_ms", HOUR if self.kind == "files" else 10_000)
            timeout += 10_000 if self.kind == "command" else 0
            return {"attaches": gained, "deadline": g.now + timeout + 10_000}
        salt = hashlib.sha256(b"order" + bytes.fromhex(self.payload["salt"])).hexdigest()[:32]
        parts = d["target"], d["operation"], self.facts["args"], self.payload.get("state"), salt
        form = '{"action":{"target":%s,"operation":%s,"args":%s},"precondition":%s,"salt":%s}'
        order = digest(form % tuple(map(canonical, parts)))
        return {
            "attaches": gained,
            "order": order,
            "expires_at": g.now + self.endpoint["expires_ms"],
        }


def deny(reason: str) -> Json:
    return {"verdict": "deny", "reason": reason}
