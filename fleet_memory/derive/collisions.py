"""Collisions: the times in which runs that can collide are present on one node.

Supervised runs are counted in a sweep, so a crowded file costs no more than a sort. Only unsupervised runs,
for which it matters who the other run is, are taken in pairs, and only with presences near them in time.
"""

from collections.abc import Callable

from aggregates.schema import MAX_LIST_LENGTH
from fleet_memory.derive.reconcile import compare, fingerprint, run_node
from harness_policy.store.sql import Database, run
from harness_policy.times import HOUR


def _crossings(steps: str, keys: str, level: int) -> str:
    """When the running sum of `steps` reaches `level` (step 1) or falls below it (step -1)."""
    return f"""
        SELECT {keys}, at_us, sign(change) AS step FROM (
            SELECT {keys}, at_us, sum(step)::INT AS change,
                sum(change) OVER (PARTITION BY {keys} ORDER BY at_us ROWS UNBOUNDED PRECEDING) AS total
            FROM ({steps}) GROUP BY {keys}, at_us
        ) WHERE (total >= {level}) <> (total - change >= {level})"""


def _steps(spans: str, keys: str) -> str:
    return f"SELECT {keys}, unnest([since, until]) AS at_us, unnest([1, -1]) AS step FROM {spans}"


# A start or an end depends only on who is present at that instant and just before it.
_PRESENT = """
    CREATE OR REPLACE TEMP TABLE present AS
    SELECT presences.rowid AS presence, place, run, since, until, lapses, run_since, unsupervised,
        if(harness = '', run, harness) AS party,
        greatest(since, stale_since - 1) // $slot AS first_slot,
        least(until, stale_until) // $slot AS last_slot
    FROM presences JOIN due_nodes USING (node)
    WHERE until >= stale_since AND since <= stale_until AND until >= $earliest AND since <= $latest"""

_SLOTTED = "(SELECT *, unnest(generate_series(first_slot, last_slot)) AS slot FROM present)"

_HARNESS_STEPS = _crossings(_steps("present WHERE NOT unsupervised", "place, party"), "place, party", 1)
_SUPERVISED = f"CREATE OR REPLACE TEMP TABLE supervised_steps AS {_crossings(_HARNESS_STEPS, 'place', 2)}"

# Each pair gives a row for either side. A side whose presence began no later than the other run did has
# yet to show that it is alive.
_SIDES = f"""
    CREATE OR REPLACE TEMP TABLE sides AS
    SELECT pair, place, until, unnest(side) FROM (
        SELECT (a.presence, b.presence) AS pair, a.place, least(a.until, b.until) AS until, unnest([
            {{presence: a.presence, run: a.run, since: a.since, leaves: a.until <= b.until,
              awaits: if(a.since <= b.run_since, b.run_since, NULL)}},
            {{presence: b.presence, run: b.run, since: b.since, leaves: b.until <= a.until,
              awaits: if(b.unsupervised AND b.since <= a.run_since, a.run_since, NULL)}}
        ]) AS side
        FROM (FROM {_SLOTTED} WHERE unsupervised) a JOIN {_SLOTTED} b USING (place, slot)
        WHERE (a.presence < b.presence OR NOT b.unsupervised) AND a.since < b.until AND b.since < a.until
            AND slot = greatest(a.first_slot, b.first_slot)
    )"""

_PAIRS = """
    CREATE OR REPLACE TEMP TABLE pairs AS
    WITH activity AS (
        SELECT run, at_us FROM journal SEMI JOIN (FROM sides WHERE awaits IS NOT NULL) USING (run)
        WHERE kind = 'run_event' AND at_us BETWEEN $awaited_since AND $awaited_until
    ), readied AS (
        SELECT pair, place, presence, until, leaves, since AS ready FROM sides WHERE awaits IS NULL
        UNION ALL
        SELECT pair, place, presence, until, leaves, coalesce(at_us, until)
        FROM (FROM sides WHERE awaits IS NOT NULL) waiting
        ASOF LEFT JOIN activity ON activity.run = waiting.run AND at_us > awaits
    )
    SELECT place, presence, until, leaves, max(ready) OVER (PARTITION BY pair) AS since,
        ready = since AS arrives
    FROM readied QUALIFY since < until"""

