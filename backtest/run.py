"""Replaying rules over a span of the journal, and why one was silent. Nothing is written, or acted on."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Lock
from typing import TypeVar

from aggregates.journal import Span, count_rows, cut
from aggregates.schema import TYPES, seen_by
from backtest.explain.conditions import evaluate_at, source_of
from backtest.explain.evidence import row_at
from backtest.fires import add_holds, count_interruptions, describe_fires, read_run_ends
from backtest.results import Backtest, Baseline, ErrorExample, Missing, RuleBacktest
from backtest.sweep import describe_sweep, variants_to_try
from backtest.totals import SpanTotals
from backtest.unseen import unseen_calls
from fleet_memory.agents.table import agent_titles
from fleet_memory.derive.lookups import unpriced_models
from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database, run, scalar
from harness_policy.times import format_duration, to_datetime
from policy_engine.cel.program import Program, fields_named
from policy_engine.evaluation.candidates import ROWS_TO_NARROW
from policy_engine.evaluation.matches import Match, Scope, cooldown_scope
from policy_engine.evaluation.plan import rows_of
from policy_engine.evaluation.replay import replay
from policy_engine.levels import effective_level, is_enforced
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import RuleCheck
from policy_engine.rules.rule import Rule

_Result = TypeVar("_Result")

MAX_FIRES = 500_000
"""Of all the rules together. Each takes some kilobytes, in the service's own memory when that runs."""


class _Allowance:
    def __init__(self) -> None:
        self._fires = Counter[str]()
        self._lock = Lock()

    def spend(self, rule: Rule, fires: int) -> None:
        with self._lock:
            self._fires[rule.name] += fires
            if self._fires.total() > MAX_FIRES:
                ((name, most),) = self._fires.most_common(1)
                raise RefusedError(
                    f"a backtest takes at most {MAX_FIRES:,} fires, and this has more, {most:,} of them by "
                    f'"{name}"; make that rule stricter, or replay fewer rules or a shorter span'
                )


def run_backtest(
    db: Database,
    entries: Sequence[Entry],
    span: Span,
    enforce: Collection[str],
    *,
    sweep: bool = False,
    baselines: Mapping[str, Entry] | None = None,
    scope: Scope | None = None,
) -> Backtest:
    """`baselines` gives, by a rule's name, the rule to compare it against. `scope` is for all cooldowns."""
    slices, allowance, totals = cut(db, span, ROWS_TO_NARROW), _Allowance(), SpanTotals(span)

    def backtest(entry: Entry, rule: Rule, cursor: Database) -> RuleBacktest:
        shared = slices, totals, enforce, allowance
        result = _backtest_rule(cursor, entry, rule, *shared, sweep, scope)
        if (other := (baselines or {}).get(rule.name)) and other.file.rule:
            _compare(result, _backtest_rule(cursor, other, other.file.rule, *shared, sweep=False))
        return result

    rules = side_by_side(db, [partial(backtest, each, each.file.rule) for each in entries if each.file.rule])
    ends = read_run_ends(db, span, {fire.run for rule in rules for fire in rule.fires})
    for rule in rules:
        rule.outcomes = ends.fired_on(rule.fires)
    return Backtest(
        since=to_datetime(span.since),
        until=to_datetime(span.until),
        rows=count_rows(db, span),
        earlier_rows=count_rows(db, Span(-(2**62), span.since - 1)),
        outcomes=ends.of_span,
        rules=rules,
        disabled=[RuleCheck.of(entry.file) for entry in entries if not entry.file.rule],
    )


def side_by_side(db: Database, jobs: Sequence[Callable[[Database], _Result]]) -> list[_Result]:
    """The results of `jobs`, each of which gets a cursor of its own."""

    def with_cursor(job: Callable[[Database], _Result]) -> _Result:
        with db.cursor() as cursor:
            return job(cursor)

    # Planning a query and reading its result use one core; a second job keeps the others busy meanwhile.
    # The service keeps a core for live events by lowering `threads`, and that holds here too.
    with ThreadPoolExecutor(min(scalar(db, "SELECT current_setting('threads')"), 2)) as pool:
        try:
            return list(pool.map(with_cursor, jobs))
        finally:
            pool.shutdown(cancel_futures=True)


