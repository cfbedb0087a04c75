"""How high every shape gets in every run: one query for each measure, over all its selectors and windows.

The result is the temporary table `peaks`. It only guides the search: what is reported of a rule comes from
the evaluator.
"""

import json
from collections import Counter
from collections.abc import Sequence
from random import Random

from aggregates.schema import ENTRY_KEYS
from backtest.mining.endings import BAD_OUTCOMES, RunEndings
from backtest.mining.features import ONE_EVENT_KEYS, invoked
from backtest.mining.shapes import MEASURES, WINDOWS, Measure, Terms
from harness_policy.store.sql import Database, run
from harness_policy.times import SECOND

LEAST_LEAD = 5 * SECOND
"""Anything closer to an ending is a part of it."""
LEAST_HITS = 5
LEAST_RECALL = 0.1

_SAMPLED_ROWS = 60_000
_SAMPLED_ROWS_PER_ENDING = 15_000
_FEWEST_SAMPLED_RUNS = 60
_MOST_SELECTORS = 300
"""Those that most often precede bad endings are kept."""
LONGEST_VALUE = 150
"""Twice this many characters fit in an expression, however they are escaped."""

_TROUBLE = "result IN ('failed', 'denied')"
_LISTS = {**ENTRY_KEYS, "invokes": "invoked", "changed_path": "changed_paths"}
_RESETS = [measure for measure in MEASURES if measure.reset]


def _holds(terms: Terms) -> str:
    """Only for the product's own terms; values from the journal never enter SQL."""
    return " AND ".join(f"{key} = '{value}'" for key, value in terms)


_RESETS_SO_FAR = ", ".join(
    f"count(*) FILTER ({_holds(measure.reset)}) OVER along AS reset{i}" for i, measure in enumerate(_RESETS)
)

# `known` and `had` have a bit for each ending; `ends` has their times.
_SAMPLE = """
    CREATE TEMP TABLE sample AS SELECT unnest(from_json($runs, '[{
        "run": "VARCHAR", "number": "INT", "weight": "DOUBLE",
        "known": "INT", "had": "INT", "ends": "BIGINT[]"
    }]'), recursive := true)"""

# `early` has a bit for each ending that is still to come. Runs outside the sample have no weight, and lend
# only the rows that a count over their harness needs.
_STEPS = f"""
    CREATE TEMP TABLE steps AS
    SELECT row_number() OVER () AS step, number AS run, weight > 0 AS scored, time_us, type, action, result,
        tool, digest, path, paths, programs, flags, mark, "trigger", outcome, tokens, harness, model,
        changed_paths, {{invoked}} AS invoked,
        list_sum(list_transform(ends, lambda at_us, i: if(time_us <= at_us - {LEAST_LEAD}, 1 << (i - 1), 0)))
            ::INT AS early,
        {_RESETS_SO_FAR}
    FROM journal JOIN sample USING (run)
    WHERE kind = 'run_event' AND time_us BETWEEN $since AND $until AND type <> 'loop_stopped'
        AND (weight > 0 OR {_TROUBLE} OR type = 'closed')
    WINDOW along AS (PARTITION BY number ORDER BY time_us, seq ROWS UNBOUNDED PRECEDING)"""


def _each(key: str, action: str = "''") -> str:
    return f"list_transform({_LISTS[key]}, lambda v: {{key: '{key}', value: v, action: {action}}})"


def _one(key: str) -> str:
    return f"""{{key: '{key}', value: "{key}", action: ''}}"""


# Every selector that each row would match. Those that precede enough bad endings are kept.
_CHOICES = f"""
    CREATE TEMP TABLE choices AS
    SELECT step, run, scored, early, type, key, value, action, result FROM (
        SELECT step, run, scored, early, type, subject.*,
            unnest(list_distinct(['', if({_TROUBLE}, result, '')])) AS result
        FROM (
            SELECT step, run, scored, early, type, result, unnest(list_distinct(flatten([
                [{{key: '', value: '', action: ''}}, {{key: '', value: '', action: action}}],
                [{", ".join(map(_one, ("tool", "digest", "mark", "trigger", "model")))}],
                {_each("program")}, {_each("flag")}, {_each("path")}, {_each("path", "action")},
                {", ".join(map(_each, ONE_EVENT_KEYS))}
            ]))) AS subject
            FROM steps WHERE type <> 'closed'
        ) WHERE length(subject.value) <= {LONGEST_VALUE}
            AND if(subject.key = '', type = 'tool', subject.value <> '')
    ) WHERE scored OR result <> ''"""

_SELECTORS = f"""
    CREATE TEMP TABLE selectors AS
    SELECT (row_number() OVER (ORDER BY reach DESC, type, key, value, action, result) - 1)::INT AS selector, *
    FROM (
        SELECT type, key, value, action, result, max(runs / total) AS reach FROM (
            SELECT type, key, value, action, result, bit, total, sum(weight) AS runs
            FROM (
                SELECT type, key, value, action, result, run AS number, bit_or(early) AS early
                FROM choices WHERE scored AND early > 0 GROUP BY ALL
            ) JOIN sample USING (number) JOIN totals ON early & bit > 0
            GROUP BY ALL HAVING count(*) >= {LEAST_HITS} AND runs >= {LEAST_RECALL} * total
        ) GROUP BY ALL
    ) QUALIFY selector < {_MOST_SELECTORS}"""

_TOTALS = """
    CREATE TEMP TABLE totals AS
    SELECT bit, sum(weight) AS total FROM sample, (SELECT (1 << range)::INT AS bit FROM range($endings))
    WHERE had & bit > 0 GROUP BY bit"""

