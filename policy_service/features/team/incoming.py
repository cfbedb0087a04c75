"""A member's changes, checked and put in the hub's names and time."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from aggregates.journal import MAX_CLOCK_SKEW
from fleet_memory.ingest.native.sent import Event, read_sent
from harness_policy.store.sql import Database
from harness_policy.times import DAY
from policy_engine.live.fire_views import FireVerdict
from policy_engine.rules.rule import fire_id
from policy_service.features.team.messages import Changes, MemberFire
from policy_service.features.team.names import on_hub, renamed_targets, run_on_hub

_ANY_TIME = 365_000 * DAY
"""A member's clock may have been ahead by any amount, which must lose no event."""


@dataclass
class Incoming:
    """Whatever a member has sent, all in here is its own."""

    live: list[Event]
    history: list[Event]
    removed: list[str]
    fires: list[dict[str, Any]]
    verdicts: list[tuple[str, FireVerdict, int]]
    rejected: int


@dataclass(frozen=True)
class Sender:
    """A member at the moment of a report."""

    machine: str
    offset: int
    now: int

    def read(
        self, changes: Changes, opening: Callable[[], AbstractContextManager[Database]], keeps_text: bool
    ) -> Incoming:
        """A faulty line is counted and passed over, so that it holds up none after it."""
        parts, rejected = [], 0
        for lines in (changes.live, changes.history):
            events, problems = read_sent(opening, lines, _ANY_TIME, keeps_text)
            parts.append(
                [self._event(each) for each in events.values() if each["kind"] in ("run_event", "call")]
            )
            rejected += len(problems) + len(events) - len(parts[-1])
        return Incoming(
            live=parts[0],
            history=parts[1],
            removed=[on_hub(each, self.machine) for each in changes.removed],
            fires=[self._fire(each) for each in changes.fires],
            verdicts=[
                (on_hub(each.fire_id, self.machine), each.verdict, self._time(each.given_us))
                for each in changes.verdicts
            ],
            rejected=rejected,
        )

    def _time(self, time: int) -> int:
        time = max(time + self.offset, 0)
        return time if time <= self.now + MAX_CLOCK_SKEW else self.now

    def _names(self, harness: str, run: str) -> tuple[str, str]:
        return on_hub(harness, self.machine), run_on_hub(run, self.machine)

    def _event(self, event: Event) -> Event:
        for name, rename in (
            ("id", on_hub),
            ("harness", on_hub),
            ("run", run_on_hub),
            ("session", run_on_hub),
        ):
            if name in event:
                event[name] = rename(event[name], self.machine)
        return event | {"machine": self.machine, "at_us": self._time(event["at_us"])}

    def _fire(self, fire: MemberFire) -> dict[str, Any]:
        event_id = f"{fire.event_id}@{self.machine}"
        harness, run = self._names(fire.harness, fire.run)
        return fire.model_dump(mode="json") | {
            "id": fire_id(fire.rule, fire.hash, event_id),
            "event_id": event_id,
            "time_us": self._time(fire.time_us),
            "target": renamed_targets(fire.harness, fire.run, self._names).get(fire.target, fire.target),
            "aggregates": json.dumps(fire.aggregates),
            "harness": harness,
            "run": run,
            "machine": self.machine,
        }
