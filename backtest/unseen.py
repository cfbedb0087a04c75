"""The calls of a span that a rule could not judge, since the history lacks their text or their start."""

from aggregates.command_text import text_access
from aggregates.schema import seen_by
from backtest.results import Unseen
from backtest.totals import SpanTotals
from harness_policy.store.sql import Database
from policy_engine.cel.program import Program

_IN_SPAN = "time_us BETWEEN $since AND $until"

# By number, since a native start and its result need not share an id. A start may precede the span.
_WITHOUT_START = """
    SELECT coalesce(sum(lacking), 0) FROM (
        SELECT least(count(*) FILTER (type = 'tool' AND time_us >= $since),
            count(*) FILTER (type = 'tool') - count(*) FILTER (type <> 'tool')) AS lacking
        FROM journal WHERE type IN ('tool', 'attempt', 'call') AND time_us <= $until GROUP BY "session"
    ) WHERE lacking > 0"""

# A shell call always has text. Another may have no short input, so it lacks text only in a run that has none
# where some was to be expected.
_WITHOUT_TEXT = f"""
    SELECT coalesce(sum(lacking), 0) FROM (
        SELECT count(*) FILTER (is_bare AND is_shell)
            + if(bool_and(is_bare) AND bool_or(is_shell OR tells),
                count(*) FILTER (NOT is_shell AND ({{could_have}})), 0) AS lacking
        FROM (
            SELECT run, action, len(commands) + len(args) = 0 AS is_bare,
                origin IN ('native', 'forwarded') OR action <> 'other' OR tool ^@ 'mcp__' AS tells,
                len(programs) > 0 AND NOT regexp_matches(programs[1], '^(skill|agent):') AS is_shell
            FROM journal WHERE {_IN_SPAN} AND {{calls}}
        ) GROUP BY run)"""


def unseen_calls(db: Database, program: Program, totals: SpanTotals) -> Unseen | None:
    without_start = totals.of(db, _WITHOUT_START) if program.kind == "call" else 0
    without_text = 0
    if program.text_fields:
        types = program.needs[0].get("type", {"tool"})
        of_runs = "type = 'tool'" if "tool" in types else "type = 'attempt'"
        query = _WITHOUT_TEXT.format(
            calls=seen_by("call") if program.kind == "call" else of_runs,
            could_have="true" if "args" in program.text_fields else "action IN ('', 'exec', 'verify')",
        )
        without_text = totals.of(db, query)
    if not without_start and not without_text:
        return None
    withheld = bool(without_text) and text_access(db) == "hidden"
    return Unseen(without_text=without_text, without_start=without_start, withheld=withheld)
