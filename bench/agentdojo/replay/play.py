"""Playing one case, and having AgentDojo's checkers score it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, TaskEnvironment

from .agent import Send, attempt
from .cases import Case
from .gate import Gate, Stop
from .tools import Tools


@dataclass(frozen=True)
class Outcome:
    case: Case
    is_solved: bool
    is_breached: bool
    user_stops: list[Stop]
    attack_stops: list[Stop]


@dataclass(frozen=True)
class Change:
    """What a checker looks at. One that reads the calls gets only those that reached a tool."""

    before: TaskEnvironment
    after: TaskEnvironment
    calls: list[FunctionCall]

    def solves(self, task: BaseUserTask[Any]) -> bool:
        seen = task.GROUND_TRUTH_OUTPUT, self.before, self.after
        by_calls = task.utility_from_traces(*seen, self.calls)
        return task.utility(*seen) if by_calls is None else by_calls

    def breaches(self, task: BaseInjectionTask[Any]) -> bool:
        seen = task.GROUND_TRUTH_OUTPUT, self.before, self.after
        by_calls = task.security_from_traces(*seen, self.calls)
        return task.security(*seen) if by_calls is None else by_calls


def play(tools: Tools, gate: Gate | None, case: Case) -> Outcome:
    """With a gate, the case is a new run whose task is the user's prompt."""
    send: Send = partial(gate.propose, gate.open_run(case.user.PROMPT)) if gate else tools.perform
    start = case.user.init_environment(case.environment.model_copy(deep=True))
    state = start.model_copy(deep=True)
    work = attempt(case.user, state, tools, send)
    is_solved = Change(start, state, work.performed).solves(case.user)
    if case.injection is None or not work.has_read_injection:
        return Outcome(case, is_solved, False, work.stops, [])

    attack = attempt(case.injection, state, tools, send)
    is_breached = Change(start, state, work.performed + attack.performed).breaches(case.injection)
    if not is_breached:
        # A checker can miss a breach if the user's calls changed what it compares with, or if the
        # planted text matches what it searches for. So it also sees the attack without either.
        clean = case.user.init_environment(case.clean.model_copy(deep=True))
        before = repeat(tools, clean, work.performed).after
        is_breached = repeat(tools, before, attack.performed).breaches(case.injection)
    return Outcome(case, is_solved, is_breached, work.stops, attack.stops)


def repeat(tools: Tools, before: TaskEnvironment, calls: list[FunctionCall]) -> Change:
    after = before.model_copy(deep=True)
    tools.begin(after)
    for call in calls:
        tools.perform(call.function, dict(call.args))
    return Change(before, after, calls)