def _backtest_rule(
    db: Database,
    entry: Entry,
    rule: Rule,
    slices: Sequence[Span],
    totals: SpanTotals,
    enforce: Collection[str],
    allowance: _Allowance,
    sweep: bool,
    scope: Scope | None = None,
) -> RuleBacktest:
    span, program = totals.span, rule.program
    level = effective_level(rule.name, rule.hash, rule.level, enforce)
    variants = variants_to_try(program) if sweep else []
    tally = replay(db, rule, slices, variants, scope or cooldown_scope(rule.target, level))
    allowance.spend(rule, len(tally.fires))
    sessions: set[str] = set()
    fires = describe_fires(db, rule, level, tally, sessions)
    if rule.level.holds:
        add_holds(db, rule, tally, fires, slices)
    reads_cost = "cost_cents" in fields_named(program)
    return RuleBacktest(
        rule=rule.name,
        description=rule.description,
        source=entry.source,
        hash=rule.hash,
        expression_hash=rule.expression_hash,
        on=rule.on,
        when=program.source.strip(),
        aggregate_calls=[source_of(program, call) for call in program.aggregates],
        target=rule.target,
        cooldown=format_duration(rule.cooldown),
        declared_level=rule.level,
        level=level,
        enforced=is_enforced(rule.name, rule.hash, enforce),
        rows=totals.of(db, f"SELECT count(*) FROM ({rows_of(rule.on, span)})"),
        suppressed=tally.suppressed,
        eval_errors=tally.errors,
        error_example=error_example(db, program, tally.first_error) if tally.first_error else None,
        missing=None if fires else missing_events(db, program, span),
        unseen=unseen_calls(db, program, totals),
        warnings=[warning.message for warning in entry.file.warnings],
        unpriced_models=unpriced_models(db, span.since, span.until) if reads_cost else [],
        fires=fires,
        sweep=describe_sweep(program, variants, tally) if sweep else None,
        instruction=rule.message if rule.level.answers else "",
        interruptions=count_interruptions(db, rule, fires, sessions, totals) if rule.level.answers else None,
    )


def _compare(result: RuleBacktest, baseline: RuleBacktest) -> None:
    before, after = ({fire.event_id for fire in each.fires} for each in (baseline, result))
    result.against = Baseline(**baseline.model_dump(include=set(Baseline.model_fields)))
    result.gained = [fire for fire in result.fires if fire.event_id not in before]
    result.lost = [fire for fire in baseline.fires if fire.event_id not in after]
    result.kept = len(before & after)


_TRANSCRIPTS = f"{agent_titles('and')} transcripts bring them: run `harness ingest`."
_SUPERVISOR = "Transcripts never have them: ingest native events from whatever supervises your agents."
_SOURCES = {
    "loop_stopped": _SUPERVISOR,
    "fact_event": "They come when facts are recorded: see `harness facts`.",
    "graph_event": "They are derived from calls that read or edit a repo's files: run `harness ingest`.",
}
_SUPERVISOR_FIELDS = ("outcome", "cause_digest", "exit_code", "trigger")


def missing_events(db: Database, program: Program, span: Span) -> Missing | None:
    """What the journal lacks for the rule to have had a chance. A fleet that behaved well lacks nothing."""
    if program.kind == "tick":
        return None
    need = program.needs[0]
    possible = need.get("type", frozenset()).intersection(TYPES.get(program.kind, ()))
    if "type" in need and not possible:
        return None  # No journal would do: the rule is at fault, and has a warning that says so.
    # Collisions and attempts are absent from a calm history too, so only their raw material is needed.
    types = {"tool" if name == "attempt" else name for name in possible}
    if program.kind == "graph_event":
        types = set()
    if not _has_rows(db, span, {"type": frozenset(types)}, seen_by(program.kind)):
        sort = " or ".join(sorted(types)) or program.kind
        source = _SOURCES.get(sort) or (_SUPERVISOR if _supervised(program) else _TRANSCRIPTS)
        return Missing(events=f"{sort} events" if types else f"{sort} rows", source=source)
    for name in (*_supervised(program), *fields_named(program) & {"cost_cents"}):
        if not _has_rows(db, span, {}, f"\"{name}\"::VARCHAR NOT IN ('', '0')"):
            source = _SUPERVISOR if name in _SUPERVISOR_FIELDS else _TRANSCRIPTS
            return Missing(events=f"events with their {name} set", source=source)
    return None


def _supervised(program: Program) -> list[str]:
    """The fields that the rule reads and that only a supervisor sets."""
    return [name for name in _SUPERVISOR_FIELDS if name in fields_named(program)]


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
