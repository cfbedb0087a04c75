"""How the rules in shadow are doing, beside what their backtests led one to expect."""

from collections.abc import Sequence
from datetime import datetime

from aggregates.journal import Span
from backtest import wording
from backtest.privacy.labels import Labeller
from backtest.privacy.names import names_of_fleet_in
from backtest.privacy.redact import redact
from backtest.results import Backtest, Fire, RuleBacktest
from backtest.run import run_backtest
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.times import DAY, HOUR, SECOND, to_datetime
from policy_engine.levels import Level
from policy_engine.live.fire_views import FireVerdict, JudgedFire, count_verdicts, judged_fires, with_text
from policy_engine.live.running import RunningRule, stored_versions

MAX_LISTED_FIRES = 20
_SHORTEST_FOR_A_RATE = HOUR


class ShadowFire(Model):
    """A fire that was logged in shadow, with the operator's verdict."""

    id: str
    at: datetime
    target: str
    message: str
    verdict: FireVerdict | None
    commands: list[str] = []
    args: list[str] = []
    machine: str = ""


class ShadowRule(Model):
    """A rule in shadow: its live fires beside those of its backtest."""

    rule: str
    source: str
    hash: str
    declared_level: Level
    level: Level
    """The effective level that it will have once it is active."""
    served_seconds: int
    active_at: datetime
    """If the service runs from now until then."""
    fires: int
    fires_per_day: float | None
    """Over the time served. None in the first hour."""
    backtest_fires: int
    backtest_fires_per_day: float
    useful: int
    noise: int
    over_limit: bool
    """Less than a day served counts as a day, so an early burst fails only past a whole day's allowance."""
    latest: list[ShadowFire]
    """Oldest first."""


class Shadow(Model):
    """The report on all rules in shadow."""

    ok: bool
    """No rule is over the limit."""
    public: bool
    max_fires_per_day: float | None
    backtest_since: datetime
    backtest_until: datetime
    rules: list[ShadowRule]


def report_shadow(
    db: Database,
    running: Sequence[RunningRule],
    span: Span,
    *,
    now: int,
    noted_at: int,
    most_per_day: float | None,
    labeller: Labeller | None,
) -> Shadow:
    """`span` is the backtest's. The shadow clocks are as of `noted_at`. A labeller makes it public."""
    waiting = [each for each in running if each.mode == "shadow"]
    rules = []
    if waiting:
        backtest = run_backtest(db, [each.entry for each in waiting], span, ())
        for each, replayed in zip(waiting, backtest.rules, strict=True):
            values = {"rule": each.rule.name, "hash": each.rule.hash}
            in_shadow = "rule = $rule AND hash = $hash AND mode = 'shadow'"
            latest = with_text(db, judged_fires(db, in_shadow, values, MAX_LISTED_FIRES))
            served = max((stored.served for stored in stored_versions(db, each.version)), default=0)
            served += now - noted_at
            verdicts = count_verdicts(db, in_shadow, values)
            fires = verdicts.total()
            rules.append(
                ShadowRule(
                    **values,
                    source=each.entry.source,
                    declared_level=each.rule.level,
                    level=each.level,
                    served_seconds=served // SECOND,
                    active_at=to_datetime(noted_at + each.shadow_left),
                    fires=fires,
                    fires_per_day=fires * DAY / served if served >= _SHORTEST_FOR_A_RATE else None,
                    backtest_fires=len(replayed.fires),
                    backtest_fires_per_day=wording.fires_per_day(backtest, replayed),
                    useful=verdicts["useful"],
                    noise=verdicts["noise"],
                    over_limit=most_per_day is not None and fires * DAY / max(served, DAY) > most_per_day,
                    latest=_listed(latest, backtest, replayed, labeller),
                )
            )
    if labeller and rules and names_of_fleet_in(db, "\n.\n".join(rule.rule for rule in rules)):
        for rule in rules:
            if names_of_fleet_in(db, rule.rule):
                # Its fires' ids and messages spell the name too.
                rule.rule, rule.latest = labeller.label("rule", rule.rule), []
    return Shadow(
        ok=not any(rule.over_limit for rule in rules),
        public=labeller is not None,
        max_fires_per_day=most_per_day,
        backtest_since=to_datetime(span.since),
        backtest_until=to_datetime(span.until),
        rules=rules,
    )


def _listed(
    fires: Sequence[JudgedFire], backtest: Backtest, rule: RuleBacktest, labeller: Labeller | None
) -> list[ShadowFire]:
    """In public, a fire has the labels that a backtest gives it, and no message.

    The message may quote any name, since the rule may be from a private policy repo.
    """
    shown = [Fire(**fire.model_dump(include=set(Fire.model_fields))) for fire in fires]
    if labeller:
        holder = backtest.model_copy(update={"rules": [rule.model_copy(update={"fires": shown})]})
        shown = redact(holder, labeller).rules[0].fires
    return [
        ShadowFire(
            id=each.id,
            at=each.at,
            target=each.target,
            message="" if labeller else each.message,
            verdict=fire.verdict,
            commands=each.commands,
            args=each.args,
            machine=each.machine,
        )
        for each, fire in zip(shown, fires, strict=True)
    ]
