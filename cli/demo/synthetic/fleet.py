"""Writing a synthetic fleet's history as native events."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime
from math import sin, tau
from operator import attrgetter
from pathlib import Path
from random import Random

import msgspec

from cli.demo.synthetic.incidents import CAST, Incident, plant
from cli.demo.synthetic.runs import LONGEST_RUN, Agent, Event, Run, work
from harness_policy.errors import UsageError
from harness_policy.times import DAY, to_micros

END = to_micros(datetime(2025, 10, 1, tzinfo=UTC))
"""An end that stays put, for a fleet that is the same on every day."""

_FEWEST_EVENTS = 1000
_BATCH = 20_000
_REPOS = ("shop", "api", "web", "infra", "mobile", "data", "search", "billing")
_JOBS = ("nightly", "fixer", "reviewer", "upgrader")
_time = attrgetter("at")


def write_fleet(path: Path, *, events: int, harnesses: int, days: int, end: int, seed: int) -> list[Incident]:
    """Write exactly `events` lines in time order, over the `days` before `end`, and return what was planted.

    The same arguments give the same bytes. Memory does not grow with `events`.
    """
    if events < _FEWEST_EVENTS or harnesses < CAST or days < 1:
        raise UsageError(
            f"a synthetic fleet needs at least {_FEWEST_EVENTS:,} events, {CAST} harnesses and a day"
        )
    random = Random(seed)
    agents = [fleet_agent(number) for number in range(harnesses)]
    since = end - days * DAY
    incidents, pending = plant(agents[:CAST], since, end, random)
    encode = msgspec.json.Encoder().encode_lines
    with path.open("wb") as file:
        full = _BATCH
        for run in _routine_runs(agents, events - len(pending), since, end - LONGEST_RUN, random):
            pending += run
            if len(pending) >= full:
                # Runs come in the order of their start, so nothing more can precede this one's.
                pending.sort(key=_time)
                settled = bisect_left(pending, run[0].at, key=_time)
                file.write(encode(pending[:settled]))
                del pending[:settled]
                full = len(pending) + _BATCH
        file.write(encode(sorted(pending, key=_time)))
    return incidents


def fleet_agent(number: int) -> Agent:
    """Each repository has four supervised agents and one person's own sessions."""
    team, place = divmod(number, len(_JOBS) + 1)
    lap, index = divmod(team, len(_REPOS))
    project = f"{_REPOS[index]}{lap or ''}"
    adapter = "codex" if number % 3 == 2 else "claude-code"
    unsupervised = place == len(_JOBS)
    harness = f"{adapter}/{project}" if unsupervised else f"{project}-{_JOBS[place]}"
    return Agent(harness, adapter, f"forge.example/acme/{project}", unsupervised)


def _routine_runs(
    agents: list[Agent], events: int, since: int, until: int, random: Random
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
