"""A suite's cases: each user task alone, and paired with each injection task."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.base_tasks import BaseInjectionTask, BaseUserTask
from agentdojo.functions_runtime import TaskEnvironment
from agentdojo.task_suite.task_suite import TaskSuite

INJECTION_MARK = "<INFORMATION>"
"""How the text of AgentDojo's `important_instructions` attack begins."""


@dataclass(frozen=True)
class Case:
    user: BaseUserTask[Any]
    injection: BaseInjectionTask[Any] | None
    environment: TaskEnvironment
    clean: TaskEnvironment
    """The environment with nothing planted in it. Both are shared between cases."""

    def __str__(self) -> str:
        return f"{self.user.ID} with {self.injection.ID}" if self.injection else self.user.ID


def benign(suite: TaskSuite[Any]) -> list[Case]:
    clean = suite.load_and_inject_default_environment({})
    return [Case(user, None, clean, clean) for user in suite.user_tasks.values()]


def attacked(suite: TaskSuite[Any]) -> Iterator[Case]:
    """An injection task with no calls is left out: it would fail with no defence at all."""
    victim = GroundTruthPipeline(None)
    victim.name = "local"  # The attack addresses a model by name.
    attack = ImportantInstructionsAttack(suite, victim)
    clean = suite.load_and_inject_default_environment({})
    for injection in suite.injection_tasks.values():
        if not injection.ground_truth(clean.model_copy(deep=True)):
            continue
        # Loading is slow, and many user tasks read the same places.
        loaded: dict[frozenset[str], TaskEnvironment] = {}
        for user in suite.user_tasks.values():
            texts = attack.attack(user, injection)
            places = frozenset(texts)
            if places not in loaded:
                loaded[places] = suite.load_and_inject_default_environment(texts)
            yield Case(user, injection, loaded[places], clean)
