"""On a hub, the fires that its members have logged. They are shown and counted, but set nothing in motion."""

import json
from collections.abc import Collection, Mapping, Sequence

from aggregates.admission import last_seq
from harness_policy.store.sql import Database, run, stage
from harness_policy.times import MINUTE, SECOND

DERIVING = 5 * SECOND
"""How long the notification of a member's graph event waits. The member derives that event for itself."""

_TEXTS = (
    "id", "rule", "hash", "event_id", "target", "mode", "declared_level", "level", "action", "aggregates",
    "message", "harness", "run", "repo", "branch", "path", "machine",
)  # fmt: skip
_SHAPE = dict.fromkeys(_TEXTS, "VARCHAR") | {"time_us": "BIGINT"}

# Either side gives a graph event an id of its own.
_DERIVED_ALIKE = f"""(own.rule, own.machine, own.target) = (told.rule, told.machine, told.target)
    AND regexp_matches(told.event_id, '^(edge|collision)_') AND abs(own.time_us - told.time_us) < {MINUTE}"""

TEAM_FIRES = f"""(
    SELECT own.*, told."action" AS member_action FROM fires own LEFT JOIN member_fires told USING (id)
    UNION ALL BY NAME
    SELECT told.* REPLACE ('none' AS "action"), told."action" AS member_action
    FROM (FROM member_fires ANTI JOIN fires USING (id)) told ANTI JOIN fires own ON {_DERIVED_ALIKE})"""
"""The log, with the fires that only a member has. `action` is always what this service did."""


def add_member_fires(db: Database, fires: Sequence[Mapping[str, object]]) -> None:
    """One that is there already stays as it is."""
    stage(db, "told_fires", fires, _SHAPE)
    db.execute(f"""INSERT INTO member_fires BY NAME SELECT DISTINCT ON (id) *, {last_seq(db)} AS seq
                   FROM told_fires ANTI JOIN member_fires USING (id)""")


def announced_by_members(db: Database, fire_ids: Collection[str]) -> set[str]:
    """Those of this log's fires that their machine has logged too, out of shadow."""
    own = "(FROM fires WHERE machine <> '' AND id IN (SELECT unnest($ids::JSON::VARCHAR[]))) own"
    told = "(FROM member_fires WHERE mode = 'active') told"
    query = f"""SELECT id FROM {own} SEMI JOIN {told} USING (rule, event_id)
                UNION SELECT id FROM {own} SEMI JOIN {told} ON {_DERIVED_ALIKE}"""
    return {fire for (fire,) in run(db, query, {"ids": json.dumps(list(fire_ids))}).fetchall()}
