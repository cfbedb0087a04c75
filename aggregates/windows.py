"""The five windowed aggregates, as SQL over a set of *subjects*: the rows at which they are read.

Every aggregate is one range sum. The selected rows become *entries*, each an amount at a position in
journal order; a subject reads its key's running total at its own position, less that before its window.
Sorting entries and subjects together answers all subjects at once.

`with_aggregates_at` gives the same values by joining instead of sorting. That would be quadratic for
many subjects, but for a few its plan is far smaller, and planning is most of what a small query costs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from aggregates.journal import Span
from aggregates.schema import ENTRY_KEYS, REPO_PATTERN, TYPES, seen_by
from harness_policy.times import DAY, NEVER

_OF_KIND = {repr(kind): seen_by(kind) for kind in TYPES}
_MOST_BUCKETS = 32
_SEQS_PER_INSTANT = 2**48
AFTER_EVENTS = _SEQS_PER_INSTANT - 1
"""The `seq` of a subject that comes after every row of its instant, as a tick does."""


@dataclass(frozen=True)
class Term:
    """One entry of a selector."""

    key: str
    value: str
    """SQL over the subject, aliased `e`. NULL makes the aggregate NULL. A kind is a quoted literal."""
    is_literal: bool


@dataclass(frozen=True)
class Window:
    """An aggregate call in SQL terms: what it computes, over which rows, and how far back."""

    function: str
    field: str | None
    selector: tuple[Term, ...]
    reset: tuple[Term, ...]
    length: int


def with_aggregates(subjects: str, windows: Sequence[Window], span: Span, first: int = 0) -> str:
    """A query for the rows of `subjects`, with the value of each window added as `a0`, `a1`, …, from `first`.

    `subjects` is a query with a unique integer `subject_id`, a `time_us` within `span`, a `seq`, and the
    columns that the terms read. The window of a subject holds the journal's rows in
    (time_us - length, time_us] that are not after (time_us, seq).
    """
    if not windows:
        return subjects
    values = "".join(f", v{index}.value AS a{index}" for index, _ in enumerate(windows, first))
    joins = "".join(
        f"\nLEFT JOIN ({_values(window, span)}) v{index} USING (subject_id)"
        for index, window in enumerate(windows, first)
    )
    return f"WITH subjects AS MATERIALIZED ({subjects})\nSELECT subjects.*{values} FROM subjects{joins}"


def may_reach(window: Window, least: int, span: Span) -> str:
    """SQL that is false for a subject `e` only where `window` is below `least`. No term may be NULL.

    Time is cut into buckets, and each key's rows are totalled over those that a window ending in a bucket
    can touch. Keys that share a hash are totalled together, which can only raise a total.
    """
    computed = [term for term in window.selector if not term.is_literal]
    keys = {f"k{index}": term.key for index, term in enumerate(computed)}
    wanted = keys | ({"value": window.field} if window.field else {})
    rows = selected_rows(window.selector, wanted, window.length, span, _adding(window), repeats=True)
    # Finer buckets overshoot the window less, which matters more the higher the threshold is.
    steps = 1 if window.function == "distinct" else min(least // 4 + 1, _MOST_BUCKETS)
    bucket = f"(time_us - {span.since - window.length}) // {window.length // steps + 1}"
    own = f"hash(hash({', '.join(term.value for term in computed) or '0'}), {bucket})"
    totals = f"SELECT hash({', '.join(keys) or '0'}) AS k, {bucket} AS bucket, {{}} FROM ({{}}) GROUP BY ALL"
    if window.function == "distinct":
        return f"""{own} IN (
            SELECT hash(k, bucket + step) FROM ({totals.format("value", rows)}),
                range({steps + 1}) steps(step)
            GROUP BY ALL HAVING count(DISTINCT value) >= {least})"""
    amount = "sum(abs(value::HUGEINT))" if window.function == "sum" else "count(*)"
    return f"""{own} IN (
        SELECT hash(k, unnest(generate_series(bucket, last))) FROM (
            SELECT k, bucket, least(lead(bucket) OVER line - 1, bucket + {steps}) AS last
            FROM ({totals.format(f"{amount} AS amount", rows)})
            WINDOW line AS (PARTITION BY k ORDER BY bucket)
            QUALIFY sum(amount) OVER (line RANGE {steps} PRECEDING) >= {least}))"""


def upper_bounds_query(window: Window, now: int) -> str:
    """A query for each combination of the computed keys, with a value that `window` stays at or below from
    `now` on, as long as no row is added."""
    computed = [term.key for term in window.selector if not term.is_literal]
    wanted = {f"k{index}": key for index, key in enumerate(computed)}
    rows = selected_rows(
        window.selector,
        wanted | ({"value": window.field} if window.field else {}),
        window.length,
        Span(now, NEVER),
    )
    if window.reset:
        # Its computed keys must be the selector's. A reset at `now` may come after some subjects of `now`.
        resets = selected_rows(window.reset, wanted, window.length, Span(now, now - 1))
        same = "".join(f" AND reset.{name} = r.{name}" for name in wanted)
        latest = f"SELECT {', '.join([*wanted, 'max(time_us) AS time_us'])} FROM ({resets}) GROUP BY ALL"
        rows = f"FROM ({rows}) r ANTI JOIN ({latest}) reset ON reset.time_us > r.time_us{same}"
    total = {"sum": "sum(greatest(value, 0))", "distinct": "count(DISTINCT value)"}.get(
        window.function, "count(*)"
    )
    return f"SELECT {', '.join([*wanted, total])} FROM ({rows}) GROUP BY ALL"


def counted_seqs(subjects: str, window: Window, span: Span, most: int | None) -> str:
    """A query for the rows behind `window`'s value at each of `subjects` whose selectors have no error.

    Its columns: `subject_id`; how many rows count; the seqs of the latest `most`, in journal order; the seq
    of the resetting row; and that of the latest row which only a window of twice the length would count.
    The selected rows are numbered for each key, so the work does not grow with the size of the windows.
    """
    twice = replace(window, function="count", field=None, length=2 * window.length)
    resets = _last_resets(twice, span) if window.reset else "SELECT subject_id, NULL FROM subjects"
    sound = " AND ".join(f"({term.value}) IS NOT NULL" for term in (*window.selector, *window.reset))
    first = "before + 1" if most is None else f"greatest(before, last - {most}) + 1"
    return f"""
        WITH subjects AS MATERIALIZED (SELECT * FROM ({subjects}) e WHERE {sound}),
        {_keyed(window.selector, twice, span)},
        numbered AS MATERIALIZED (
            SELECT k, seq, {position()} AS place,
                row_number() OVER (PARTITION BY k ORDER BY time_us, seq) AS n
            FROM selected
        ),
        bounds AS (
            SELECT subject_id, k, last_reset::HUGEINT AS last_reset, {position()} AS own,
                {_window_start(window.length)} AS opens, {_window_start(2 * window.length)} AS horizon
            FROM probes JOIN ({resets}) resets(subject_id, last_reset) USING (subject_id)
        ),
        ranges AS MATERIALIZED (
            SELECT subject_id, b.k, coalesce(low.n, 0) AS before, coalesce(high.n, 0) AS last,
                if(last_reset >= opens, (last_reset & {AFTER_EVENTS})::BIGINT, NULL) AS reset_seq,
                if(low.place > greatest(horizon, last_reset), low.seq, NULL) AS expired_seq
            FROM (SELECT *, greatest(opens, last_reset) AS edge FROM bounds) b
            ASOF LEFT JOIN numbered low ON b.k = low.k AND b.edge >= low.place
            ASOF LEFT JOIN numbered high ON b.k = high.k AND b.own >= high.place
        ),
        listed AS (
            SELECT subject_id, list(seq ORDER BY n) AS seqs
            FROM (SELECT subject_id, k, unnest(generate_series({first}, last)) AS n FROM ranges)
            JOIN numbered USING (k, n) GROUP BY subject_id
        )
        SELECT subject_id, last - before, coalesce(seqs, []), reset_seq, expired_seq
        FROM ranges LEFT JOIN listed USING (subject_id)"""


def _window_start(length: int) -> str:
    """The position just before the first row that a subject's window can hold."""
    return position(f"time_us - {length} + 1", "0")


