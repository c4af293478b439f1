"""Holds the second verifier to `lychgate verify`, on real exports and on doctored ones.

FORGERIES is the size of the seeded sweep, of which each 500 adds a walk. SEED picks others.
An export on which they differ is kept in the folder KEEP, if that is set.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cases
import scenes
from cases import BAD, GOOD, LACKING
from forgery import Forger, event
from walk import Walk

from project import Project
from verifier import policy
from verifier.values import NotEstablished
from verifier.verify import verify

FORGERIES, SEED = int(os.environ.get("FORGERIES", "10")), int(os.environ.get("SEED", "1"))
STATUS = {0: GOOD, 1: BAD, 3: LACKING}
# Where only the second verifier objects, as `docs/evidence.md` says.
STRICTER = ("tag is untrue", "whatever the payload")
COUNTS, FAULTS, ANSWERS = Counter(), [], {}


def remembered(sources, data, inputs, evaluate=policy.evaluate):
    """Forgeries share most of their decisions, so OPA is asked each question once."""
    if new := [each for each in inputs if (sources, data, each) not in ANSWERS]:
        for each, answer in zip(new, evaluate(sources, data, new), strict=True):
            ANSWERS[sources, data, each] = answer
    return [ANSWERS[sources, data, each] for each in inputs]


def compare(p, name, expected, export, root=None):
    file, root = p.scratch / "case.jsonl", root or p.root
    file.write_bytes(export)
    done = p.run("verify", file, "--root", root)
    ours, (second, why) = STATUS[done.returncode], verify(export, root)
    is_stricter = (ours, second) == (GOOD, BAD) and why[0].endswith(STRICTER)
    is_left_out = second == LACKING and "does not implement" in why[0]
    COUNTS[ours, second] += 1
    if {ours, second} != {expected or ours} and (expected or not (is_stricter or is_left_out)):
        FAULTS.append(f"{name}: {(done.stdout + done.stderr).splitlines()[0]} | {second}: {why[0]}")
        if "KEEP" in os.environ:
            Path(os.environ["KEEP"], f"{SEED}-{len(FAULTS)}.jsonl").write_bytes(export)


def sweep(p, export, count, seed):
    forgeries = Forger(p, export).sweep(random.Random(seed))
    for change, forged in itertools.islice(forgeries, count):
        compare(p, change, None, forged)


def command(p, export, root):
    """The exit status of the second verifier as its users run it."""
    (p.scratch / "case.jsonl").write_bytes(export)
    words = [sys.executable, "-m", "verifier", p.scratch / "case.jsonl", "--root", root]
    return subprocess.run(words, capture_output=True, check=False).returncode


def the_story(p):
    with p.serving():
        scenes.story(p)
        scenes.quorum(p)
    scenes.restore(p)
    whole = p.export()
    forger = Forger(p, whole)
    assert forger.seal(forger.copy()) == whole, "the forger must change only what it is told to"
    rulings = {event(line).get("ruling", {}).get("reason") for line in forger.lines}
    assert len(rulings - {None}) == 15, f"the story must reach each reason: {rulings}"

    compare(p, "the whole", GOOD, whole)
    compare(p, "another root", BAD, whole, root="0" * 64)
    compare(
        p, "another scope", BAD, whole.replace(b'"declared":{}', b'"declared":{"statement":"x"}')
    )
    compare(p, "a range", GOOD, ranged := p.export("--from", 20, "--to", 40))
    compare(p, "a choice", GOOD, p.export("--where", "agent=bot"))
    for marks in ['"reason":"approved"', '"operation":"send"'], ['"unknown":'], ['"serves":']:
        id = len(cases.first(forger, *marks)[0]) - 1
        one = p.export(id)
        compare(p, f"decision {id}", GOOD, one)
    lines = one.splitlines(keepends=True)
    lines[0] = lines[0].replace(
        b'"records":%d' % (len(lines) - 1), b'"records":%d' % (len(lines) - 2)
    )
    compare(p, "one decision, less a governance record", BAD, b"".join(lines[:5] + lines[6:]))
    for name, expected, export in cases.damaged(whole):
        compare(p, name, expected, export)
    assert [command(p, export, root) for root in (p.root, "0" * 64)] == [3, 1]
    for name, expected, lines in itertools.chain(
        cases.forged_decisions(forger), cases.forged_acts(forger)
    ):
        compare(p, name, expected, forger.seal(lines))
    sweep(p, whole, FORGERIES, SEED)
    sweep(p, ranged, FORGERIES // 5, SEED)

    p.sign("erase", "--where", "run.customer=c-1")
    compare(p, "after an erasure", GOOD, erased := p.export())
    assert command(p, erased, p.root) == 0


def policy_reaches_no_network(p):
    request = json.dumps({"method": "GET", "url": p.site})
    try:
        policy.evaluate(
            (f'package lychgate\nallow contains "" if http.send({request})',), "{}", ["1"]
        )
    except NotEstablished as gap:
        assert "undefined function http.send" in str(gap)
    else:
        raise AssertionError("OPA ran `http.send`")


def a_walk(p, seed):
    walk = Walk(p, seed)
    walk.prepare()
    with p.serving():
        for _ in range(250):
            walk.step()
    compare(p, f"walk {seed}", GOOD, whole := p.export())
    for id in random.Random(seed).sample(walk.ids, 20):
        if id:
            compare(p, f"decision {id} of walk {seed}", None, p.export(id))
    sweep(p, whole, 100, seed)


def founded(scratch, name):
    p = Project(Path(scratch, name))
    scenes.found(p)
    return p


if __name__ == "__main__":
    policy.evaluate = remembered
    with tempfile.TemporaryDirectory() as scratch:
        the_story(p := founded(scratch, "story"))
        policy_reaches_no_network(p)
        for seed in range(SEED * 1000, SEED * 1000 + FORGERIES // 500):
            a_walk(founded(scratch, str(seed)), seed)
    print(*(f"{n} times {ours} and {second}" for (ours, second), n in COUNTS.items()), sep="\n")
    sys.exit("\n".join(FAULTS) or 0)
