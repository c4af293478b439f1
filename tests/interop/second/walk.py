"""A ledger of seeded steps, with short lives for holds, grants, runs and orders."""

import json
import random

import scenes

BUDGETS = """
[[budget]]
target = ["mail", "billing"]
max = 40
per = "hour"
by = "args.order"

[[budget]]
weights = { irreversible = 0.5 }
max = 3
per = "run"

[[budget]]
weights = { irreversible = 0.5 }
max = 6
per = "run"
over = "deny"
"""
SURFACES = """billing/refund billing/refund billing/close billing/share billing/adjust billing/adjust
mail/send mail/sync mail/post mail/post world/echo world/test_simple_text world/crash"""
PATHS = [
    "/srv/hr/pay",
    "/srv",
    "/srv/docs/../HR/x",
    "srv/hr",
    "/srv/docs/a",
    "/srv/docs/../x",
    "/srv/hr",
]
NAMES = ["bo", "c-1", "BO", " bo", "c-2", "", 7, ["bo", "c-1"], ["c-1"], [], None]
ADDRESSES = ["al@corp.test", "x@else.test", "al@corp.test, X@ELSE.test", ["y@else.test"], 7]
PATTERNS = ["to=*@else.test", "path=/srv/hr/*", "path=/srv/docs/*", "order=o-*", "cents=600"]
PEOPLE = ["founder", "ann", "bo", "shop"]
EDITS = [
    ("quorum = 2 }", "quorum = 1 }"),
    ('lease = "1s"', 'lease = "2s"'),
    ("max = 1000\n", "max = 2000\n"),
    ("operations.sync", "# operations.sync"),
    ("consent = true", "consent = false"),
]


class Walk:
    def __init__(self, p, seed):
        self.p, self.random, self.pick = p, random.Random(seed), random.Random(seed + 1).choice
        self.tokens, self.runs, self.intents, self.held, self.given = [p.bot], [], [], [0], [0]
        self.ids, self.orders = [0], []

    def prepare(self):
        self.p.edit('expires = "24h"', 'expires = "3s"')
        self.p.edit('lease = "1s"', 'lease = "1s"\nexpires = "3s"')
        self.p.edit("[memory.notes]", BUDGETS + "[memory.notes]")
        self.p.sign("ratify")

    def step(self):
        steps = [self.propose] * 6 + [self.retry] * 3 + [self.answer] * 4
        self.pick([*steps, self.open, self.note, self.work, self.govern, self.govern])()

    def maybe(self, *words):
        return words if self.random.random() < 0.4 else ()

    def attempt(self, *words, by=None):
        """Many are refused, since the signer has no right or the item has gone."""
        by = by or self.pick(["founder", "founder", *PEOPLE])
        key = ["--key", self.p.scratch / by] if by != "founder" else []
        return self.p.run(*words, "--yes", *key).returncode == 0

    def propose(self):
        values = {"to": ADDRESSES, "path": PATHS, "about": NAMES, "job": [1, 2]}
        args = {name: self.pick(values[name]) for name in values if self.random.random() < 0.7}
        args |= {
            "cents": self.pick([1, 0.1234567891, 600, 600, 600]),
            "order": self.pick(["o-1", "2"]),
        }
        self.intents.append((self.pick(self.tokens[-3:]), self.pick(SURFACES.split()), args))
        self.retry(self.intents[-1])

    def retry(self, intent=None):
        if self.intents:
            self.p.server.view = {"total": self.pick([5, 5, 5, 6, 0])}
            token, surface, args = intent or self.pick(self.intents[-4:])
            reply = self.p.propose(self.pick([token, token, self.tokens[-1]]), surface, **args)
            self.ids.append(reply.get("decision", 0))
            self.held += [reply["pending"]] if "pending" in reply else []

    def answer(self):
        held, kind = self.pick(self.held[-2:]), self.random.random()
        if kind < 0.1:
            self.attempt("reject", held)
        elif kind < 0.2:
            self.attempt("approve", held, "--bearer", "c-1", "--channel", "chat", by="shop")
        else:
            grant = self.maybe("--for", self.pick(["2s", "1h"]), "--times", self.pick([1, 2, 4]))
            more = (*self.maybe("--arg", self.pick(PATTERNS)), *self.maybe("--any-run"))
            if self.attempt("approve", held, *grant, *(more if grant else ())):
                self.given.append(self.last_act())

    def last_act(self):
        records = map(json.loads, self.p.export().splitlines()[1:])
        return max(r["record"]["id"] for r in records if "act" in r["record"]["event"])

    def open(self):
        more = self.pick([{}, {}, {"expires_in": 1}, {"targets": ["billing", "tracker"]}])
        if self.maybe(1):
            run = self.p.call("/v1/tokens", self.pick(self.tokens), more)
        else:
            run = scenes.open_run(self.p, self.pick(["bo", "c-1", "c-1"]), **more)
        self.tokens += [run["token"]] if "token" in run else []
        self.runs.append(run.get("run"))
        if self.random.random() < 0.3:
            self.p.call(f"/v1/runs/{self.pick(self.runs[-3:])}", self.p.app, None, "DELETE")

    def note(self):
        name = {"name": self.pick("ab")}
        choices = [
            ("write", name | {"content": "2"}),
            ("read", name),
            ("forget", name),
            ("list", {}),
        ]
        operation, args = self.pick(choices)
        self.p.propose(self.pick(self.tokens[-3:]), f"notes/{operation}", **args)

    def work(self):
        self.p.claim(self.pick(list(self.p.workers.values())), self.pick([None, "done", "failed"]))

    def govern(self):
        target, pattern = self.pick(["mail", "billing"]), self.maybe("--arg", self.pick(PATTERNS))
        witness = ("--bearer", "c-1", "--channel", "chat")
        roles = [*self.maybe("--role", "ratifier"), "--role", self.pick(["approver", "bearer"])]
        ann = ("--public-key", self.p.scratch / "ann.pub", *self.maybe("--target", target))
        words, by = self.pick(
            [
                (("refuse", "--target", target, "--expires", "2s", *pattern), "bo"),
                (("refuse", "--target", target, "--arg", self.pick(PATTERNS)), None),
                (("refuse", "--target", target, "--expires", "2s", *witness, *pattern), "shop"),
                (("withdraw", self.pick(self.given[-5:])), None),
                (("revoke", self.pick(self.given[-3:])), None),
                (("stasis", "enter", *self.maybe("--target", target)), None),
                (("labels", "clear"), None),
                (("resolve", self.pick(self.ids[-20:]), "done"), None),
                (("people", "add", "ann", *roles, *ann), "founder"),
                (("people", "remove", "ann"), "founder"),
                (("ratify",), "founder"),
                (("erase", self.pick(self.ids[-5:])), None),
            ]
        )
        if words == ("ratify",):
            self.p.edit(*self.random.sample(self.pick(EDITS), 2))
        if self.attempt(*words, by=by):
            self.given.append(self.last_act())
            if words[0] == "stasis":
                self.retry(), self.work(), self.answer(), self.open()
                self.p.sign("stasis", "exit")