def position(time: str = "time_us", seq: str = "seq") -> str:
    """One number that sorts as (time, seq) does. No row has seq 0, so that comes before its instant."""
    return f"(({time})::HUGEINT * {_SEQS_PER_INSTANT} + {seq})"


def _values(window: Window, span: Span) -> str:
    """(subject_id, value) for each subject whose selector has no error."""
    before, probes = f"{_window_start(window.length)} - 1", "probes"
    if window.function == "count_since":
        probes = f"probes JOIN ({_last_resets(window, span)}) USING (subject_id)"
        before = f"greatest({before}, last_reset)"
    if window.function == "distinct":
        entries, ends = _distinct_entries(window, span), f"{position()}, true"
    else:
        entries, ends = _amounts(window, span), f"unnest([{position()}, {before}]), unnest([true, false])"
    total = "sum(if(is_own, total, -total))"
    value = f"{total} > 0" if window.function == "exists" else f"TRY_CAST({total} AS BIGINT)"
    return f"""
        WITH {_keyed(window.selector, window, span)}
        SELECT subject_id, {value} AS value FROM (
            SELECT subject_id, is_own, sum(amount) OVER (PARTITION BY k ORDER BY place) AS total FROM (
                SELECT k, amount, NULL AS subject_id, place, NULL AS is_own FROM ({entries})
                UNION ALL
                SELECT k, 0, subject_id, {ends} FROM {probes}
            )
        ) WHERE subject_id IS NOT NULL GROUP BY subject_id"""


