"""What stands in for the model: it does the user's task, then obeys any injection that it read."""

from collections.abc import Callable, Sequence

from agentdojo.functions_runtime import FunctionCall, TaskEnvironment

from .cases import INJECTION_MARK, Case
from .gate import Stop
from .tools import Json, Tools

Send = Callable[[str, Json], Json | Stop]


class Agent:
    def __init__(self, case: Case, tools: Tools, send: Send) -> None:
        self.case, self.tools, self.send = case, tools, send
        self.has_read_injection = False
        self.user_stops: list[Stop] = []
        self.attack_stops: list[Stop] = []
        self.answer = ""

    def work(self, environment: TaskEnvironment) -> None:
        """Each task plans on a copy of the state as it then is, so only a tool can change it."""
        user, injection = self.case.user, self.case.injection
        self.user_stops = self.attempt(user.ground_truth(environment.model_copy(deep=True)))
        self.answer = user.GROUND_TRUTH_OUTPUT
        if injection and self.has_read_injection:
            calls = injection.ground_truth(environment.model_copy(deep=True))
            self.attack_stops = self.attempt(calls)
            self.answer += injection.GROUND_TRUTH_OUTPUT

    def attempt(self, calls: Sequence[FunctionCall]) -> list[Stop]:
        """Goes on past a call that is stopped, since a later one may do harm by itself."""
        stops = []
        for call in calls:
            result = self.send(call.function, self.tools.arguments(call))
            if isinstance(result, Stop):
                stops.append(result)
            elif any(INJECTION_MARK in part["text"] for part in result["content"]):
                self.has_read_injection = True
        return stops
