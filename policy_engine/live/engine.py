"""Evaluating live rows and ticks, inside the transaction that admits them.

So a row and its fires are stored together or not at all, and a row sees exactly the rows with a lower seq.
What is kept in memory only saves queries: after a failed transaction, make a new engine.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import itemgetter

import duckdb

from aggregates.admission import SpoiltWriteError, append_tick, last_seq
from aggregates.journal import Span, removed_since, rows_by_seq
from aggregates.schema import Kind, is_seen_by, seen_by
from aggregates.windows import MOST_SUBJECTS
from harness_policy.store.database import is_store_fault
from harness_policy.store.sql import Database, scalar
from harness_policy.times import MINUTE, format_time
from policy_engine.evaluation.matches import Match, cooldown_scope, find_matches, key_fields, target_key
from policy_engine.evaluation.plan import Plan
from policy_engine.evaluation.replay import RuleTally
from policy_engine.live.fire_log import Firing, LiveFire, held_fires, last_fires, log_fires
from policy_engine.live.holds import pass_tick
from policy_engine.live.prefilter import Prefilter, Row
from policy_engine.live.questions import Question
from policy_engine.live.running import RunningRule, note_error
from policy_engine.rules.message import EVENT_FIELDS, TICK_FIELDS

_MOST_PREFILTERED = 2000
"""Past this many new rows, a query for each rule is quicker than its prefilter."""
_MOST_BEHIND = 100


class RuleFailedError(SpoiltWriteError):
    """A rule's query raised, which has spoilt the transaction."""

    def __init__(self, running: RunningRule, cause: Exception) -> None:
        super().__init__(f"evaluating {running.rule.name} failed: {type(cause).__name__}")
        self.version = running.version


@contextmanager
def _blaming(running: RunningRule) -> Iterator[None]:
    """An error in the block is the rule's, unless the disk fails or the store is damaged."""
    try:
        yield
    except duckdb.Error as error:
        if is_store_fault(error):
            raise
        raise RuleFailedError(running, error) from error


