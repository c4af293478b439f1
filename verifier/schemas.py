"""Tools' JSON Schemas."""

import re

from jsonschema import Draft202012Validator, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from .values import Json, NotEstablished, implemented


def pattern(validator: Json, source: str, text: Json, schema: Json) -> Json:
    if isinstance(text, str):
        is_end_unlike = "$" in source and text.endswith("\n")
        is_class_unlike = re.search(r"\\[bdsw]", source, re.IGNORECASE) and not text.isascii()
        implemented(not (is_end_unlike or is_class_unlike), "a pattern that Python reads otherwise")
    return Draft202012Validator.VALIDATORS["pattern"](validator, source, text, schema)


def fits(schema: Json, args: Json) -> bool:
    draft = validators.validator_for(schema, Draft202012Validator)
    validator = validators.extend(draft, {"pattern": pattern})  # type: ignore[no-untyped-call]
    try:
        # An empty registry fetches no other document.
        return bool(validator(schema, registry=Registry()).is_valid(args))
    except (re.error, Unresolvable) as error:
        raise NotEstablished(f"this verifier does not implement that schema: {error}") from error
