"""Replaying a packet's backtest on a journal, and comparing."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from aggregates.journal import Span
from backtest.evidence.build import digest_span, fire_records, measure_backtest
from backtest.evidence.packet import BacktestMeasurement, FireRecord, JournalSpan, RulePacket
from backtest.privacy.labels import Labeller
from backtest.privacy.redact import redact
from backtest.run import run_backtest
from backtest.totals import SpanTotals
from backtest.unseen import unseen_calls
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.text import counted
from harness_policy.times import format_time, to_micros
from policy_engine.rules.catalog import Entry
from policy_engine.rules.load import RuleFile


class Replay(Model):
    """Whether a packet's measurement came out the same again."""

    status: Literal["reproduced", "differs", "not_replayed"]
    reason: str


def span_of(record: BacktestMeasurement | JournalSpan) -> Span:
    return Span(to_micros(record.since), to_micros(record.until))


def reproduce(
    db: Database, packet: RulePacket, file: RuleFile, listed: Sequence[FireRecord], labeller: Labeller | None
) -> Replay:
    """`labeller` is this machine's, which need not be the one that made the packet."""
    if obstacle := obstacle_to_replay(packet.journal, digest_span(db, span_of(packet.journal), file.rule)):
        totals = SpanTotals(span_of(packet.journal))
        unseen = unseen_calls(db, file.rule.program, totals) if file.rule else None
        if unseen and unseen.without_text:
            obstacle = (
                f"the rule reads command text, which this journal lacks for "
                f"{counted(unseen.without_text, 'call')}; verify the packet on the machine that made it"
            )
        return Replay(status="not_replayed", reason=obstacle)
    recorded = packet.measurements[2]
    enforce = [file.name] if recorded.enforced else []
    entries, span = [Entry("file", file, silenced=False)], span_of(recorded)
    backtest = run_backtest(db, entries, span, enforce)
    if enforce and file.rule and measure_backtest(backtest) != recorded:
        # The packets of format 1 have one cooldown for all the runs of a harness, and do not say so.
        backtest = run_backtest(db, entries, span, enforce, scope=file.rule.target)
    for (name, then), (_, now) in zip(recorded, measure_backtest(backtest), strict=True):
        if then != now:
            return _differs(f"the packet gives {name} as {then}, and the replay as {now}")
    if labeller and labeller.key_id == packet.label_key:
        backtest = redact(backtest, labeller)
    elif packet.label_key is not None:
        if _without_names(listed) != _without_names(fire_records(backtest.rules[0].fires)):
            return _differs("the fires' times, counts, holds or grouping by target are not those listed")
        return Replay(
            status="reproduced",
            reason=f"the same {counted(len(listed), 'fire')} by time, counts, holds and grouping by target; "
            "labels and messages were not compared, since this machine lacks the packet's label key",
        )
    for number, (then, now) in enumerate(zip(listed, fire_records(backtest.rules[0].fires), strict=True), 1):
        if then != now:
            return _differs(f"line {number} of the fire list is not what the replay gives")
    return Replay(status="reproduced", reason=f"the same {counted(len(listed), 'fire')}")


def obstacle_to_replay(recorded: JournalSpan, here: JournalSpan) -> str:
    span = span_of(recorded)
    period = f"from {format_time(span.since)} to {format_time(span.until)}"
    if not recorded.rows:
        return f"the packet's journal had no rows {period}, so there is nothing to replay"
    if not here.rows:
        return f"this journal has no rows {period}; give a snapshot that has them with --journal FILE"
    if here.rows != recorded.rows:
        return (
            f"this journal has {counted(here.rows, 'row')} {period}, and the packet's had {recorded.rows:,}"
        )
    if here.sha256 != recorded.sha256:
        return f"this journal has as many rows {period} as the packet's had, but their content differs"
    return ""


def _differs(how: str) -> Replay:
    return Replay(
        status="differs",
        reason=f"{how}, though the journal has the same rows; either the packet is wrong, "
        "or events of one instant were imported in another order",
    )


def _without_names(fires: Sequence[FireRecord]) -> Counter[tuple[str, ...]]:
    """Each target's fires, with nothing that a label key changes."""
    by_target = defaultdict(list)
    for fire in fires:
        by_target[fire.target].append(fire.model_dump_json(include={"at", "aggregates", "hold"}))
    return Counter(tuple(sorted(each)) for each in by_target.values())
