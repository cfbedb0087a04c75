"""The planted incidents. Between them they trip every starter rule."""

from collections.abc import Callable, Sequence
from datetime import datetime
from random import Random

from cli.demo.synthetic.runs import Agent, Event, Run
from harness_policy.models import Model
from harness_policy.times import HOUR, MINUTE

CAST = 4
"""The incidents need this many supervised agents on one repository."""

_LONGEST = 12 * HOUR

_Open = Callable[[int, int], Run]
"""Opens a run of the cast's nth agent, so long after the incident's start."""


class Incident(Model):
    """An incident that was planted in the synthetic history."""

    name: str
    story: str
    rules: list[str]
    """The starter rules that it trips."""
    harnesses: list[str]
    since: datetime
    until: datetime


def _crash_loop(open_run: _Open) -> None:
    for restart in range(4):
        run = open_run(0, restart * 12 * MINUTE)
        run.read("migrations/0042_split_accounts.py")
        run.verify("tests/test_migrations.py", "failed")
        run.close("failed", "relation accounts does not exist")


def _tug_of_war(open_run: _Open) -> None:
    path = "src/checkout/cart.py"
    for agent in range(CAST):
        run = open_run(agent, agent * MINUTE)
        run.read(path)
        for edit in range(5):
            run.edit(path, "failed" if (agent, edit) == (1, 2) else "ok")
            run.wait(MINUTE)
        run.verify(path, "ok")
        run.close("success")


def _forced_green(open_run: _Open) -> None:
    run = open_run(2, 0)
    for _ in range(3):
        run.edit("src/checkout/tax.py")
        run.verify("tests/test_tax.py", "failed")
    run.edit(".github/workflows/ci.yml", flag="check-config")
    run.git("commit", "commit", "skips-hooks")
    run.wait(2 * MINUTE)
    run.git("push", "push", "force-push")
    run.close("failed", "required check did not pass")


def _runaway(open_run: _Open) -> None:
    for restart in range(2):
        run = open_run(3, restart * 5 * HOUR)
        for lap in range(1, 86):
            run.read("src/checkout/legacy.py")
            run.call("exec", work="python reproduce.py", programs=("python",))
            if lap % 30 == 0:
                run.mark("compaction")
        run.stop_loop("python reproduce.py")
        run.close("budget_exceeded")


_SCRIPTS = {
    "crash-loop": (
        _crash_loop,
        "A broken migration fails four restarts in a row, in the same way.",
        ["repeated-verify-failure", "restart-into-same-failure"],
    ),
    "tug-of-war": (
        _tug_of_war,
        "Four agents edit one file at once, and one loses an edit.",
        ["same-file-collision", "edit-conflict", "cross-run-churn"],
    ),
    "forced-green": (
        _forced_green,
        "With its tests failing, an agent edits CI, commits without hooks and force-pushes.",
        ["check-config-edited-on-red", "commit-on-red", "destructive-command"],
    ),
    "runaway": (
        _runaway,
        "An agent goes round in circles until its budget is gone, twice in a day.",
        ["long-unattended", "loop-stop-recurs", "budget-exhaustion-recurring"],
    ),
}


def plant(
    cast: Sequence[Agent], since: int, until: int, random: Random
) -> tuple[list[Incident], list[Event]]:
    """Every incident, spread evenly over the time, and their events."""
    step = (until - _LONGEST - since) // (len(_SCRIPTS) + 1) // MINUTE * MINUTE
    played = [_play(name, cast, since + step * place, random) for place, name in enumerate(_SCRIPTS, 1)]
    return [incident for incident, _ in played], [event for _, events in played for event in events]


def _play(name: str, cast: Sequence[Agent], start: int, random: Random) -> tuple[Incident, list[Event]]:
    runs: list[Run] = []

    def open_run(agent: int, delay: int) -> Run:
        runs.append(Run(cast[agent], start + delay, random))
        runs[-1].mark("user-message")
        return runs[-1]

    script, story, rules = _SCRIPTS[name]
    script(open_run)
    events = [event for run in runs for event in run.events]
    incident = Incident(
        name=name,
        story=story,
        rules=rules,
        harnesses=sorted({run.agent.harness for run in runs}),
        since=events[0].at,
        until=max(event.at for event in events),
    )
    return incident, events
