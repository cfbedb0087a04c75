"""The synthetic fleet at work in real time, writing to a file that the service follows."""

import time
from collections import deque
from pathlib import Path
from random import Random

import msgspec

from aggregates.times import MINUTE, clock, to_datetime
from fleet_memory.synthetic.fleet import fleet_agent
from fleet_memory.synthetic.routine import work
from fleet_memory.synthetic.runs import Event, Run
from policy_service.demo.stuck_agent import FILE

HARNESSES = 10

_AT_WORK = (0, 1, 2, 5, 6, 8)
"""Which of the history's agents. The first has the stuck agent's repo."""
_EARLIER_RUNS = 100
"""More than any agent has in the history, so that no run's name comes twice."""


class LiveFleet:
    def __init__(self, file: Path) -> None:
        self.file, self.began = file, clock() - 2 * MINUTE
        self._random = Random(1)
        self.runs = []
        for number in _AT_WORK:
            agent = fleet_agent(number)
            agent.runs = _EARLIER_RUNS
            self.runs.append(Run(agent, self.began, self._random))
        self.runs[0].edit(FILE)
        self._coming = [self._planned(run) for run in self.runs]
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
        with self.file.open("ab", buffering=0) as file:
            file.write(msgspec.json.Encoder().encode_lines(due))

    @staticmethod
    def _planned(run: Run) -> deque[Event]:
        work(run)
        return deque(run.events)
