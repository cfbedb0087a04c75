"""Summaries for the console, which asks for them every few seconds."""

from dataclasses import dataclass
from datetime import datetime

from harness_policy.models import Model
from harness_policy.store.sql import run
from harness_policy.times import DAY, to_datetime
from policy_engine.live.fire_log import JudgedFire, judged_fires
from policy_service.api.operation import operation
from policy_service.runtime.policy import running_rules
from policy_service.runtime.workspace import Workspace

_LATEST_OF_A_RULE = 3
_LATEST_RUNS = 20
_DAYS = 14

_UNJUDGED = """fires ANTI JOIN verdicts ON id = fire_id
    WHERE mode = 'shadow' AND rule = $rule AND hash = $hash"""


class ShadowFires(Model):
    rule: str
    unjudged: int
    latest: list[JudgedFire]
    """Of those, newest first."""


class ShadowFeed(Model):
    rules: list[ShadowFires]
    """Those that are in shadow now, and have a fire without a verdict."""


class DailyFires(Model):
    rule: str
    counts: list[int]
    """For each UTC day, ending with today."""


class FireDays(Model):
    days: int
    rules: list[DailyFires]
    """Only those that fired."""


class Landmark(Model):
    name: str
    last_event: datetime


class Landmarks(Model):
    """Each list has the latest first."""

    repos: list[Landmark]
    harnesses: list[Landmark]
    runs: list[Landmark]
    """Only the latest few."""


@dataclass(frozen=True)
class FeedService:
    workspace: Workspace

    @operation("RuleService", "ListUnjudgedFires", "read")
    def unjudged(self) -> ShadowFeed:
        """The shadow fires that wait for a verdict, by rule."""
        found = []
        with self.workspace.reading_log() as db:
            versions = (each.version for each in running_rules(self.workspace, db) if each.mode == "shadow")
            for rule, rule_hash in sorted(versions):
                values = {"rule": rule, "hash": rule_hash}
                if count := run(db, f"SELECT count(*) FROM {_UNJUDGED}", values).fetchall()[0][0]:
                    latest = f"id IN (SELECT id FROM {_UNJUDGED} ORDER BY seq DESC LIMIT {_LATEST_OF_A_RULE})"
                    fires = judged_fires(db, latest, values)
                    found.append(ShadowFires(rule=rule, unjudged=count, latest=fires[::-1]))
        return ShadowFeed(rules=found)

    @operation("RuleService", "CountFiresByDay", "read")
    def fire_days(self) -> FireDays:
        """The logged fires of the last two weeks."""
        first = self.workspace.now() // DAY - _DAYS + 1
        query = f"""SELECT rule, histogram(time_us // {DAY}) FROM fires WHERE time_us >= $since
                    GROUP BY rule ORDER BY rule"""
        with self.workspace.reading_log() as db:
            rows = run(db, query, {"since": first * DAY}).fetchall()
        days = range(first, first + _DAYS)
        return FireDays(
            days=_DAYS,
            rules=[DailyFires(rule=rule, counts=[by.get(day, 0) for day in days]) for rule, by in rows],
        )

    @operation("GraphService", "ListLandmarks", "read")
    def landmarks(self) -> Landmarks:
        """Where a walk through the graph may start."""
        with self.workspace.reading_log() as db:

            def latest(column: str, limit: str = "") -> list[Landmark]:
                query = f"""SELECT {column}, max(at_us) AS last FROM journal
                            WHERE kind = 'run_event' AND run <> '' AND {column} <> ''
                            GROUP BY ALL ORDER BY last DESC, {column} {limit}"""
                rows = db.execute(query).fetchall()
                return [Landmark(name=name, last_event=to_datetime(last)) for name, last in rows]

            return Landmarks(
                repos=latest("repo"), harnesses=latest("harness"), runs=latest("run", f"LIMIT {_LATEST_RUNS}")
            )
