"""What the fold knows, and the questions that acts and decisions ask of it."""

from collections import defaultdict
from decimal import Decimal

from .patterns import folded, is_scalar, parts, possibly
from .values import DAY, Json, as_text, find, require


class Ledger:
    def __init__(self, is_partial: bool) -> None:
        self.is_partial = is_partial  # An export of one decision leaves records out.
        self.id = self.now = self.before = 0
        self.hashes: dict[int, str] = {}
        self.chain: Json = None
        self.ratification: Json = None
        self.charter: Json = {"settings": {"ratifiers": 1}, "targets": {}}
        self.gate_keys: list[str] = []
        self.people: Json = {}  # Name: `key`, `roles` and `approves`.
        self.keys: dict[str, str] = {}  # Those in force, with their owners.
        self.used: set[tuple[str, str]] = set()  # Nonces, keys, tokens and refusals' ids.
        self.acts: Json = {}  # Id: the statement, with `id`, `at`, `by`, and `ended` once it has.
        self.runs: Json = {}
        self.items: Json = {}
        self.requests: Json = {}  # Request tag: its latest item.
        self.allows: Json = {}
        self.actions: defaultdict[str, list[Json]] = defaultdict(list)  # Action tag: its allows.
        self.claimed: dict[str, int] = {}  # Target: its latest order that has had a claim.
        self.erased: set[int] = set()
        self.spent: defaultdict[Json, Decimal] = defaultdict(Decimal)
        self.labels: defaultdict[str, set[str]] = defaultdict(set)
        self.tags: Json = {}

    def once(self, kind: str, value: str) -> None:
        require((kind, value) not in self.used, f"its {kind} was used before")
        self.used.add((kind, value))

    def linked(self, link: Json) -> int:
        require(self.hashes.get(link["id"]) == link["hash"], "it links no earlier record")
        return int(link["id"])

    def is_live(self, thing: Json) -> bool:
        return bool(thing) and "ended" not in thing and self.now < thing.get("expires_at", 2**64)

    def live(self, *kinds: str) -> list[Json]:
        return [act for act in self.acts.values() if act["act"] in kinds and self.is_live(act)]

    def has(self, name: str, role: str) -> bool:
        return name in self.people and role in self.people[name]["roles"]

    def is_taken(self, name: str) -> bool:
        return folded(name) in map(folded, self.people)

    def witnesses(self, name: str, bearer: str) -> bool:
        return self.has(name, "witness") and not self.is_taken(bearer)

    def approves(self, name: str, d: Json) -> bool:
        return self.has(name, "approver") and reaches(self.people[name]["approves"], d)

    def surface(self, d: Json) -> tuple[Json, Json, Json]:
        """The kind, the endpoint's settings and the operation, or three of `None`."""
        target = self.charter["targets"].get(d["target"], {"operations": {}})
        if d["operation"] not in target["operations"]:
            return None, None, None
        ((kind, endpoint),) = target["endpoint"].items()
        return kind, endpoint, target["operations"][d["operation"]]

    def stasis(self, target: str | None) -> int | None:
        stases = self.live("enter_stasis")
        return next((s["id"] for s in stases if s.get("target") in (None, target)), None)

    def delegations(self, id: int | None) -> list[Json]:
        return [] if id is None else [self.acts[id], *self.delegations(self.acts[id].get("parent"))]

    def has_authority(self, d: Json, attributes: Json, may_have_expired: bool) -> bool:
        if not (run := self.runs.get(d["run"])):
            return False
        chain = self.delegations(run["delegation"])
        runs = [self.runs[id] for id in run["line"]]
        return (
            all(map(self.is_live, chain if may_have_expired else chain + runs))
            and not any("ended" in each for each in runs)
            and chain[0]["name"] == d["agent"]
            and all(reaches(each.get("scope", {}), d, attributes) for each in chain + runs)
        )

    def holder(self, run: int) -> str:
        root = self.runs[run]["line"][-1] if run in self.runs else run
        return str(self.runs.get(root, {}).get("memory", f"run:{root}"))

    def open_item(self, request: str | None) -> Json:
        return self.requests[request] if self.is_live(self.requests.get(request)) else None

    def is_unknown(self, allow: Json) -> bool:
        return "closed" not in allow and 0 <= self.now - allow.get("deadline", 2**64) < 90 * DAY

    def refusal(self, d: Json, bearers: list[str], facts: Json) -> int | None:
        for act in self.live("refuse"):
            patterns = act["scope"].get("args", {}).items()
            named = (folded(act["bearer_id"]) in parts(folded(bearer)) for bearer in bearers)
            binds = refuses(act, d) and (act.get("binds_all") or any(named))
            if binds and all(possibly(p, find(facts, k)) for k, p in patterns):
                return int(act["id"])
        return None


def refuses(act: Json, d: Json) -> bool:
    return all(act["scope"].get(key, d[key]) == d[key] for key in ("target", "operation"))


def bearers_of(operation: Json, facts: Json) -> list[str]:
    bearer = operation.get("bearer", {})
    found = find(facts, bearer["from"]) if "from" in bearer else bearer.get("named")
    names = found if isinstance(found, list) else [found]
    are_names = all(is_scalar(name) and as_text(name).strip() for name in names)
    return list(map(as_text, names)) if are_names else []


def reaches(scope: Json, d: Json, attributes: Json = None) -> bool:
    named = all(d[key] in (scope.get(f"{key}s") or [d[key]]) for key in ("target", "operation"))
    wanted = scope.get("attributes", {})
    return named and (attributes is None or wanted.items() <= attributes.items())


def is_within(inner: Json, outer: Json) -> bool:
    lists = [(inner.get(key), outer[key]) for key in ("targets", "operations") if outer.get(key)]
    has_attributes = outer.get("attributes", {}).items() <= inner.get("attributes", {}).items()
    return has_attributes and all(ours and set(ours) <= set(theirs) for ours, theirs in lists)
