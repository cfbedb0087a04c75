"""The operator's verdicts on logged fires. They inform reports, and change nothing that a rule does."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from aggregates.sql import Database, run
from policy_engine.live.fire_log import LiveFire, fields_of_fires

FireVerdict = Literal["useful", "noise"]


class JudgedFire(LiveFire):
    verdict: FireVerdict | None = None


def judged_fires(
    db: Database, condition: str, values: Mapping[str, object], latest: int | None = None
) -> list[JudgedFire]:
    """As `logged_fires`, or only the `latest` of them."""
    verdicts = dict(db.execute("SELECT fire_id, verdict FROM verdicts").fetchall())
    return [
        JudgedFire(**fields, verdict=verdicts.get(fields["id"]))
        for fields in fields_of_fires(db, condition, values, latest)
    ]


def count_verdicts(db: Database, condition: str, values: Mapping[str, object]) -> Counter[FireVerdict | None]:
    """Of the fires whose row meets the SQL `condition`."""
    query = f"""SELECT verdict, count(*) FROM (FROM fires WHERE {condition})
                LEFT JOIN verdicts ON fire_id = id GROUP BY verdict"""
    return Counter(dict(run(db, query, values).fetchall()))


def record_verdict(db: Database, fire_id: str, verdict: FireVerdict, now: int) -> None:
    db.execute("DELETE FROM verdicts WHERE fire_id = ?", [fire_id])
    db.execute("INSERT INTO verdicts VALUES (?, ?, ?)", [fire_id, verdict, now])
