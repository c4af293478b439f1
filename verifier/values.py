"""The two ways to fall short of support, and JSON that keeps its numbers' spelling."""

import hashlib
import json
from typing import Any

Json = Any
HOUR, DAY = 3_600_000, 86_400_000


class Defeated(Exception):
    pass


class NotEstablished(Exception):
    pass


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Defeated(fault)


def implemented(holds: object, feature: str) -> None:
    if not holds:
        raise NotEstablished(f"this verifier does not implement {feature}")


class Spelled(float):
    def __init__(self, text: str) -> None:
        self.text = text


def unrepeated(pairs: list[tuple[str, Json]]) -> Json:
    require(len(dict(pairs)) == len(pairs), "a key is repeated")
    return dict(pairs)


DECODER = json.JSONDecoder(parse_float=Spelled, parse_constant=int, object_pairs_hook=unrepeated)


def canonical(value: Json) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{canonical(k)}:{canonical(value[k])}" for k in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    return value.text if isinstance(value, Spelled) else json.dumps(value, ensure_ascii=False)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else canonical(value)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def present(fields: Json) -> Json:
    """As a record has them, without what is empty, false or absent."""
    return {k: v for k, v in fields.items() if v is not False and v not in (None, [], {})}


def find(facts: Json, path: str) -> Json:
    """The value at `args.a.b` or `run.NAME`, or `None`."""
    for name in path.split(".", 1 if path.startswith("run.") else -1):
        facts = facts.get(name) if isinstance(facts, dict) else None
    return facts
