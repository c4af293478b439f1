"""What an action would be charged."""

from datetime import UTC, datetime
from decimal import ROUND_CEILING, Decimal

from .values import DAY, HOUR, Json, as_text, find

MOST = Decimal(f"{2**128 - 1}e-9")
HARMS = ["none", "restorable", "mitigable", "irreversible"]


def covering(charter: Json, d: Json, harm: str) -> list[Json]:
    def covers(budget: Json) -> bool:
        if "weights" in budget["measure"] and budget["measure"]["weights"].get(harm, "0") == "0":
            return False
        any_target = [] if d["target"] in ("sandbox", "changes") else [d["target"]]
        any_operation = d["operation"] not in ("request/answer", "request/meta") and d["operation"]
        is_on_target = d["target"] in (budget["targets"] or any_target)
        return is_on_target and d["operation"] == (budget["operation"] or any_operation)

    return list(filter(covers, charter["budgets"]))


def meter(budget: Json) -> str:
    measure = budget["measure"]
    if "weights" in measure:
        weights = (f"{h}={measure['weights'][h]}" for h in HARMS if h in measure["weights"])
        measure = " ".join(["weights", *weights])
    elif "sum" in measure:
        measure = f"sum {measure['sum']}"
    name = f"{','.join(budget['targets']) or '*'}/{budget['operation'] or '*'} {measure}"
    return f"{name} per {budget['per']}" + (f" by {budget['by']}" if budget["by"] else "")


def amount(budget: Json, harm: str, facts: Json) -> Decimal | None:
    measure = budget["measure"]
    if "sum" not in measure:
        return Decimal(measure["weights"][harm] if "weights" in measure else 1)
    value = find(facts, measure["sum"])
    if type(value) is bool or not isinstance(value, int | float) or value < 0:
        return None
    return min(Decimal(as_text(value)), MOST).quantize(Decimal("1e-9"), ROUND_CEILING)


def window(per: str, now: int, run: int) -> Json:
    if per == "month":
        day = datetime.fromtimestamp(now // 1000, UTC)
        start = datetime(day.year + day.month // 12, day.month % 12 + 1, 1, tzinfo=UTC)
        return {"until": int(start.timestamp()) * 1000}
    length = {"hour": HOUR, "day": DAY, "run": None}[per]
    return {"until": now - now % length + length} if length else {"run": run}


def account(charge: Json) -> Json:
    return tuple(charge.get(key) for key in ("meter", "until", "run", "by"))


def spelled(number: Decimal) -> str:
    return f"{number.normalize():f}"
