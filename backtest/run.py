"""Replaying rules over a span of the journal. Nothing is written, and nothing acted on."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

from aggregates.journal import Span, count_rows, cut, rows_by_seq
from backtest.diagnosis import error_example, missing_events
from backtest.explain.conditions import source_of
from backtest.outcomes import read_run_ends
from backtest.results import Backtest, Baseline, Fire, HoldSpan, RuleBacktest
from backtest.sweep import describe_sweep, variants_to_try
from harness_policy.errors import RefusedError
from harness_policy.store.sql import Database, scalar
from harness_policy.times import format_duration, format_time, to_datetime
from policy_engine.evaluation.holds import Hold, advance_holds
from policy_engine.evaluation.matches import Scope, cooldown_scope
from policy_engine.evaluation.plan import rows_of
from policy_engine.evaluation.replay import Tally, replay
from policy_engine.levels import Level, effective_level, is_enforced, restrains
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import RuleCheck
from policy_engine.rules.message import EVENT_FIELDS, fill_message
from policy_engine.rules.rule import Rule, fire_id

MAX_FIRES = 500_000
"""Of all the rules together. Each takes some kilobytes, in the service's own memory when that runs."""

_EVENTS_AT_ONCE = 10_000
_TICK: dict[str, Any] = dict.fromkeys(EVENT_FIELDS, "") | {"type": "tick", "flags": []}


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
    slices, allowance = cut(db, span), _Allowance()

    def backtest(entry: Entry, rule: Rule) -> RuleBacktest:
        with db.cursor() as cursor:
            result = _backtest_rule(cursor, entry, rule, slices, enforce, allowance, sweep, scope)
            if (other := (baselines or {}).get(rule.name)) and other.file.rule:
                _compare(
                    result,
                    _backtest_rule(cursor, other, other.file.rule, slices, enforce, allowance, sweep=False),
                )
            return result

    # Planning a query and reading its result use one core; a second rule keeps the others busy meanwhile.
    # The service keeps a core for live events by lowering `threads`, and that holds here too.
    with ThreadPoolExecutor(min(scalar(db, "SELECT current_setting('threads')"), 2)) as pool:
        running = [pool.submit(backtest, entry, entry.file.rule) for entry in entries if entry.file.rule]
        try:
            rules = [future.result() for future in running]
        finally:
            pool.shutdown(cancel_futures=True)
    ends = read_run_ends(db, span, {fire.run for rule in rules for fire in rule.fires})
    for rule in rules:
        rule.outcomes = ends.fired_on(rule.fires)
    return Backtest(
        since=to_datetime(span.since),
        until=to_datetime(span.until),
        rows=count_rows(db, span),
        earlier_rows=scalar(db, "SELECT count(*) FROM journal WHERE time_us < $since", vars(span)),
        outcomes=ends.of_span,
        rules=rules,
        disabled=[RuleCheck.of(entry.file) for entry in entries if not entry.file.rule],
    )


def _backtest_rule(
    db: Database,
    entry: Entry,
    rule: Rule,
    slices: Sequence[Span],
    enforce: Collection[str],
    allowance: _Allowance,
    sweep: bool,
    scope: Scope | None = None,
) -> RuleBacktest:
    span, program = Span(slices[0].since, slices[-1].until), rule.program
    level = effective_level(rule.name, rule.hash, rule.level, enforce)
    variants = variants_to_try(program) if sweep else []
    tally = replay(db, rule, slices, variants, scope or cooldown_scope(rule.target, level))
    allowance.spend(rule, len(tally.fires))
    fires = describe_fires(db, rule, level, tally)
    if restrains(rule.level):
        _add_holds(db, rule, tally, fires, slices)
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
        rows=scalar(db, f"SELECT count(*) FROM ({rows_of(rule.on, span)})", {"kind": rule.on}),
        suppressed=tally.suppressed,
        eval_errors=tally.errors,
        error_example=error_example(db, program, tally.first_error) if tally.first_error else None,
        missing=None if fires else missing_events(db, program, span),
        warnings=[warning.message for warning in entry.file.warnings],
        fires=fires,
        sweep=describe_sweep(program, variants, tally) if sweep else None,
    )


def _compare(result: RuleBacktest, baseline: RuleBacktest) -> None:
    before, after = ({fire.event_id for fire in each.fires} for each in (baseline, result))
    result.against = Baseline(**baseline.model_dump(include=set(Baseline.model_fields)))
    result.gained = [fire for fire in result.fires if fire.event_id not in before]
    result.lost = [fire for fire in baseline.fires if fire.event_id not in after]
    result.kept = len(before & after)


def describe_fires(db: Database, rule: Rule, level: Level, tally: Tally) -> list[Fire]:
    is_tick = rule.on == "tick"
    fires = []
    for ((time, seq, *aggregates), key), event in zip(tally.fires, _events(db, tally, is_tick), strict=True):
        fires.append(
            Fire(
                id=fire_id(rule.name, rule.hash, event["id"]),
                at=to_datetime(time),
                seq=0 if is_tick else seq,
                event_id=event["id"],
                target=key,
                level=level,
                aggregates=aggregates,
                message=fill_message(rule.message, rule.name, level, time, event, aggregates),
                **{name: event[name] for name in ("harness", "run", "repo", "branch", "path")},
            )
        )
    return fires


def _events(db: Database, tally: Tally, is_tick: bool) -> Iterator[dict[str, Any]]:
    """The event of each fire."""
    for first in range(0, len(tally.fires), _EVENTS_AT_ONCE):
        matches = [match for match, _ in tally.fires[first : first + _EVENTS_AT_ONCE]]
        if is_tick:
            yield from (_TICK | {"id": f"tick:{format_time(match[0])}"} for match in matches)
        else:
            rows = rows_by_seq(db, [match[1] for match in matches], ("id", *EVENT_FIELDS))
            yield from (rows[match[1]] for match in matches)


def _add_holds(db: Database, rule: Rule, tally: Tally, fires: list[Fire], slices: Sequence[Span]) -> None:
    """A fire without a key acts on nothing, so it holds nothing."""
    held = [
        (fire, Hold.of_fire(*match[:2])) for fire, (match, key) in zip(fires, tally.fires, strict=True) if key
    ]
    advance_holds(db, rule, [hold for _, hold in held], slices)
    for fire, hold in held:
        fire.hold = HoldSpan(since=fire.at, until=None if hold.ended is None else to_datetime(hold.ended))
