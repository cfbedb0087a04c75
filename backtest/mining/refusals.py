"""The calls that the person keeps refusing."""

from collections.abc import Sequence
from dataclasses import dataclass

from aggregates.journal import Span
from backtest.mining.features import invoked
from backtest.mining.peaks import LEAST_HITS, LONGEST_VALUE
from backtest.mining.score import FirstFires, binomial_tail
from backtest.mining.shapes import MEASURES, WINDOWS, Shape
from harness_policy.store.sql import Database, run, scalar

_LEAST_RUNS = 3
_LEAST_SHARE = 0.6
_LATEST = 5
_LUCK = 0.01
"""Shared among all sorts of call."""

_KEYS = ("invokes", "program", "changed_path", "flag", "tool")
"""Among equals, the earlier says more."""

# A mark's id is `<adapter>:<mark>:<call id>`. A tool whose approval is a message from the person is there to
# ask them, so "no" is only an answer.
_MARKS = """
    CREATE TEMP TABLE answers AS
    SELECT DISTINCT mark, regexp_replace(id, ':(refusal|user-message):', ':') AS id FROM journal
    WHERE mark IN ('refusal', 'user-message') AND time_us BETWEEN $since AND $until"""
_CALLS = """
    CREATE TEMP TABLE calls AS
    SELECT id, run, time_us, action, tool, programs, flags, changed_paths, {invoked} AS invoked,
        id IN (SELECT id FROM answers WHERE mark = 'refusal') AS refused
    FROM journal WHERE type = 'tool' AND run <> '' AND time_us BETWEEN $since AND $until
        AND (result <> 'denied' OR refused)
    QUALIFY NOT bool_or(id IN (SELECT id FROM answers WHERE mark <> 'refusal')) OVER (PARTITION BY tool)"""

# Reading, editing and running commands are an agent's whole work, so their tools are no candidates.
_SORTS = f"""
    WITH matches AS (
        SELECT id, run, time_us, action, refused, unnest(list_distinct(flatten([
            [{{key: 'invokes', value: v}} FOR v IN invoked],
            [{{key: 'program', value: v}} FOR v IN programs],
            [{{key: 'changed_path', value: v}} FOR v IN changed_paths],
            [{{key: 'flag', value: v}} FOR v IN flags IF v <> 'code-edit'],
            [{{key: 'tool', value: v}} FOR v IN [tool] IF action = 'other' AND v <> '']
        ])), recursive := true) FROM calls
    ), by_run AS (
        SELECT key, value, run, arg_min(refused, (time_us, id)) AS at_first FROM matches GROUP BY ALL
    ), by_action AS (
        SELECT action, count(*) AS all_calls, count(*) FILTER (refused) AS all_refused FROM calls GROUP BY ALL
    )
    SELECT key, value, refusals, matched, hits, runs, latest,
        (all_refused - own_refused + 1) / (all_calls - own_calls + 2), count(*) OVER ()
    FROM (
        SELECT key, value, coalesce(list(id ORDER BY time_us, id) FILTER (refused), []) AS refusals,
            count(*) AS matched, list_avg(arg_max(refused::INT, (time_us, id), {_LATEST})) AS latest
        FROM matches WHERE length(value) <= {LONGEST_VALUE} GROUP BY ALL
    ) JOIN (
        SELECT key, value, count(*) FILTER (at_first) AS hits, count(*) AS runs FROM by_run GROUP BY ALL
    ) USING (key, value) JOIN (
        SELECT key, value, sum(all_calls) AS all_calls, sum(all_refused) AS all_refused,
            sum(own_calls) AS own_calls, sum(own_refused) AS own_refused
        FROM (
            SELECT key, value, action, count(*) AS own_calls, count(*) FILTER (refused) AS own_refused
            FROM matches GROUP BY ALL
        ) JOIN by_action USING (action) GROUP BY ALL
    ) USING (key, value)
    WHERE runs >= {_LEAST_RUNS}"""


@dataclass(frozen=True)
class Refused:
    """A sort of call that is refused far more often than others."""

    shape: Shape
    refusals: list[str]
    """The ids of those calls, oldest first."""
    calls: int
    chance: float
    """The share of refusals among the other calls with its action."""


@dataclass(frozen=True)
class Refusals:
    """What the person refused in a span."""

    run_of: dict[str, str]
    """By the id of each refused call."""
    sorts: Sequence[Refused] = ()

    def hits(self, fires: FirstFires) -> dict[str, str]:
        """By run, the event of a rule's first fire, if that call was refused."""
        return {name: at for name, (_, at) in fires.items() if at.removeprefix("attempt:") in self.run_of}


def read_refusals(db: Database, span: Span) -> Refusals:
    """Its tables live on the cursor `db`. Luck is judged on each run's first call of a sort, since a person
    who refuses once often refuses the next few calls too.
    """
    run(db, _MARKS, vars(span))
    if not scalar(db, "SELECT count(*) FROM answers WHERE mark = 'refusal'"):
        return Refusals({})
    run(db, _CALLS.format(invoked=invoked(db)), vars(span))
    run_of = dict(db.execute("SELECT id, run FROM calls WHERE refused").fetchall())
    overall = len(run_of) / max(scalar(db, "SELECT count(*) FROM calls"), 1)
    found = []
    for key, value, refusals, calls, hits, runs, latest, others, tried in db.execute(_SORTS).fetchall():
        # Such a tool may be the only one with its action.
        chance = overall if key == "tool" else others
        if (
            len(refusals) >= LEAST_HITS
            and hits >= _LEAST_RUNS
            and min(len(refusals) / calls, hits / runs, latest) >= _LEAST_SHARE
            and binomial_tail(hits, runs, chance) <= _LUCK / tried
        ):
            shape = Shape((("type", "tool"), (key, value)), MEASURES[0], WINDOWS[0], 1)
            rank = calls - 2 * len(refusals), -value.count(" "), _KEYS.index(key), value
            found.append((rank, Refused(shape, refusals, calls, chance)))
    sorts: list[Refused] = []
    left = set(run_of)
    for _, each in sorted(found, key=lambda pair: pair[0]):
        if len(left.intersection(each.refusals)) >= LEAST_HITS:
            sorts.append(each)
            left.difference_update(each.refusals)
    return Refusals(run_of, sorts)
