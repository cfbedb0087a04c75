"""Sending events on a schedule that never waits for an answer."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cli.demo.synthetic.fleet import END, write_fleet
from harness_policy.errors import RefusedError
from harness_policy.times import clock, format_time
from policy_service.api.events import SendRequest
from policy_service.api.groups import Api
from tools.benchmarks.bench import BenchmarkError

RATE = 200
"""Events a second."""

_SENDERS = 100

Event = dict[str, Any]


@dataclass(frozen=True)
class Sent:
    """An event that was sent, and how its answer came."""

    event: Event
    seconds: float
    """From when it was due to be sent until the answer, so a wait for a free sender counts."""
    refusal: str | None


def traffic(folder: Path, events: int, harnesses: int = 40) -> list[Event]:
    """The work of the month's harnesses in new runs, all of them at work at once."""
    file = folder / "traffic.jsonl"
    write_fleet(file, events=max(events, 1000), harnesses=harnesses, days=1, end=END, seed=2)
    by_harness = defaultdict(list)
    for event in map(json.loads, file.read_text().splitlines()):
        by_harness[event["harness"]].append(event | {"run": f"{event['run']}-live"})
    placed = [(index / len(own), each) for own in by_harness.values() for index, each in enumerate(own)]
    return [event for _, event in sorted(placed, key=lambda pair: pair[0])[:events]]


def send_steadily(api: Api, events: Iterable[Event], rate: int = RATE) -> list[Sent]:
    """Each event in a request of its own, timed at the moment of sending."""

    def send(event: Event, due: float) -> Sent:
        try:
            result = api.events.send(SendRequest(lines=json.dumps(event | {"at": format_time(clock())})))
        except RefusedError as error:
            return Sent(event, time.perf_counter() - due, str(error))
        if result.problems:
            raise BenchmarkError(f"the event {event['id']} was rejected: {result.problems[0].cause}")
        return Sent(event, time.perf_counter() - due, None)

    api.events.send(SendRequest(lines=""))  # The client loads its schema at the first call.
    answers: list[Future[Sent]] = []
    with ThreadPoolExecutor(_SENDERS) as senders:
        started = time.perf_counter()
        for index, event in enumerate(events):
            due = started + index / rate
            time.sleep(max(due - time.perf_counter(), 0))
            answers.append(senders.submit(send, event, due))
    return [answer.result() for answer in answers]