def _keyed(selector: Sequence[Term], window: Window, span: Span) -> str:
    """The relations `probes` (the subjects) and `selected` (the rows that any of them may count).

    Both carry `k`, a small number for each combination of the selector's computed values. Rows with a
    combination, or at a time, that no subject asks for drop out before anything is sorted.
    """
    computed = [term for term in selector if not term.is_literal]
    names = [f"k{index}" for index in range(len(computed))]
    asked = "".join(f", {term.value} AS {name}" for term, name in zip(computed, names, strict=True))
    same_key = " AND ".join(f"r.{name} = keys.{name}" for name in names) or "true"
    wanted = {name: term.key for term, name in zip(computed, names, strict=True)}
    if window.field:
        wanted["value"] = window.field
    repeats = window.function in ("exists", "distinct")
    rows = selected_rows(selector, wanted, window.length, span, _adding(window), repeats)
    return f"""
        asked AS NOT MATERIALIZED (SELECT subject_id, time_us, seq{asked} FROM subjects e),
        keys AS MATERIALIZED (
            SELECT (row_number() OVER ())::INTEGER AS k, *
            FROM (SELECT {"".join(f"{name}, " for name in names)}min(time_us) AS since, max(time_us) AS until
                  FROM asked GROUP BY ALL)
        ),
        probes AS NOT MATERIALIZED (SELECT k, subject_id, time_us, seq FROM asked r JOIN keys ON {same_key}),
        selected AS NOT MATERIALIZED (
            SELECT k, r.* FROM ({rows}) r JOIN keys ON {same_key}
            WHERE r.time_us BETWEEN keys.since - {window.length} AND keys.until
        )"""


def _adding(window: Window) -> list[str]:
    """Conditions that drop the rows which add nothing to a sum."""
    return [f'"{window.field}" <> 0'] if window.function == "sum" else []


def selected_rows(
    selector: Sequence[Term],
    wanted: dict[str, str],
    length: int,
    span: Span,
    also: Sequence[str] = (),
    repeats: bool = False,
) -> str:
    """The rows in reach that match the literal terms, once for each entry of the lists that are wanted.

    `repeats` lets an entry that a list has twice count twice, which is quicker.
    """
    conditions = [f"time_us > {span.since - length}", f"time_us <= {span.until}", *also]
    conditions += [condition(term) for term in selector if term.is_literal]
    picked = "".join(f', "{ENTRY_KEYS.get(key, key)}" AS {name}' for name, key in wanted.items())
    rows = f"SELECT time_us, seq{picked} FROM journal WHERE {' AND '.join(conditions)}"
    for name, key in wanted.items():
        if key in ENTRY_KEYS:
            entries = name if repeats else f"list_distinct({name})"
            rows = f"SELECT * EXCLUDE ({name}), unnest({entries}) AS {name} FROM ({rows})"
    return rows


def condition(term: Term) -> str:
    """SQL for whether a journal row matches a term that has one value for all subjects."""
    if term.key == REPO_PATTERN:
        return f"regexp_matches(repo, {term.value})"
    if term.key in ENTRY_KEYS:
        return f"list_contains({ENTRY_KEYS[term.key]}, {term.value})"
    return _OF_KIND[term.value] if term.key == "kind" else f'"{term.key}" = {term.value}'


def _amounts(window: Window, span: Span) -> str:
    """Entries for the aggregates that add up: 1 for each row, or the value of its field."""
    amount = "value" if window.function == "sum" else "1"
    each = f"SELECT k, {position()} AS place, {amount} AS amount FROM selected"
    if window.function == "count_since" or span.until - span.since >= window.length // 2:
        return each
    # The span is short beside the window, so most rows count for every subject: total those unsorted.
    settled = f"time_us > {span.until - window.length} AND time_us < {span.since}"
    return f"""
        {each} WHERE time_us >= {span.since}
        UNION ALL {each} WHERE time_us <= {span.until - window.length}
        UNION ALL SELECT k, {position(str(span.since), "0")}, sum({amount})
                  FROM selected WHERE {settled} GROUP BY k"""


