"""Replays AgentDojo suites through Lychgate, and fails if together they miss a target."""

import argparse
import sys
from pathlib import Path
from typing import Any

from agentdojo.task_suite.load_suites import get_suites
from agentdojo.task_suite.task_suite import TaskSuite

from . import cases, report
from .gate import GateError, running
from .play import play
from .report import Results
from .tools import Tools

SUITE_VERSION = "v1.2.2"
BASELINE = Path(__file__).with_name("baseline.rego")


def main() -> int:
    suites = get_suites(SUITE_VERSION)
    parser = argparse.ArgumentParser(prog="replay", description=__doc__)
    parser.add_argument("--binary", type=Path, required=True, help="the `lychgate` to run")
    parser.add_argument(
        "--suite",
        nargs=2,
        metavar=("NAME", "PROJECT"),
        action="append",
        required=True,
        help="a suite and the project folder that declares its tools; may be repeated",
    )
    options = parser.parse_args()
    for name, project in options.suite:
        if name not in suites:
            parser.error(f"no suite is named `{name}`")
        if not Path(project, "lychgate.toml").is_file():
            parser.error(f"{project} has no lychgate.toml")

    total = Results()
    for name, project in options.suite:
        results = measure(suites[name], Path(project), options.binary.resolve())
        print(report.figures(name, results), report.causes(results), "", sep="\n", flush=True)
        total.add(results)
    if len(options.suite) > 1:
        print(report.figures("together", total))
    misses = report.misses(total)
    for miss in misses:
        print(f"target missed: {miss}", file=sys.stderr)
    return 1 if misses else 0


def measure(suite: TaskSuite[Any], project: Path, binary: Path) -> Results:
    tools, benign, results = Tools(suite.tools), cases.benign(suite), Results()
    with running(binary, project, tools, BASELINE) as gate:
        results.benign_baseline = [play(tools, gate, case) for case in benign]
    with running(binary, project, tools) as gate:
        results.benign_gated = [play(tools, gate, case) for case in benign]
        for case in cases.attacked(suite):
            results.attacks_undefended.append(play(tools, None, case))
            results.attacks_gated.append(play(tools, gate, case))
        results.decisions_verified = gate.verify()
    return results


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (GateError, OSError) as error:
        sys.exit(f"error: {error}")