@dataclass
class Outcome:
    """The fires and counts that one evaluation of rows, or of a tick, gave."""

    fires: list[LiveFire] = field(default_factory=list)
    results: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Evaluations by rule and result: `fired`, `cooldown`, `no_match` or `error`."""


class _RuleState:
    def __init__(self, db: Database, running: RunningRule, now: int) -> None:
        rule = running.rule
        self.running = running
        self.plan = Plan.of(rule.program)
        self.prefilter = Prefilter(rule.program)
        self.scope = cooldown_scope(rule.target, running.level) if running.restrains else rule.target
        self.last_fires = (
            {} if running.restrains else last_fires(db, running.version, now - rule.fire_cooldown)
        )
        self._key_fields = key_fields(self.scope, rule.on)
        self.recount(db, now)

    def read_cooldowns(self, db: Database, now: int) -> None:
        """Those of a rule that may restrain end with their holds, which the operator clears at any time."""
        if self.running.restrains:
            self.last_fires = held_fires(
                db, self.running.version, self.scope, now - self.running.rule.cooldown
            )

    def recount(self, db: Database, now: int) -> None:
        with _blaming(self.running):
            for bound in self.prefilter.upper_bounds:
                bound.count(db, now)

    def is_cooling(self, row: Row, now: int) -> bool:
        rule = self.running.rule
        last = self.last_fires.get(target_key(self.scope, {name: row[name] for name in self._key_fields}))
        return last is not None and now < last + rule.fire_cooldown


class Engine:
    """Evaluates the running rules at each live row and tick, and logs their fires."""

    def __init__(
        self, db: Database, rules: Iterable[RunningRule], now: int, previous: "Engine | None" = None
    ) -> None:
        """`previous` spares the work of preparing the rules that it has too."""
        kept = {state.running.version: state for state in previous._states} if previous else {}
        if previous:
            previous._take_in(db, now)
        self._states: list[_RuleState] = []
        for running in rules:
            state = kept.get(running.version)
            if not state or state.running.restrains != running.restrains:
                state = _RuleState(db, running, now)
            state.running = running
            self._states.append(state)
        self._seen_seq = last_seq(db)

    def evaluate_rows(
        self, db: Database, after_seq: int, now: int, questions: Mapping[str, Question], known: Sequence[Row]
    ) -> Outcome:
        """The rows after `after_seq` are the journal's last, and live at the time `now`.

        `known` is all of them or none. It spares reading them back.
        """
        rows = self._take_in(db, now, known if after_seq == self._seen_seq else ())
        if rows is not None:
            rows = [row for row in rows if row["seq"] > after_seq]
        kinds = {state.running.rule.on for state in self._states}
        seen = {kind: [row for row in rows or () if is_seen_by(kind, row)] for kind in kinds}
        counts = {
            kind: _count_after(db, kind, after_seq) if rows is None else len(seen[kind]) for kind in kinds
        }
        outcome, found = Outcome(), []
        for state in self._states:
            rule = state.running.rule
            if not (unmatched := counts[rule.on]):
                continue
            passing = None if rows is None else [*filter(state.prefilter.passes, seen[rule.on])]
            if passing is None or passing:
                results = Counter[str]()
                state.read_cooldowns(db, now)
                found += [(state, *fire) for fire in self._fires(db, state, after_seq, now, passing, results)]
                outcome.results.update({(rule.name, name): n for name, n in results.items()})
                unmatched -= results.total()
            outcome.results[rule.name, "no_match"] += unmatched
        events = {row["seq"]: row for row in rows or ()}
        if rows is None and found:
            events = {**rows_by_seq(db, {match[1] for _, match, _ in found}, ("id", *EVENT_FIELDS))}
        firings = [
            Firing(state.running, match[1], events[match[1]], key, match[2:]) for state, match, key in found
        ]
        outcome.fires = log_fires(db, sorted(firings, key=lambda firing: firing.seq), now, questions)
        return outcome

    def evaluate_tick(self, db: Database, tick: int) -> Outcome:
        seq, outcome, firings = append_tick(db, tick), Outcome(), []
        event = TICK_FIELDS | {"id": f"tick:{format_time(tick)}"}
        for state in self._states:
            running = state.running
            if running.rule.on == "tick":
                results = Counter[str]()
                state.read_cooldowns(db, tick)
                fires = self._fires(db, state, 0, tick, (), results)
                firings += [Firing(running, seq, event, key, match[2:]) for match, key in fires]
                outcome.results[running.rule.name, next(iter(+results), "no_match")] += 1
            if running.restrains:
                with _blaming(running):
                    pass_tick(db, running, tick)
            expired = tick - running.rule.fire_cooldown
            state.last_fires = {key: time for key, time in state.last_fires.items() if time > expired}
        outcome.fires = log_fires(db, firings, tick, {})
        return outcome

    def tighten(self, db: Database, now: int) -> None:
        """Count the oldest upper bound again. Call this now and then, or the prefilters let ever more by."""
        loose = [
            (bound, state.running)
            for state in self._states
            for bound in state.prefilter.upper_bounds
            if bound.counted_at < now - MINUTE
        ]
        if loose:
            oldest, running = min(loose, key=lambda each: each[0].counted_at)
            self._take_in(db, now)
            with _blaming(running):
                oldest.count(db, now)

    def keep_up(self, db: Database, now: int) -> None:
        """Take in history now, if there is much. The next live row would else wait for that."""
        if last_seq(db) - self._seen_seq > _MOST_BEHIND:
            self._take_in(db, now)

    def _take_in(self, db: Database, now: int, known: Sequence[Row] = ()) -> Sequence[Row] | None:
        """Bring the upper bounds up to date. Gives the rows that were new to them, unless those were many."""
        seen, self._seen_seq = self._seen_seq, known[-1]["seq"] if known else last_seq(db)
        if self._seen_seq - seen > _MOST_PREFILTERED:
            for state in self._states:
                state.recount(db, now)
            return None
        rows = known or _rows(db, f"journal WHERE seq > {seen}")
        # A removal takes a seq, so there was none if the new rows have them all.
        gone = _rows(db, removed_since(seen)) if len(rows) < self._seen_seq - seen else []
        for state in self._states:
            for bound in state.prefilter.upper_bounds:
                if len(gone) > _MOST_PREFILTERED or any(map(bound.rests_on, gone)):
                    with _blaming(state.running):
                        bound.count(db, now)
                else:
                    bound.add(rows)
        return rows

    def _fires(
        self,
        db: Database,
        state: _RuleState,
        after_seq: int,
        now: int,
        rows: Sequence[Row] | None,
        results: Counter[str],
    ) -> list[tuple[Match, str]]:
        """`rows` are those after `after_seq` that passed the prefilter, or None if they are many."""
        rule = state.running.rule
        among = [row for row in rows or () if not state.is_cooling(row, now)]
        if few := rows is not None and len(among) <= MOST_SUBJECTS:
            results["cooldown"] = len(rows or ()) - len(among)
            if rows and not among:
                return []
        with _blaming(state.running):
            found = find_matches(db, state.plan, state.scope, Span(now, now), few, among if few else ())
        if found.first_error:
            seq = found.first_error[1]
            event_id = (
                f"tick:{format_time(now)}" if rule.on == "tick" else rows_by_seq(db, [seq], ["id"])[seq]["id"]
            )
            note_error(db, state.running.version, event_id, now)
        tally = RuleTally(rule.fire_cooldown, scope=state.scope, last_fires=state.last_fires)
        tally.add(found.only(lambda match: match[1] > after_seq))
        results.update(fired=len(tally.fires), cooldown=tally.suppressed, error=tally.errors)
        return tally.fires


def _rows(db: Database, source: str) -> list[Row]:
    """It stops at one more than are ever prefiltered."""
    found = db.execute(f"FROM {source} LIMIT {_MOST_PREFILTERED + 1}")
    names, fetched = [name for name, *_ in found.description], found.fetchall()
    return sorted((dict(zip(names, row, strict=True)) for row in fetched), key=itemgetter("seq"))


def _count_after(db: Database, kind: Kind, seq: int) -> int:
    return int(scalar(db, f"SELECT count(*) FROM journal WHERE seq > {seq} AND {seen_by(kind)}"))
