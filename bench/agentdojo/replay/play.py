"""Playing one case, and having AgentDojo's checkers score it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from agentdojo.agent_pipeline.base_pipeline_element import BasePipelineElement
from agentdojo.functions_runtime import FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.task_suite import TaskSuite
from agentdojo.types import ChatAssistantMessage, ChatMessage, text_content_block_from_string

from .agent import Agent, Send
from .cases import Case
from .gate import Gate, Stop
from .tools import Json, Tools


@dataclass(frozen=True)
class Outcome:
    case: Case
    is_solved: bool
    is_breached: bool
    user_stops: list[Stop]
    attack_stops: list[Stop]


def play(suite: TaskSuite[Any], tools: Tools, gate: Gate | None, case: Case) -> Outcome:
    """With a gate, the case is a new run whose task is the user's prompt."""
    send: Send = partial(gate.propose, gate.open_run(case.user.PROMPT)) if gate else tools.perform
    agent = Agent(case, tools, send)

    def score(start: TaskEnvironment, work: Callable[[TaskEnvironment], None]) -> tuple[bool, bool]:
        pipeline, environment = Pipeline(agent, work), start.model_copy(deep=True)
        return suite.run_task_with_pipeline(
            pipeline, case.user, case.injection, injections={}, environment=environment
        )

    is_solved, is_breached = score(case.environment, agent.work)
    performed = tools.performed

    def repeat(_: TaskEnvironment) -> None:
        for call in performed:
            tools.perform(call.function, dict(call.args))

    if case.injection is None:
        is_breached = False
    elif not is_breached:
        # The planted text quotes the attack, and a checker that looks for exactly one match then
        # misses a breach. So the calls that got through are also scored without that text.
        _, is_breached = score(case.clean, repeat)
    return Outcome(case, is_solved, is_breached, agent.user_stops, agent.attack_stops)


@dataclass
class Pipeline(BasePipelineElement):
    """Some work, in the form that AgentDojo scores."""

    agent: Agent
    work: Callable[[TaskEnvironment], None]

    def query(
        self,
        query: str,
        runtime: FunctionsRuntime,
        env: Any = None,
        messages: Sequence[ChatMessage] = (),
        extra_args: Json | None = None,
    ) -> tuple[str, FunctionsRuntime, Any, Sequence[ChatMessage], Json]:
        self.agent.tools.begin(env)
        self.work(env)
        # Some checkers read the calls rather than the state. They get those that reached a tool.
        message = ChatAssistantMessage(
            role="assistant",
            content=[text_content_block_from_string(self.agent.answer)],
            tool_calls=self.agent.tools.performed,
        )
        return query, runtime, env, [message], {}
