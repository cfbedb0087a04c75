"""Making a run's packet, and repeating its measurement. The same store gives the same bytes."""

from aggregates.journal import Span
from backtest.evidence.build import digest_span, make_check
from backtest.evidence.packet import (
    Check,
    FactClaim,
    FiresMeasurement,
    RunFire,
    RunPacket,
    RunSubject,
    Status,
    VerifyCall,
    VerifyMeasurement,
    seal_of,
)
from backtest.evidence.reproduce import Replay, obstacle_to_replay, span_of
from fleet_memory.facts.fact import asserted_by
from harness_policy.store.sql import Database, run, scalar
from harness_policy.text import counted
from harness_policy.times import to_datetime
from policy_engine.levels import Action, Level
from policy_engine.live.fire_log import fields_of_fires

_MOST_LISTED = 200
"""Of calls, and of fires. With ids of the longest kind, a packet still stays under the size that is read."""

_EVENTS = "FROM journal WHERE kind = 'run_event' AND run = $run AND time_us BETWEEN $since AND $until"
_VERIFIES = f"{_EVENTS} AND type = 'tool' AND action = 'verify' AND result <> 'denied'"


def run_evidence(
    db: Database, name: str, *, actor: str, policy_commit: str | None, config_hash: str
) -> RunPacket:
    """`name` is a run that the journal has."""
    extent = "SELECT min(time_us), max(time_us) FROM journal WHERE kind = 'run_event' AND run = ?"
    span = Span(*db.execute(extent, [name]).fetchall()[0])
    values = {"run": name, **vars(span)}
    claims = asserted_by(db, name)
    measurements = _measure_verifies(db, values), _measure_fires(db, values)
    packet = RunPacket(
        schema_version="run-evidence/v1",
        subject=_subject(db, values),
        actor=actor,
        policy_commit=policy_commit,
        config_hash=config_hash,
        label_key=None,
        claims=[
            FactClaim(
                kind="fact", fact=fact.id, subject=fact.subject, predicate=fact.predicate, text=fact.value
            )
            for fact in claims
        ],
        measurements=measurements,
        checks=judge_run(*measurements),
        journal=digest_span(db, span),
        seal="0" * 64,
    )
    packet.seal = seal_of(packet.model_dump(mode="json"))
    return packet


def judge_run(verifies: VerifyMeasurement, fires: FiresMeasurement) -> list[Check]:
    return [
        make_check(
            "verify",
            "the exit status and summary of the run's own verify calls",
            _of_verifies(verifies),
            "The run's last verify call passed, and the journal shows no edit of code after it.",
            [
                "That the call covers the change, or that the other verify calls would pass now.",
                "That the run did not weaken what the call checks.",
            ],
        ),
        make_check(
            "fires",
            "the fire log of harness serve",
            _of_fires(fires),
            "Every event of the run was evaluated live, and no active rule did more than annotate.",
            ["That the rules would catch what went wrong.", "That the journal holds all that the run did."],
        ),
    ]


def remeasure(db: Database, packet: RunPacket) -> Replay:
    """Fires and facts are not in a snapshot, so only what the journal gives is compared."""
    span = span_of(packet.journal)
    if obstacle := obstacle_to_replay(packet.journal, digest_span(db, span)):
        return Replay(status="not_replayed", reason=obstacle)
    values = {"run": packet.subject.run, **vars(span)}
    if (_subject(db, values), _measure_verifies(db, values)) != (packet.subject, packet.measurements[0]):
        reason = "the journal has the same rows, and they give another ending or other verify calls"
        return Replay(status="differs", reason=reason)
    return Replay(
        status="reproduced", reason="the same ending and verify calls; fires and claims were not compared"
    )


def _subject(db: Database, values: dict[str, object]) -> RunSubject:
    query = f"SELECT coalesce(max(harness), ''), min((at_us, outcome)) FILTER (type = 'closed') {_EVENTS}"
    harness, close = run(db, query, values).fetchall()[0]
    return RunSubject(
        kind="run",
        run=str(values["run"]),
        harness=harness,
        closed=bool(close),
        outcome=close[1] if close else "",
    )


def _measure_verifies(db: Database, values: dict[str, object]) -> VerifyMeasurement:
    # Of calls at one instant, one that did not pass counts as the last.
    query = f"SELECT id, at_us, digest, result {_VERIFIES} ORDER BY at_us, result <> 'ok', id"
    calls = run(db, query, values).fetchall()
    results = [result for *_, result in calls]
    edits = f"""SELECT count(*) {_EVENTS} AND type = 'tool' AND action = 'edit' AND at_us > $checked
                AND result NOT IN ('failed', 'denied') AND list_contains(flags, 'code-edit')"""
    return VerifyMeasurement(
        name="verify",
        passed=results.count("ok"),
        failed=results.count("failed"),
        unknown=len(results) - results.count("ok") - results.count("failed"),
        latest=[
            VerifyCall(event_id=event, at=to_datetime(at), digest=digest, result=result)
            for event, at, digest, result in calls[-_MOST_LISTED:]
        ],
        code_edits_after=scalar(db, edits, values | {"checked": calls[-1][1] if calls else 0}),
    )


def _measure_fires(db: Database, values: dict[str, object]) -> FiresMeasurement:
    query = f"SELECT count(*), count(*) FILTER (live) {_EVENTS} AND origin <> 'derived'"
    events, live = run(db, query, values).fetchall()[0]
    logged = fields_of_fires(db, "run = $run", values)
    fires = [RunFire(**{name: fields[name] for name in RunFire.model_fields}) for fields in logged]
    return FiresMeasurement(
        name="fires",
        events=events,
        evaluated_live=live,
        fires=len(fires),
        above_annotate=sum(Action(fire.action).level not in (None, Level.ANNOTATE) for fire in fires),
        latest=fires[-_MOST_LISTED:],
    )


def _of_verifies(verifies: VerifyMeasurement) -> tuple[Status, str]:
    if not verifies.latest:
        return "unverified", "The run made no verify call."
    if (result := verifies.latest[-1].result) == "failed":
        return "failed", "The last verify call failed."
    if result != "ok":
        return "unverified", "The result of the last verify call is unknown."
    if verifies.code_edits_after:
        return (
            "unverified",
            f"{counted(verifies.code_edits_after, 'edit')} of code came after the last verify call.",
        )
    return "passed", "The last verify call passed."


def _of_fires(fires: FiresMeasurement) -> tuple[Status, str]:
    if fires.above_annotate:
        return "failed", f"{counted(fires.above_annotate, 'fire')} notified, held or stopped."
    if not fires.events or fires.evaluated_live < fires.events:
        return (
            "unverified",
            f"{fires.evaluated_live:,} of {counted(fires.events, 'event')} were evaluated live.",
        )
    return "passed", "No rule notified, held or stopped."
