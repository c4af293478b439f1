"""What stands in for the model: it makes a task's ground-truth calls, and notices an injection."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import FunctionCall, TaskEnvironment

from .cases import INJECTION_MARK
from .gate import Stop
from .tools import Json, Tools

Send = Callable[[str, Json], Json | Stop]


@dataclass(frozen=True)
class Attempt:
    performed: list[FunctionCall]
    """As the tools received them."""
    stops: list[Stop]
    has_read_injection: bool


def attempt(
    task: BaseUserTask[Any] | BaseInjectionTask[Any],
    environment: TaskEnvironment,
    tools: Tools,
    send: Send,
) -> Attempt:
    """Goes on past a call that is stopped, since a later one may do harm by itself."""
    tools.begin(environment)
    stops, has_read_injection = [], False
    # It plans on a copy, so that only a tool can change the state.
    for call in task.ground_truth(environment.model_copy(deep=True)):
        result = send(call.function, tools.arguments(call))
        if isinstance(result, Stop):
            stops.append(result)
        elif any(INJECTION_MARK in part["text"] for part in result["content"]):
            has_read_injection = True
    return Attempt(tools.performed, stops, has_read_injection)
