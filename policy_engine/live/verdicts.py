"""The operator's verdicts on logged fires. They inform reports, and change nothing that a rule does."""

from collections.abc import Mapping
from typing import Literal

from aggregates.sql import Database
from policy_engine.live.fire_log import LiveFire, logged_fires

FireVerdict = Literal["useful", "noise"]


class JudgedFire(LiveFire):
    verdict: FireVerdict | None = None


def judged_fires(db: Database, condition: str, values: Mapping[str, object]) -> list[JudgedFire]:
    """As `logged_fires`."""
    verdicts = dict(db.execute("SELECT fire_id, verdict FROM verdicts").fetchall())
    return [
        JudgedFire(**dict(fire), verdict=verdicts.get(fire.id))
        for fire in logged_fires(db, condition, values)
    ]


def record_verdict(db: Database, fire_id: str, verdict: FireVerdict, now: int) -> None:
    db.execute("DELETE FROM verdicts WHERE fire_id = ?", [fire_id])
    db.execute("INSERT INTO verdicts VALUES (?, ?, ?)", [fire_id, verdict, now])
