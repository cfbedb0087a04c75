"""Why a rule was silent, and what its evaluation errors were."""

from collections.abc import Mapping

from aggregates.journal import Span
from aggregates.schema import TYPES
from backtest.explain.conditions import evaluate_at
from backtest.explain.evidence import row_at
from backtest.results import ErrorExample, Missing
from fleet_memory.agents.table import agent_titles
from harness_policy.store.sql import Database, run
from policy_engine.cel.program import Program
from policy_engine.cel.tree import fields_read
from policy_engine.evaluation.matches import Match

_TRANSCRIPTS = f"{agent_titles('and')} transcripts bring them: run `harness ingest`."
_SUPERVISOR = "Transcripts never have them: ingest native events from whatever supervises your agents."
_SOURCES = {
    "loop_stopped": _SUPERVISOR,
    "fact_event": "They come when facts are recorded: see `harness facts`.",
    "graph_event": "They are derived from calls that read or edit a repo's files: run `harness ingest`.",
}
_SUPERVISOR_FIELDS = ("outcome", "cause_digest", "exit_code", "cost_cents", "trigger")


def missing_events(db: Database, program: Program, span: Span) -> Missing | None:
    """What the journal lacks for the rule to have had a chance. A fleet that behaved well lacks nothing."""
    if program.kind == "tick":
        return None
    need = program.needs[0]
    kinds = need["kind"]
    possible = need.get("type", frozenset()).intersection(TYPES[program.kind])
    if "type" in need and not possible:
        return None  # No journal would do: the rule is at fault, and has a warning that says so.
    # Collisions and attempts are absent from a calm history too, so only their raw material is needed.
    types = {"tool" if name == "attempt" else name for name in possible}
    if program.kind == "graph_event":
        types = set()
    if not _has_rows(db, span, {"kind": kinds, "type": frozenset(types)}):
        sort = " or ".join(sorted(types)) or program.kind
        source = _SOURCES.get(sort) or (_SUPERVISOR if _supervised(program) else _TRANSCRIPTS)
        return Missing(events=f"{sort} events" if types else f"{sort} rows", source=source)
    for name in _supervised(program):
        if not _has_rows(db, span, {}, f"\"{name}\"::VARCHAR NOT IN ('', '0')"):
            return Missing(events=f"events with their {name} set", source=_SUPERVISOR)
    return None


def _supervised(program: Program) -> list[str]:
    """The fields that the rule reads and that only a supervisor sets."""
    named = {*fields_read(program.root), *(call.field for call in program.aggregates)}
    named.update(key for call in program.aggregates for key, _ in call.selector)
    return [name for name in _SUPERVISOR_FIELDS if name in named]


def _has_rows(db: Database, span: Span, among: Mapping[str, frozenset[str]], condition: str = "true") -> bool:
    choices = {name: sorted(values) for name, values in among.items() if values}
    tests = "".join(f' AND list_contains(${name}, "{name}")' for name in choices)
    query = f"SELECT 1 FROM journal WHERE time_us BETWEEN $since AND $until AND {condition}{tests} LIMIT 1"
    return bool(run(db, query, {**choices, **vars(span)}).fetchall())


def error_example(db: Database, program: Program, error: Match) -> ErrorExample:
    """The innermost part of the expression that gave an error at this row."""
    time, seq = error[:2]
    failure = next(filter(None, evaluate_at(db, program, time, seq).failures))
    row = row_at(db, time, seq)
    return ErrorExample(event_id=row.event["id"], at=row.at, **failure.model_dump())
