"""Mining: pick on the earlier runs, then measure each pick with the evaluator on the later ones.

The earlier runs are the first two thirds. `peaks` and `search` pick among the `shapes`, and `score` judges.
A pick must hold on both parts, and is dropped if a loaded rule catches its runs already. `refusals` is a
search of its own, over all runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from aggregates.journal import Span, cut
from backtest.mining import shapes
from backtest.mining.endings import BAD_OUTCOMES, ENDINGS, REFUSAL, BadEnding, RunEndings, read_runs
from backtest.mining.peaks import LEAST_HITS
from backtest.mining.refusals import Refusals, Refused, read_refusals
from backtest.mining.score import FirstFires, Score, first_fires, score
from backtest.mining.search import Search
from backtest.mining.shapes import Shape
from backtest.mining.texts import rule_text, tests_text
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.text import counted
from harness_policy.times import SECOND, format_duration, to_datetime
from policy_engine.evaluation.candidates import ROWS_TO_NARROW
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText


class MinedRule(Model):
    """Its figures are measured on the later runs, which the search did not see; for refusals, on all."""

    rule: str
    when: str
    file_text: str
    precision: float
    recall: float
    description: str
    tests_text: str
    ending: str
    lead_seconds: float
    """The median time from the first fire to the ending."""
    chance: float
    """The precision of a rule that knows nothing."""
    fired_runs: int
    bad_runs: int
    hits: int
    evidence: list[str]
    """Events at which it fired before an ending."""
    rationale: str
    stored: bool = False
    """Whether this mining stored it as a proposal."""
    not_stored: str | None = None
    """Why not, where storing was asked for."""


class Dropped(Model):
    """A sign that the search found but does not offer as a rule, and why."""

    sign: str
    ending: str
    reason: str
    caught_by: str | None = None
    """The loaded rule that makes it needless."""


class EndingCount(Model):
    """How many of the earlier and of the later runs had an ending."""

    ending: str
    earlier: int
    later: int
    searched: bool


class Mined(Model):
    """All that mining found."""

    earlier_runs: int
    later_runs: int
    split: datetime | None
    """When the first of the later runs began."""
    endings: list[EndingCount]
    shapes: int = 0
    """Combinations of selector, measure and window that were tried, each at every threshold."""
    rules: list[MinedRule] = []
    dropped: list[Dropped] = []
    why_none: str | None = None
    refusals: int = 0
    """The calls that the person refused."""


LEAST_EARLIER = 10
"""Runs with an ending, below which it is not searched. The later runs need `LEAST_HITS`."""

_MOST_CANDIDATES = 10
_LUCK_EARLIER = 1
"""Shared among all shapes: about this many may pass the earlier runs by luck."""
_LUCK_LATER = 0.01
"""Shared among the candidates. It bounds how often history with no signal gives any rule."""
_CAUGHT_SHARE = 0.8
_EVIDENCE = 10


@dataclass(frozen=True)
class _Candidate:
    shape: Shape
    ending: BadEnding
    text: str
    rule: Rule
    fires: FirstFires


def mine(db: Database, span: Span, loaded: Sequence[Rule]) -> Mined:
    """The same journal and rules give the same result. Nothing is written."""
    runs = read_runs(db, span)
    earlier, later = runs[: len(runs) * 2 // 3], runs[len(runs) * 2 // 3 :]
    result = Mined(
        earlier_runs=len(earlier),
        later_runs=len(later),
        split=to_datetime(later[0].start) if later else None,
        endings=_count_endings(earlier, later),
    )
    searched = {each.ending for each in result.endings if each.searched}
    slices = cache(lambda: cut(db, span, ROWS_TO_NARROW))
    fires_of = cache(lambda rule: first_fires(db, rule, slices()))
    taken = {rule.name for rule in loaded}
    if searched:
        with db.cursor() as cursor:
            search = Search(cursor, earlier, [each for each in ENDINGS if each.name in searched], span.until)
            candidates = _candidates(search, earlier, taken, fires_of)
        result.shapes = search.shapes
        for candidate in candidates:
            sign, ending = shapes.sign(candidate.shape), candidate.ending.name
            unseen = score(candidate.fires, later, ending)
            if not unseen.holds(_LUCK_LATER / len(candidates)):
                reason = f"it did not hold on the later runs: {_tally(unseen)}"
                result.dropped.append(Dropped(sign=sign, ending=ending, reason=reason))
            elif rival := _caught_by(candidate, runs, loaded, fires_of):
                reason = f"the loaded rule {rival} already catches these runs"
                result.dropped.append(Dropped(sign=sign, ending=ending, reason=reason, caught_by=rival))
            else:
                result.rules.append(_mined_rule(candidate, unseen))
    with db.cursor() as cursor:
        refusals = read_refusals(cursor, span)
    result.refusals = len(refusals.run_of)
    for refused in refusals.sorts[:_MOST_CANDIDATES]:
        forms = [_candidate(form, REFUSAL, taken, fires_of) for form in refused.shape.forms()]
        candidate = max(forms, key=lambda each: len(refusals.hits(each.fires)))
        if not refusals.hits(candidate.fires):
            continue
        if rival := _refusals_caught_by(candidate, refusals, loaded, fires_of):
            sign, reason = (
                shapes.sign(candidate.shape),
                f"the loaded rule {rival} already catches these calls",
            )
            result.dropped.append(Dropped(sign=sign, ending=REFUSAL.name, reason=reason, caught_by=rival))
        else:
            taken.add(candidate.rule.name)
            result.rules.append(_refusal_rule(candidate, refused, refusals))
    result.why_none = None if result.rules else _why_none(result)
    return result


def _count_endings(earlier: Sequence[RunEndings], later: Sequence[RunEndings]) -> list[EndingCount]:
    counts = {
        ending.name: [sum(ending.name in each.ended for each in part) for part in (earlier, later)]
        for ending in ENDINGS
    }
    if any(counts[outcome] == counts["any_bad_close"] for outcome in BAD_OUTCOMES):
        del counts["any_bad_close"]
    return [
        EndingCount(ending=name, earlier=old, later=new, searched=old >= LEAST_EARLIER and new >= LEAST_HITS)
        for name, (old, new) in counts.items()
    ]


def _candidates(
    search: Search, earlier: Sequence[RunEndings], taken: set[str], fires_of: Callable[[Rule], FirstFires]
) -> list[_Candidate]:
    found: list[_Candidate] = []
    while len(found) < _MOST_CANDIDATES and (pick := search.pick()):
        forms = [_candidate(form, pick.ending, taken, fires_of) for form in pick.shape.forms()]
        scored = [(each, score(each.fires, earlier, pick.ending.name)) for each in forms]
        candidate, seen = max(scored, key=lambda pair: (pair[1].hits, pair[1].precision))
        is_new = all(candidate.rule.hash != each.rule.hash for each in found)
        if is_new and seen.holds(_LUCK_EARLIER / search.shapes):
            found.append(candidate)
            taken.add(candidate.rule.name)
            search.explain(seen.leads)
        else:
            search.reject(pick)
    return found


def _candidate(
    shape: Shape, ending: BadEnding, taken: set[str], fires_of: Callable[[Rule], FirstFires]
) -> _Candidate:
    stem = shapes.name(shape, ending)
    name = next(each for each in (stem, *(f"{stem}-{n}" for n in range(2, 1000))) if each not in taken)
    text = rule_text(name, shape, ending)
    file = load_rule(RuleText(path=f"{name}.toml", text=text))
    assert file.rule, file.errors
    return _Candidate(shape, ending, text, file.rule, fires_of(file.rule))


def _refusals_caught_by(
    candidate: _Candidate, refusals: Refusals, loaded: Sequence[Rule], fires_of: Callable[[Rule], FirstFires]
) -> str | None:
    own = refusals.hits(candidate.fires).keys()
    for rule in loaded:
        if len(own & refusals.hits(fires_of(rule)).keys()) >= _CAUGHT_SHARE * len(own):
            return rule.name
    return None


def _caught_by(
    candidate: _Candidate,
    runs: Sequence[RunEndings],
    loaded: Sequence[Rule],
    fires_of: Callable[[Rule], FirstFires],
) -> str | None:
    """A loaded rule that warns of nearly the same runs in time, and is nearly as precise."""
    ending = candidate.ending.name
    own = score(candidate.fires, runs, ending)
    for rule in loaded:
        if rule.expression_hash == candidate.rule.expression_hash:
            return rule.name
        other = score(fires_of(rule), runs, ending)
        shared = len(own.leads.keys() & other.leads.keys())
        if shared >= _CAUGHT_SHARE * own.hits and other.precision >= _CAUGHT_SHARE * own.precision:
            return rule.name
    return None


def _tally(unseen: Score) -> str:
    return (
        f"it fired on {counted(unseen.fired, 'run')}, and before the ending in {unseen.hits:,} of the "
        f"{unseen.bad:,} that had it"
    )


def _mined_rule(candidate: _Candidate, unseen: Score) -> MinedRule:
    rule = candidate.rule
    return MinedRule(
        rule=rule.name,
        when=rule.program.source.strip(),
        file_text=candidate.text,
        precision=unseen.precision,
        recall=unseen.recall,
        description=rule.description,
        tests_text=tests_text(candidate.shape),
        ending=candidate.ending.name,
        lead_seconds=unseen.lead / SECOND,
        chance=unseen.chance,
        fired_runs=unseen.fired,
        bad_runs=unseen.bad,
        hits=unseen.hits,
        evidence=[candidate.fires[name][1] for name in list(unseen.leads)[-_EVIDENCE:]],
        rationale=(
            f"{rule.description} Among later runs, which the search did not see, {_tally(unseen)}: precision "
            f"{unseen.precision:.2f} against {unseen.chance:.2f} by chance, recall {unseen.recall:.2f}, "
            f"median lead {format_duration(int(unseen.lead))}."
        ),
    )


def _refusal_rule(candidate: _Candidate, refused: Refused, refusals: Refusals) -> MinedRule:
    rule, hits, bad = candidate.rule, refusals.hits(candidate.fires), len(set(refusals.run_of.values()))
    return MinedRule(
        rule=rule.name,
        when=rule.program.source.strip(),
        file_text=candidate.text,
        precision=len(hits) / len(candidate.fires),
        recall=len(hits) / bad,
        description=rule.description,
        tests_text=tests_text(candidate.shape),
        ending=REFUSAL.name,
        lead_seconds=0,
        chance=refused.chance,
        fired_runs=len(candidate.fires),
        bad_runs=bad,
        hits=len(hits),
        evidence=[event for _, event in sorted(candidate.fires[name] for name in hits)[-_EVIDENCE:]],
        rationale=(
            f"{rule.description} They refused {len(refused.refusals):,} of {refused.calls:,} such calls, "
            f"against {refused.chance:.0%} of others."
        ),
    )


def _why_none(result: Mined) -> str:
    why = _why_no_sign(result)
    if result.refusals and not any(each.caught_by for each in result.dropped):
        why += f" The person refused {counted(result.refusals, 'call')}, but no sort of call again and again."
    return why


def _why_no_sign(result: Mined) -> str:
    runs = result.earlier_runs + result.later_runs
    if not runs:
        return "No run began in this span. `harness ingest` imports history."
    if any(each.caught_by for each in result.dropped):
        return "Loaded rules already catch every sign that held."
    had = ", ".join(
        f"{each.ending} ({each.earlier:,} earlier, {each.later:,} later)"
        for each in result.endings
        if each.earlier + each.later
    )
    counts = f"some had a bad ending: {had}" if had else "none ended badly"
    if any(each.searched for each in result.endings):
        return f"No sign foretold an ending well enough. Of {counted(runs, 'run')}, {counts}."
    return (
        f"Too few bad endings: one kind needs {LEAST_EARLIER} in the earlier runs and {LEAST_HITS} in the "
        f"later ones. Of {counted(runs, 'run')}, {counts}."
    )
