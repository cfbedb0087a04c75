"""The synthetic fleet at work in real time, writing to a file that the service follows."""

import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from random import Random

import msgspec

from cli.demo.stuck_agent import FILE
from cli.demo.synthetic.fleet import fleet_agent
from cli.demo.synthetic.runs import Agent, Event, Run, work
from harness_policy.times import HOUR, MINUTE, clock, to_datetime

HARNESSES = 10

_AT_WORK = (0, 1, 2, 5, 6, 8)
"""Which of the history's agents. The first has the stuck agent's repo."""
_FINDERS = (1, 3, 7)
"""The first two have the stuck agent's repo, and the third another."""
_EARLIER_RUNS = 100
"""More than any agent has in the history, so that no run's name comes twice."""


class LiveFleet:
    """Writes the synthetic fleet's events as they happen."""

    def __init__(self, file: Path) -> None:
        self.file, self.began = file, clock() - 2 * MINUTE
        self._random = Random(1)
        agents = [replace(fleet_agent(number), runs=_EARLIER_RUNS) for number in range(HARNESSES)]
        self.finished = [_short_run(agents[number], self.began - HOUR) for number in _FINDERS]
        """Runs that read nothing from outside, so that what they find is trusted."""
        self.runs = [Run(agents[number], self.began, self._random) for number in _AT_WORK]
        self.runs[0].edit(FILE)
        self._coming = [self._planned(run) for run in self.runs]
        self._write([event for run in self.finished for event in run.events])
        self._write_what_is_due()

    def keep_working(self) -> None:
        while True:
            self._write_what_is_due()
            time.sleep(0.5)

    def _write_what_is_due(self) -> None:
        now, due = clock(), []
        for first, coming in zip(self.runs, self._coming, strict=True):
            while coming and coming[0].at <= to_datetime(now):
                due.append(coming.popleft())
            if not coming:
                coming += self._planned(Run(first.agent, now, self._random))
        self._write(due)

    def _write(self, events: list[Event]) -> None:
        with self.file.open("ab", buffering=0) as file:
            file.write(msgspec.json.Encoder().encode_lines(events))

    @staticmethod
    def _planned(run: Run) -> deque[Event]:
        work(run)
        return deque(run.events)


def _short_run(agent: Agent, start: int) -> Run:
    run = Run(agent, start, Random(agent.harness))
    for result in ("failed", "failed", "ok"):
        run.edit(f"tests/test_{agent.harness.replace('-', '_')}.py", result)
    run.verify("", "ok")
    run.close("success")
    return run
