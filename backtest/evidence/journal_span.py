"""Naming a span of the journal by its content. Packets hold these digests, so the recipe never changes.

The rows of one UTC day that agree in the `SHARED` fields are a group. A group's digest is the SHA-256 of
those fields and then of its rows' times and `OWN` fields, sorted; hashing what rows share only once halves
the work. A day's digest is that of its groups' digests, sorted, and the span's that of its days', in order.
Only SHA-256, decimal numbers and byte order go into it, none of which a DuckDB release can change.
"""

from hashlib import sha256

from aggregates.journal import Span
from aggregates.schema import FIELDS
from aggregates.slices import cut
from aggregates.sql import Database, columns, run
from aggregates.times import DAY, to_datetime
from backtest.evidence.packet import JournalSpan
from policy_engine.rules.rule import Rule

SHARED = (
    "kind", "type", "harness", "run", "adapter", "repo", "branch", "session", "unsupervised", "tool",
    "action", "result", "is_error", "programs", "flags", "mark", "trigger", "outcome", "reason",
    "cause_digest", "exit_code", "cost_cents", "duration_ms", "edge", "from", "to", "scope", "harnesses",
    "runs", "fact", "fact_kind", "predicate", "status", "previous_status", "stance", "subject", "untrusted",
)  # fmt: skip
OWN = ("id", "tokens", "digest", "path", "paths")

_ROWS_AT_ONCE = 500_000


def reach_of(rule: Rule, span: Span) -> Span:
    """`span`, and before it the rows that the rule's longest window can hold."""
    longest = max((call.window for call in rule.program.aggregates), default=1)
    return Span(span.since - longest + 1, span.until)


def digest_span(db: Database, span: Span) -> JournalSpan:
    query = f"""
        SELECT sum(rows), sha256(array_to_string(list_sort(list(hash)), '')) FROM (
            SELECT time_us // {DAY} AS day, count(*) AS rows, sha256(concat(
                {_encoded(SHARED)},
                array_to_string(list_sort(list(concat(time_us, ',', {_encoded(OWN)}))), '')
            )) AS hash
            FROM journal WHERE time_us >= $since AND time_us < $before GROUP BY day, {columns(SHARED)}
        ) GROUP BY day ORDER BY day"""
    midnights = {part.since // DAY * DAY for part in cut(db, span, _ROWS_AT_ONCE)}
    starts = [span.since, *sorted(each for each in midnights if each > span.since)]
    days = [
        day
        for since, before in zip(starts, [*starts[1:], span.until + 1], strict=True)
        for day in run(db, query, {"since": since, "before": before}).fetchall()
    ]
    return JournalSpan(
        since=to_datetime(span.since),
        until=to_datetime(span.until),
        rows=sum(rows for rows, _ in days),
        sha256=sha256("".join(digest for _, digest in days).encode()).hexdigest(),
    )


def _encoded(names: tuple[str, ...]) -> str:
    """Arguments for `concat`. Texts and lists start with their length, so no two rows are spelt alike."""
    forms = {
        "string": "strlen({0}), ':', {0}",
        "int": "{0}, ','",
        "bool": "if({0}, '1,', '0,')",
        "list": "len({0}), ',', array_to_string([concat(strlen(x), ':', x) FOR x IN {0}], '')",
    }
    return ", ".join(forms[FIELDS[name].type].format(f'"{name}"') for name in names)
