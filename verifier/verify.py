"""The whole check, from an export's bytes to a result."""

import contextlib
import decimal
from collections import defaultdict
from collections.abc import Iterator

from cryptography.exceptions import InvalidSignature

from . import export, policy, shapes
from .acts import fold_act
from .events import EVENTS
from .ledger import Ledger
from .table import Decision
from .values import Defeated, Json, NotEstablished, canonical, implemented, require

OFF_CHAIN = ("approve", "reject", "resolve")
MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def verify(data: bytes, root: str) -> tuple[str, list[str]]:
    """The result, and the reasons for it."""
    gaps: list[str] = []
    try:
        with decimal.localcontext(prec=80), noting(gaps, "the export"):
            count = Verification(gaps, *export.read(data, root)).run()
    except Defeated as fault:
        return "defeated", [str(fault)]
    return ("not established", gaps) if gaps else ("supported", [f"{count} decisions recomputed"])


@contextlib.contextmanager
def noting(gaps: list[str] | None, place: str) -> Iterator[None]:
    """Says where a fault is. With `gaps`, what is not established goes there and is passed over."""
    try:
        yield
    except NotEstablished as gap:
        if gaps is None:
            raise NotEstablished(f"{place}: {gap}") from gap
        gaps.append(f"{place}: {gap}")
    except Defeated as fault:
        raise Defeated(f"{place}: {fault}") from fault
    except (*MISSHAPEN, InvalidSignature) as error:
        raise Defeated(f"{place} is misshapen, or names what is not there: {error!r}") from error


class Verification:
    def __init__(self, gaps: list[str], header: Json, lines: list[Json]) -> None:
        self.gaps, self.header, self.lines = gaps, header, lines
        self.g = Ledger(is_partial="decision" in header["covers"])
        self.decisions: dict[int, bool] = {}  # Whether each has its payload.
        self.questions: defaultdict[Json, list[Json]] = defaultdict(list)

    def run(self) -> int:
        for line in self.lines:
            with noting(None, f"record {line['record']['id']}"):
                self.fold(line)
        is_signed = export.is_signed(self.header["checkpoint"], self.g.gate_keys)
        require(is_signed, "no gate key in force signed the checkpoint")
        if "scope" in self.header:
            require(self.header["scope"] == self.scope(), "its scope is not the one last ratified")
        for (sources, data, _), asked in self.questions.items():
            answers = policy.evaluate(sources, data, [question for _, question, _ in asked])
            for (id, _, rules), answer in zip(asked, answers, strict=True):
                with noting(self.gaps, f"record {id}"):
                    implemented(rules is not None or answer is None, "faults that OPA lacks")
                    implemented(rules is None or answer is not None, "policy on which OPA fails")
                    require(answer == rules, f"OPA gives the rules {answer}")
        self.gaps += [f"decision {id} has no payload here" for id in self.lacking()]
        if self.decisions and not any(self.decisions.values()):
            self.gaps.append("each decision is withheld or erased")
        return sum(self.decisions.values())

    def scope(self) -> Json:
        charter = self.g.charter
        endpoints = {name: target["endpoint"] for name, target in charter["targets"].items()}
        return {
            "ratification": self.g.ratification["id"],
            "declared": charter.get("scope", {}),
            "targets": {name: next(iter(endpoint)) for name, endpoint in endpoints.items()},
            "sandbox": endpoints["sandbox"]["sandbox"],
        }

    def lacking(self) -> list[int]:
        covers = self.header["covers"]
        if self.g.is_partial:
            return [] if self.decisions.get(covers["decision"]) else [covers["decision"]]
        span = {"from": 0, "to": self.g.id} if covers == "all" else covers["range"]
        if span["from"] > min(span["to"], self.g.id):
            self.gaps.append("its range has no records")
        wanted = range(0) if span.get("conditions") else range(span["from"], span["to"] + 1)
        absent = (id for id, is_here in self.decisions.items() if not is_here and id in wanted)
        return [id for id in absent if id not in self.g.erased]

    def fold(self, line: Json) -> None:
        g, record, payload = self.g, line["record"], line.get("payload")
        shapes.check(record, shapes.SHAPES["record"], "record")
        ((kind, event),) = record["event"].items()
        g.id, g.before, g.now = record["id"], g.now, record["time"]["ms"]
        require(record.get("governance") == g.chain, "it does not link the latest governance")
        statement = event.get("statement", {})
        ended = g.acts.get(statement.get("stasis", {}).get("id"), {})
        require(g.before <= g.now or ended.get("cause") == "clock", "its time runs backwards")
        g.hashes[g.id] = line["hash"]
        if kind == "decision":
            self.decisions[g.id] = payload is not None
            if payload is not None:
                self.recompute(event, payload)
        if kind in EVENTS:
            EVENTS[kind](g, event, payload)
        else:
            fold_act(g, event, line["text"], is_restored=kind == "restored")
        if kind == "alarm" or statement and statement["act"] not in OFF_CHAIN:
            g.chain = {"id": g.id, "hash": line["hash"]}

    def recompute(self, event: Json, payload: Json) -> None:
        g, rules = self.g, payload.get("rules")
        with noting(self.gaps, f"decision {g.id}"):
            decision = Decision(g, event, payload)
            decision.check()
            if "malformed" not in payload and decision.has_policy:
                facts = {act["name"]: act["content"] for act in g.live("promote")}
                data = canonical(g.charter["data"] | {"facts": facts})
                # Faults go in a batch of their own, which OPA will have to take apart.
                batch = tuple(g.charter["policy"].values()), data, rules is None
                self.questions[batch].append((g.id, canonical(decision.policy_input()), rules))
