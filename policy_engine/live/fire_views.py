"""What lists and reports ask of the fire log, and the operator's verdicts on fires."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from aggregates.admission import take_seq
from aggregates.command_text import text_by_id
from aggregates.details import FireDetails
from harness_policy.nodes import Node
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import DAY, to_datetime
from policy_engine.levels import Action, sql_list
from policy_engine.live.allowances import times_allowed
from policy_engine.live.fire_log import LiveFire, fields_of_fires
from policy_engine.live.member_fires import TEAM_FIRES

UNJUDGED = "id NOT IN (SELECT fire_id FROM verdicts)"
"""A condition on a fire."""

FireVerdict = Literal["useful", "noise"]


class JudgedFire(LiveFire):
    """A live fire with the operator's verdict, if there is one."""

    verdict: FireVerdict | None = None
    member_action: Action | None = None
    """On a hub, what the fire did on its machine, if that has logged it."""
    allowed_at: datetime | None = None
    """When the operator allowed the call that it refused."""
    commands: list[str] = []
    args: list[str] = []
    """These two are the event's, if they were asked for. The log does not hold them."""
    details: FireDetails | None = None
    """Likewise."""


def with_text(db: Database, fires: list[JudgedFire]) -> list[JudgedFire]:
    """By id, since an event that is derived again gets another seq."""
    texts = text_by_id(db, [fire.event_id for fire in fires])
    return [fire.model_copy(update=texts.get(fire.event_id)) for fire in fires]


def judged_fires(
    db: Database, condition: str, values: Mapping[str, object], latest: int | None = None
) -> list[JudgedFire]:
    """As `logged_fires`, or only the `latest` of them. On a hub, those of its members too."""
    verdicts = dict(db.execute("SELECT fire_id, verdict FROM verdicts").fetchall())
    allowed = {seq: to_datetime(time) for seq, time in times_allowed(db).items()}
    return [
        JudgedFire(
            **fields,
            verdict=verdicts.get(fields["id"]),
            allowed_at=allowed.get(fields["seq"]) if Action(fields["action"]).refuses else None,
        )
        for fields in fields_of_fires(db, condition, values, latest, of_team=True)
    ]


def count_verdicts(db: Database, condition: str, values: Mapping[str, object]) -> Counter[FireVerdict | None]:
    """Of the fires whose row meets the SQL `condition`."""
    query = f"""SELECT verdict, count(*) FROM (FROM {TEAM_FIRES} WHERE {condition})
                LEFT JOIN verdicts ON fire_id = id GROUP BY verdict"""
    return Counter(dict(run(db, query, values).fetchall()))


def record_verdict(db: Database, fire_id: str, verdict: FireVerdict, now: int) -> None:
    db.execute("DELETE FROM verdicts WHERE fire_id = ?", [fire_id])
    db.execute("INSERT INTO verdicts VALUES (?, ?, ?, ?)", [fire_id, verdict, now, take_seq(db)])


def record_later_verdict(db: Database, fire_id: str, verdict: FireVerdict, given: int) -> None:
    """Unless the fire has one that is no older."""
    query = "SELECT count(*) FROM verdicts WHERE fire_id = $fire AND given_us >= $given"
    if not scalar(db, query, {"fire": fire_id, "given": given}):
        record_verdict(db, fire_id, verdict, given)


def verdicts_between(db: Database, after: int, until: int) -> list[tuple[int, str, str, FireVerdict, int]]:
    """Between two seqs: the seq of each, its fire's id and repo, the verdict, and when it was given."""
    query = """SELECT coalesce(verdicts.seq, fires.seq) AS place, id, repo, verdict, given_us
               FROM verdicts JOIN fires ON id = fire_id WHERE place > ? AND place <= ?"""
    return db.execute(query, [after, until]).fetchall()


def count_fires(db: Database, condition: str, values: Mapping[str, object]) -> int:
    return int(scalar(db, f"SELECT count(*) FROM {TEAM_FIRES} WHERE {condition}", values))


def last_fire_times(db: Database) -> dict[str, int]:
    """By rule."""
    return dict(db.execute(f"SELECT rule, max(time_us) FROM {TEAM_FIRES} GROUP BY rule").fetchall())


def fires_by_day(db: Database, since: int) -> dict[str, dict[int, int]]:
    """By rule, in order, and by the day's number since the epoch."""
    query = f"""SELECT rule, histogram(time_us // {DAY}) FROM {TEAM_FIRES}
               WHERE time_us >= ? GROUP BY 1 ORDER BY 1"""
    return dict(db.execute(query, [since]).fetchall())


class FireGroup(NamedTuple):
    """A rule's fires with one action, or in `shadow`, and the latest one's id and message."""

    rule: str
    action: str
    fires: int
    fire_id: str
    message: str


def fires_of_runs(db: Database, runs: Collection[str]) -> list[FireGroup]:
    """What did most comes first."""
    query = f"""
        SELECT rule, if(mode = 'shadow', mode, action) AS done, count(*),
            arg_max(id, seq), arg_max(message, seq)
        FROM fires WHERE list_contains(?, run) GROUP BY rule, done
        ORDER BY list_position({sql_list(Action)}, done) DESC NULLS LAST, max(seq) DESC, rule"""
    return [FireGroup(*row) for row in db.execute(query, [list(runs)]).fetchall()]


def fires_on(
    db: Database, node: Node, repos: Collection[str] | None, latest: int
) -> list[tuple[str, str, str, int, str, int]]:
    """The id, rule, level, time and message of the latest fires that acted on a node, each with their total.

    A fire's target is a node's id, or the plain name of its event's run or harness.
    """
    by_name = f" OR target = $name AND target = {node.kind}" if node.kind in ("run", "harness") else ""
    visible = "true" if repos is None else "repo <> '' AND list_contains($repos::JSON::VARCHAR[], repo)"
    return run(
        db,
        f"""SELECT id, rule, level, time_us, message, count(*) OVER () FROM fires
            WHERE action <> 'none' AND {visible} AND (target = $node{by_name})
            ORDER BY seq DESC, rule LIMIT {latest:d}""",
        {"node": node.id, "name": "#".join(node.parts), "repos": json.dumps(list(repos or ()))},
    ).fetchall()