_ENTRIES = f"""
    CREATE TEMP TABLE entries AS
    SELECT step, selector, type = 'tool' AND key IN ('', 'tool') AS broad, result <> '' AS trouble,
        key NOT IN {ONE_EVENT_KEYS} AS countable
    FROM choices JOIN selectors USING (type, key, value, action, result)"""


def measure_peaks(
    db: Database, runs: Sequence[RunEndings], endings: Sequence[str], until: int
) -> list[Terms]:
    """Fill `sample`, `totals` and `peaks`, and return the selectors. Ending `i` has the bit `1 << i`."""
    values = {
        "runs": json.dumps(_sample(runs, endings)),
        "endings": len(endings),
        "since": runs[0].start,
        "until": until,
    }
    steps = _STEPS.format(invoked=invoked(db))
    for step in (_SAMPLE, _TOTALS, steps, _CHOICES, _SELECTORS, _ENTRIES, "DROP TABLE choices"):
        run(db, step, values)
    rows = db.execute("SELECT type, key, value, action, result FROM selectors ORDER BY selector").fetchall()
    selectors = [
        tuple(
            term for term in (("type", kind), ("action", action), (key, value), ("result", result)) if term[1]
        )
        for kind, key, value, action, result in rows
    ]
    db.execute("""CREATE TEMP TABLE peaks (
        measure TINYINT, selector SMALLINT, run INT, early INT, "window" TINYINT, peak BIGINT)""")
    for number, measure in enumerate(MEASURES):
        db.execute(f"INSERT INTO peaks {_peaks(number, measure, len(selectors))}")
    return [*selectors, *((("type", "closed"), ("outcome", outcome)) for outcome in BAD_OUTCOMES)]


def _sample(runs: Sequence[RunEndings], endings: Sequence[str]) -> list[dict[str, object]]:
    """A run's weight is the number of runs that it stands for. Rare endings are kept whole."""
    counts: Counter[str] = Counter()
    rows: Counter[str] = Counter()
    for each in runs:
        for group in ("all", *each.ended):
            counts[group] += 1
            rows[group] += each.rows
    shares = {
        group: max(
            (_SAMPLED_ROWS if group == "all" else _SAMPLED_ROWS_PER_ENDING) / rows[group],
            _FEWEST_SAMPLED_RUNS / counts[group],
        )
        for group in counts
    }
    random, sample = Random(0), []
    for number, each in enumerate(runs):
        share = min(1, max(shares[group] for group in ("all", *each.ended)))
        sample.append(
            {
                "run": each.name,
                "number": number,
                "weight": 1 / share if random.random() < share else 0,
                "known": sum(1 << i for i, name in enumerate(endings) if name in each.chances),
                "had": sum(1 << i for i, name in enumerate(endings) if name in each.ended),
                "ends": [each.ended.get(name, 0) for name in endings],
            }
        )
    return sample


def _peaks(number: int, measure: Measure, drawn_selectors: int) -> str:
    keys, amount = list(measure.keys), "count(*)"
    conditions = [f"{key} <> ''" for key in keys if key != "run"]
    value = "NULL"
    if measure.breadth == "closes":
        outcomes = ", ".join(f"({drawn_selectors + i}, '{name}')" for i, name in enumerate(BAD_OUTCOMES))
        source = f"""(
            SELECT * REPLACE (scored AND type = 'opened' AS scored)
            FROM steps, (VALUES {outcomes}) bad(selector, wanted)
            WHERE type = 'opened' OR outcome = wanted)"""
        value, amount = "(type = 'closed')::INT", "sum(value)"
    else:
        source = "entries JOIN steps USING (step)"
        conditions += {"any": ["scored"], "broad": ["scored", "broad"], "trouble": ["trouble"]}[
            measure.breadth
        ]
        conditions += ["countable"] * (measure.breadth != "any")
    if measure.function == "sum":
        value, amount = measure.field, "sum(value)"
    elif measure.function == "distinct":
        entries = ENTRY_KEYS.get(measure.field) or f"list_filter([{measure.field}], lambda v: v <> '')"
        value, amount = f"hash(unnest({entries}))", "count(DISTINCT value)"
    elif measure.reset:
        keys.append(f"reset{_RESETS.index(measure)}")
        conditions.append(f"NOT ({_holds(measure.reset)})")
    # What no aggregate can select has only happened or not.
    most = "if(bool_and(countable), max(w{0}), 1)" if measure.breadth == "any" else "max(w{0})"
    countable = "countable, " * (measure.breadth == "any")
    readings = ", ".join(
        f"{amount} OVER (along RANGE {length - 1} PRECEDING) AS w{i}" for i, length in enumerate(WINDOWS)
    )
    return f"""
        FROM (
            SELECT {number}, selector, run, early, unnest(range({len(WINDOWS)})),
                unnest([{", ".join(most.format(i) for i in range(len(WINDOWS)))}]) AS peak
            FROM (
                SELECT selector, run, early, scored, {countable}{readings} FROM (
                    SELECT selector, run, early, scored, {countable}time_us, {value} AS value,
                        hash(selector, {", ".join(keys)}) AS part
                    FROM {source} WHERE {" AND ".join(conditions)}
                ) WINDOW along AS (PARTITION BY part ORDER BY time_us)
            ) WHERE scored GROUP BY selector, run, early
        ) WHERE peak BETWEEN 1 AND {2**53}"""
