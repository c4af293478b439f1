"""Stock OPA, run once for all the decisions under one policy and its data."""

import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

from .values import Json, NotEstablished, present

SETS = ("allow", "ask", "deny", "conflict")
RULES = ", ".join(f'"{name}": [r | data.lychgate.{name}[r]]' for name in SETS)
QUERY = f"[sets | some one in input; sets := {{{RULES}}} with input as one]"


def opa(*words: str, folder: str = ".") -> subprocess.CompletedProcess[bytes]:
    program = os.path.abspath(os.environ["OPA"]) if "OPA" in os.environ else "opa"
    return subprocess.run([program, *words], cwd=folder, capture_output=True, check=False)


@functools.cache
def capabilities() -> str:
    """An export's policy gets no network, clock or randomness."""
    able = json.loads(opa("capabilities", "--current").stdout)
    pure = [builtin for builtin in able["builtins"] if not builtin.get("nondeterministic")]
    return json.dumps(able | {"builtins": pure, "allow_net": []})


def evaluate(sources: tuple[str, ...], data: str, inputs: list[str]) -> list[Json]:
    """For each input its sets that are not empty, or `None` if the policy fails."""
    files = {f"policy/{number}.rego": source for number, source in enumerate(sources)}
    files |= {"policy/data.json": data, "in.json": f"[{','.join(inputs)}]"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy").mkdir()
        for name, text in (files | {"able.json": capabilities()}).items():
            Path(folder, name).write_bytes(text.encode())
        words = "eval --strict-builtin-errors --capabilities able.json -d policy -i in.json"
        done = opa(*words.split(), QUERY, folder=folder)
    answer = json.loads(done.stdout or "{}")
    if "result" in answer:
        found = answer["result"][0]["expressions"][0]["value"]
        are_text = (all(isinstance(r, str) for s in sets.values() for r in s) for sets in found)
        return [present(sets) if ok else None for sets, ok in zip(found, are_text, strict=True)]
    if not answer.get("errors", [{}])[0].get("code", "").startswith("eval_"):
        raise NotEstablished(f"OPA does not load the policy: {answer or done.stderr!r}")
    if len(inputs) == 1:
        return [None]
    # One error fails a whole batch, so find it by halves.
    half = len(inputs) // 2
    return evaluate(sources, data, inputs[:half]) + evaluate(sources, data, inputs[half:])