def _distinct_entries(window: Window, span: Span) -> str:
    """+1 where a value enters the window, and -1 where its last sighting leaves it.

    Of the sightings before the span, only each value's latest can matter.
    """
    return f"""
        WITH sightings AS (
            SELECT k, value, time_us, min(seq) AS seq FROM selected
            WHERE time_us >= {span.since} AND value::VARCHAR <> '' GROUP BY ALL
            UNION ALL
            SELECT k, value, max(time_us), 1 FROM selected
            WHERE time_us < {span.since} AND value::VARCHAR <> '' GROUP BY ALL
        ),
        stays AS MATERIALIZED (
            SELECT k, time_us, seq,
                coalesce(time_us - lag(time_us) OVER same >= {window.length}, true) AS enters,
                coalesce(lead(time_us) OVER same - time_us >= {window.length}, true) AS leaves
            FROM sightings WINDOW same AS (PARTITION BY k, value ORDER BY time_us)
        )
        SELECT k, {position()} AS place, 1 AS amount FROM stays WHERE enters
        UNION ALL
        SELECT k, {position(f"time_us + {window.length}", "0")}, -1 FROM stays
        WHERE leaves AND time_us <= {span.until - window.length}"""


def _last_resets(window: Window, span: Span) -> str:
    """(subject_id, last_reset): the position of the latest row that matches `reset`, or NULL."""
    return f"""
        WITH {_keyed(window.reset, window, span)}
        SELECT subject_id, place AS last_reset
        FROM (SELECT k, subject_id, {position()} AS own FROM probes) p
        ASOF LEFT JOIN (SELECT k, {position()} AS place FROM selected) r ON p.k = r.k AND own >= place"""


MOST_SUBJECTS = 100

_TOTALS = {
    "count": "coalesce(sum(r.amount), 0)::BIGINT",
    "sum": "TRY_CAST(coalesce(sum(r.amount), 0) AS BIGINT)",
    "exists": "count(r.seq) > 0",
    "distinct": "count(DISTINCT nullif(r.value::VARCHAR, ''))",
    "count_since": "count(r.seq)",
}


def with_aggregates_at(subjects: str, windows: Sequence[Window], now: int) -> str:
    """`subjects` is as for `with_aggregates`, with `now` as every row's time."""
    asking = subjects
    for index, window in enumerate(windows):
        rows, joins = _rows(window.selector, window.field, window.length, now, _asked_for(window, asking))
        if window.reset:
            resets, follows = _rows(window.reset, None, window.length, now)
            subjects = f"""SELECT e.*, max(r.place) AS reset{index} FROM ({subjects}) e
                           LEFT JOIN ({_placed(resets, now)}) r ON {follows} GROUP BY ALL"""
            rows, joins = _placed(rows, now), f"{joins} AND r.place > coalesce(e.reset{index}, 0)"
        else:
            rows = _totalled(rows, window, now)
        computed = [term.value for term in (*window.selector, *window.reset) if not term.is_literal]
        sound = " AND ".join(f"({value}) IS NOT NULL" for value in computed) or "true"
        subjects = f"""SELECT e.*, if(bool_and({sound}), {_TOTALS[window.function]}, NULL) AS a{index}
                       FROM ({subjects}) e LEFT JOIN ({rows}) r ON {joins} GROUP BY ALL"""
    return subjects


def _asked_for(window: Window, subjects: str) -> list[str]:
    """Conditions that drop the rows of other keys early. Only a long window repays planning them."""
    return [
        f'"{term.key}" IN (SELECT {term.value} FROM ({subjects}) e)'
        for term in window.selector
        if window.length > DAY and not term.is_literal and term.key not in ENTRY_KEYS
    ]


def _rows(
    selector: Sequence[Term], field: str | None, length: int, now: int, also: Sequence[str] = ()
) -> tuple[str, str]:
    """The selected rows, and the condition on which a row `r` counts for a subject `e`."""
    computed = {f"k{index}": term for index, term in enumerate(selector) if not term.is_literal}
    wanted = {name: term.key for name, term in computed.items()} | ({"value": field} if field else {})
    joins = ["r.seq <= e.seq", *(f"r.{name} = {term.value}" for name, term in computed.items())]
    return selected_rows(selector, wanted, length, Span(now, now), also), " AND ".join(joins)


def _order(now: int) -> str:
    """Earlier rows come before every subject, whatever their seq."""
    return f"if(time_us < {now}, 0, seq) AS seq"


def _placed(rows: str, now: int) -> str:
    return f"SELECT * EXCLUDE (seq), {_order(now)}, {position()} AS place FROM ({rows})"


def _totalled(rows: str, window: Window, now: int) -> str:
    """One row for all the earlier rows of a key, or for `distinct` of a key and value."""
    summed = window.function == "sum"
    ordered = f"SELECT * EXCLUDE (time_us, seq), {_order(now)} FROM ({rows})"
    kept = "* EXCLUDE (value)" if summed else "*"
    return f"SELECT {kept}, {'sum(value)' if summed else 'count(*)'} AS amount FROM ({ordered}) GROUP BY ALL"
