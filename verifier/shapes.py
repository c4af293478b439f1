"""The fields of records and statements. One that ends in `?` may be left out."""

import re

from .values import Json, implemented, require

ROLES = ("ratifier", "approver", "bearer", "witness", "auditor")
# A shape is a type, a pattern, a tuple of choices, a list of one shape, or the names of an
# object's fields. A field has the shape under `OBJECT.FIELD`, or else under its own name.
SHAPES: Json = {
    "record": "id time governance? payload? event",
    "time": "ms source error_ms",
    "source": ("system", "database", "elapsed"),
    "event": "act? restored? decision? outcome? claim? usage? run? labelled? run_ended? cancelled? "
    "alarm?",
    "event.act": "statement signatures unattended?",
    "event.restored": "statement signatures unattended?",
    "event.decision": "run agent target operation kind? harm? evidence? labels? tags? ruling",
    "evidence": "drift? resumed? serves? is_blind? state?",
    "evidence.state": "decision at",
    "ruling": "verdict reason blocked_by? causes? charges? approvals? hold? ends? expires_at? "
    "deadline? order? attaches?",
    "verdict": ("allow", "hold", "deny"),
    "reason": re.compile(
        "malformed|stasis|no_authority|unregistered|invalid_args|bearer_unknown|refused|approved|"
        "state_unavailable|policy_error|policy|state_conflict|no_rule|over_budget|needs_approval"
    ),
    "causes": list,
    "charges": ["meter until? run? by? amount spent"],
    "outcome": "decision result lease?",
    "outcome.result": ("done", "no_effect", "failed", "unknown"),
    "claim": "order target operation action? fate",
    "usage": "decision tokens",
    "event.run": "under sub_agent? attributes? scope? token? memory? expires_at",
    "run.attributes": str,
    "labelled": "run labels",
    "run_ended": "run",
    "cancelled": "hold",
    "alarm": "cause",
    "cause": ("integrity", "restored", "write_failure", "clock"),
    "scope": "targets? operations? attributes?",
    "approves": "targets? operations? attributes?",
    "refuse.scope": "target operation? args?",
    "provenance": "channel verified_by",
    "position": ("NO",),
    "witnessing": "bearer channel",
    "grant": "args attributes times until",
    "holder": ("person", "agent", "application", "adapter"),
    "roles": [ROLES],
    "result": ("done", "no_effect", "failed"),
    "key": re.compile(r"(ssh|ecdsa|sk)-\S+ [\w+/=]+|passkey \S+ \S+"),
    "name": re.compile(r"[\w.@+-]{1,128}"),
    "bearer_id": re.compile(r".+"),
    "old": "before except",
}
for shape, names in (
    ("id hash", "governance claim.order hold stasis resolve.decision promote.note"),
    (int, "id ms error_ms run serves decision at lease tokens under expires_at issued_at"),
    (
        int,
        "submit_by format parent times until before blocked_by ends deadline ruling.hold cancelled.hold",
    ),
    (bool, "unattended resumed is_blind sub_agent"),
    (dict, "statement tags attributes args charter"),
    (object, "fate replaces content enter_stasis.target"),
    ([str], "signatures labels targets operations keys holders attaches"),
    ([int], "records except approvals"),
):
    SHAPES |= dict.fromkeys(names.split(), shape)


def check(value: Json, shape: Json, name: str, is_signed: bool = False) -> None:
    """In what is signed, a list is a sorted set, and an optional field is never empty."""
    if isinstance(shape, str):
        fields = {field.rstrip("?"): field.endswith("?") for field in shape.split()}
        require(all(fields[f] or f in value for f in fields), f"`{name}` needs {shape}")
        for key, field in value.items():
            implemented(key in fields, f"`{name}.{key}`")
            require(not (is_signed and fields[key] and field in ([], {})), f"`{key}` is empty")
            check(field, SHAPES.get(f"{name}.{key}", SHAPES.get(key, str)), key, is_signed)
    elif isinstance(shape, list):
        require(type(value) is list, f"`{name}` is not a list")
        order = ROLES.index if name == "roles" else None
        require(not is_signed or value == sorted(set(value), key=order), f"`{name}` is no set")
        for item in value:
            check(item, shape[0], name)
    elif isinstance(shape, re.Pattern):
        require(shape.fullmatch(value), f"`{name}` cannot be {value!r}")
    else:
        fits = value in shape if isinstance(shape, tuple) else shape in (type(value), object)
        require(fits and (shape is not int or 0 <= value < 2**64), f"`{name}` cannot be {value!r}")