_ALL_STEPS = f"FROM supervised_steps UNION ALL {_steps('pairs', 'place')}"

# Whoever collides when a collision starts began to at that instant; likewise at its end.
_TURNS = f"""
    CREATE OR REPLACE TEMP TABLE turns AS
    WITH turns AS MATERIALIZED (
        SELECT place, at_us, step FROM ({_crossings(_ALL_STEPS, "place", 1)}) JOIN due_nodes USING (place)
        WHERE at_us BETWEEN stale_since AND stale_until
    ), members AS (
        SELECT place, at_us, step, presence, causes FROM turns JOIN (
            SELECT place, presence, unnest([since, until]) AS at_us, unnest([1, -1]) AS step,
                unnest([arrives, leaves]) AS causes
            FROM pairs
        ) USING (place, at_us, step)
        UNION ALL
        SELECT place, at_us, step, presence, at_us IN (since, until) FROM (
            SELECT *, if(step = 1, at_us, at_us - 1) AS inside, inside // $slot AS slot
            FROM turns SEMI JOIN supervised_steps USING (place, at_us, step)
        ) JOIN {_SLOTTED} USING (place, slot)
        WHERE NOT unsupervised AND since <= inside AND inside < until
    )
    SELECT place, at_us, step,
        list_sort(list_distinct(list(run)))[:{MAX_LIST_LENGTH}] AS runs,
        list_sort(list_distinct(list(nullif(harness, ''))))[:{MAX_LIST_LENGTH}] AS harnesses,
        arg_max(presence, (causes, step = 1 OR NOT lapses, run_since, run)) AS cause,
        at_us > $now AND step = -1 AND bool_and(lapses OR NOT causes) AS waits
    FROM members JOIN presences ON presences.rowid = presence GROUP BY place, at_us, step"""

_COLLISIONS = f"""
    SELECT if(step = 1, 'collision_started', 'collision_ended') AS type,
        type || ':' || {fingerprint("node", "at_us")} AS id, 'graph_event' AS kind, at_us,
        {run_node("run")} AS "from", node AS "to", repo, branch, path, harness, run, "session", machine,
        if(path = '', [], [path]) AS paths, if(path = '', 'branch', 'file') AS scope, harnesses, runs,
        (step, node) AS ordinal
    FROM turns JOIN presences ON presences.rowid = cause WHERE NOT waits"""

_PART = """
    JOIN due_nodes ON node = "to"
    WHERE type IN ('collision_started', 'collision_ended') AND at_us BETWEEN stale_since AND stale_until
        AND at_us BETWEEN $earliest AND $latest"""


def derive_collisions(db: Database, presence_window: int, now: int) -> Callable[[], None]:
    """Derive the collisions on the nodes of the table `due_nodes` again, each within its stale times.

    It only reads the store, and gives the write.
    """
    values = {"now": now, "slot": max(HOUR, presence_window)}
    values["earliest"], values["latest"] = db.execute(
        "SELECT min(stale_since), max(stale_until) FROM due_nodes"
    ).fetchall()[0]
    for step in (_PRESENT, _SUPERVISED, _SIDES):
        run(db, step, values)
    values["awaited_since"], values["awaited_until"] = db.execute(
        "SELECT min(awaits), max(until) FROM sides"
    ).fetchall()[0]
    for step in (_PAIRS, _TURNS):
        run(db, step, values)
    store_collisions = compare(db, "derived", _COLLISIONS, _PART, values)
    db.execute("DROP TABLE present; DROP TABLE supervised_steps; DROP TABLE sides; DROP TABLE pairs")

    def store() -> None:
        store_collisions()
        db.execute("""
            DELETE FROM stale_nodes USING due_nodes
            WHERE stale_nodes.node = due_nodes.node AND since >= stale_since AND until <= stale_until;
            INSERT INTO stale_nodes
            SELECT node, at_us, at_us, 1, at_us FROM turns JOIN due_nodes USING (place) WHERE waits;
            DROP TABLE turns""")

    return store
