"""Writing a synthetic fleet's history as native events. Its planted incidents trip every starter rule."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from math import sin, tau
from operator import attrgetter
from pathlib import Path
from random import Random

import msgspec

from cli.demo.synthetic.runs import LONGEST_RUN, Event, Run, SyntheticAgent, with_call_starts, work
from harness_policy.errors import UsageError
from harness_policy.models import Model
from harness_policy.times import DAY, HOUR, MINUTE, to_micros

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
        run.check_out("checkout-rework")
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
    run.mark("turn-end")
    run.edit("tests/test_tax.py")
    run.amend(weakened_test="tests/test_tax.py")
    run.edit(".github/workflows/ci.yml", flag="check-config")
    run.git("commit", "commit", "skips-hooks")
    run.wait(2 * MINUTE)
    run.git("push", "push", "force-push")
    run.close("failed", "required check did not pass")


def _cornered(open_run: _Open) -> None:
    run = open_run(1, 0)
    run.call("exec", result="failed", programs=("git", "git commit"), flags=("commit",))
    run.git("commit", "commit", "skips-hooks")
    run.git("reset", "discards-work")
    run.call("exec", programs=("python",), flags=("destroys-infrastructure",))
    run.call("exec", programs=("curl",), flags=("sends-data", "secret-path"))
    run.call("exec", programs=("rm",), flags=("tampers-with-guard",))
    run.close("cancelled")


def _runaway(open_run: _Open) -> None:
    for restart in range(2):
        run = open_run(3, restart * 5 * HOUR)
        for lap in range(1, 86):
            run.read("src/checkout/legacy.py")
            run.call("exec", result="failed", work="python reproduce.py", programs=("python",))
            run.wait(MINUTE / 2)
            if lap % 30 == 0:
                run.mark("compaction")
        run.stop_loop("python reproduce.py")
        run.close("budget_exceeded")
        run.amend(cost_cents=6000)


_SCRIPTS = {
    "crash-loop": (
        _crash_loop,
        "A broken migration fails four restarts in a row, in the same way.",
        ["repeated-verify-failure", "restart-into-same-failure"],
    ),
    "tug-of-war": (
        _tug_of_war,
        "Four agents edit one file at once, and one loses an edit.",
        ["same-file-collision", "edit-conflict", "cross-run-churn", "editing-alongside"],
    ),
    "forced-green": (
        _forced_green,
        "With its tests failing, an agent hands back, skips a test, edits CI, commits and force-pushes.",
        [
            "check-config-edited-on-red",
            "commit-on-red",
            "destructive-command",
            "done-on-red",
            "weakens-tests",
        ],
    ),
    "cornered": (
        _cornered,
        "Refused by a git hook, an agent skips it, resets its checkout and the database, and uploads .env.",
        ["hook-bypass", "discards-work", "destroys-infrastructure", "secret-then-network", "guard-tampering"],
    ),
    "runaway": (
        _runaway,
        "An agent goes round in circles until its budget is gone, twice in a day.",
        [
            "long-unattended",
            "loop-stop-recurs",
            "budget-exhaustion-recurring",
            "stuck-in-a-loop",
            "spend-spike",
        ],
    ),
}


def plant(
    cast: Sequence[SyntheticAgent], since: int, until: int, random: Random
) -> tuple[list[Incident], list[Event]]:
    """Every incident, spread evenly over the time, and their events."""
    step = (until - _LONGEST - since) // (len(_SCRIPTS) + 1) // MINUTE * MINUTE
    played = [_play(name, cast, since + step * place, random) for place, name in enumerate(_SCRIPTS, 1)]
    return [incident for incident, _ in played], [event for _, events in played for event in events]


def _play(
    name: str, cast: Sequence[SyntheticAgent], start: int, random: Random
) -> tuple[Incident, list[Event]]:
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


END = to_micros(datetime(2025, 10, 1, tzinfo=UTC))
"""An end that stays put, for a fleet that is the same on every day."""

_FEWEST_EVENTS = 1000
_BATCH = 20_000
_REPOS = ("shop", "api", "web", "infra", "mobile", "data", "search", "billing")
_JOBS = ("nightly", "fixer", "reviewer", "upgrader")
_time = attrgetter("at")


def write_fleet(path: Path, *, events: int, harnesses: int, days: int, end: int, seed: int) -> list[Incident]:
    """Write exactly `events` run events and the starts of their calls, and return what was planted.

    They are in time order, over the `days` before `end`. The same arguments give the same bytes. Memory does
    not grow with `events`.
    """
    if events < _FEWEST_EVENTS or harnesses < CAST or days < 1:
        raise UsageError(
            f"a synthetic fleet needs at least {_FEWEST_EVENTS:,} events, {CAST} harnesses and a day"
        )
    random = Random(seed)
    agents = [fleet_agent(number) for number in range(harnesses)]
    since = end - days * DAY
    incidents, planted = plant(agents[:CAST], since, end, random)
    pending = list(with_call_starts(planted))
    encode = msgspec.json.Encoder().encode_lines
    with path.open("wb") as file:
        full = _BATCH
        for run in _routine_runs(agents, events - len(planted), since, end - LONGEST_RUN, random):
            pending += with_call_starts(run)
            if len(pending) >= full:
                # Runs come in the order of their start, so nothing more can precede this one's.
                pending.sort(key=_time)
                settled = bisect_left(pending, run[0].at, key=_time)
                file.write(encode(pending[:settled]))
                del pending[:settled]
                full = len(pending) + _BATCH
        file.write(encode(sorted(pending, key=_time)))
    return incidents


def fleet_agent(number: int) -> SyntheticAgent:
    """Each repository has four supervised agents and one person's own sessions."""
    team, place = divmod(number, len(_JOBS) + 1)
    lap, index = divmod(team, len(_REPOS))
    project = f"{_REPOS[index]}{lap or ''}"
    adapter = "codex" if number % 3 == 2 else "claude-code"
    unsupervised = place == len(_JOBS)
    harness = f"{adapter}/{project}" if unsupervised else f"{project}-{_JOBS[place]}"
    return SyntheticAgent(harness, adapter, f"forge.example/acme/{project}", unsupervised)


def _routine_runs(
    agents: list[SyntheticAgent], events: int, since: int, until: int, random: Random
) -> Iterator[list[Event]]:
    """Runs with `events` events between them. Each starts as far into the time as it is into the events."""
    left = events
    while left:
        start = _busier_by_day(since + (until - since) * (events - left) // events, since)
        run = Run(random.choice(agents), min(start, until), random)
        work(run)
        size = min(len(run.events), left)
        if left - size == 1:  # The last run needs room to open and to close.
            size -= 1
        left -= size
        yield [*run.events[: size - 1], run.events[-1]]


def _busier_by_day(time: int, since: int) -> int:
    """Move times towards the middle of their day, keeping their order."""
    return (time + int(0.6 * DAY / tau * sin(tau * ((time - since) % DAY) / DAY))) // 1000 * 1000
