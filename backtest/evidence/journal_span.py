"""Naming a span of the journal by its content. Packets hold these digests, so the recipe never changes."""

from hashlib import sha256

from aggregates.journal import Span
from aggregates.slices import cut
from aggregates.sql import Database, run
from aggregates.times import MINUTE, to_datetime
from backtest.evidence.packet import JournalSpan
from policy_engine.rules.rule import Rule

TEXTS = (
    "id", "kind", "type", "harness", "run", "adapter", "repo", "branch", "session", "tool", "action",
    "result", "digest", "path", "mark", "trigger", "outcome", "reason", "cause_digest", "edge", "from", "to",
    "scope", "fact", "fact_kind", "predicate", "status", "previous_status", "stance", "subject",
)  # fmt: skip
NUMBERS = ("unsupervised", "tokens", "is_error", "exit_code", "cost_cents", "duration_ms", "untrusted")
LISTS = ("paths", "programs", "flags", "harnesses", "runs")


def reach_of(rule: Rule, span: Span) -> Span:
    """`span`, and before it the rows that the rule's longest window can hold."""
    longest = max((call.window for call in rule.program.aggregates), default=1)
    return Span(span.since - longest + 1, span.until)


def digest_span(db: Database, span: Span) -> JournalSpan:
    whole, rows = sha256(), 0
    for part in cut(db, span, 250_000):
        for count, digest in run(db, _MINUTES, vars(part)).fetchall():
            whole.update(digest.encode())
            rows += count
    return JournalSpan(
        since=to_datetime(span.since), until=to_datetime(span.until), rows=rows, sha256=whole.hexdigest()
    )


_ROW = ", ".join(
    [
        "time_us",
        *(f'"{n}"' for n in TEXTS),
        *(f'"{n}"::BIGINT' for n in NUMBERS),
        *(f"array_to_string({n}, chr(30))" for n in LISTS),
    ]
)
_MINUTES = f"""
    SELECT count(*), sha256(string_agg(line, '' ORDER BY line)) FROM (
        SELECT time_us // {MINUTE} AS minute, concat_ws(chr(31), {_ROW}) AS line
        FROM journal WHERE time_us BETWEEN $since AND $until
    ) GROUP BY minute ORDER BY minute"""
