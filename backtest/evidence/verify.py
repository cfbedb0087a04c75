"""Checking a packet: its form, its seal, its artifacts, and as much of what it says as can be redone."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

from aggregates.errors import RefusedError
from aggregates.model import Model
from aggregates.sql import Database
from backtest.evidence.build import measure_cases, subject_of
from backtest.evidence.checks import judge
from backtest.evidence.journal_span import reach_of
from backtest.evidence.packet import Check, FireRecord, Role, RulePacket
from backtest.evidence.reading import (
    MAX_PACKET_BYTES,
    check_seal,
    parse_fires,
    parse_packet,
    read_artifact,
    read_bytes,
)
from backtest.evidence.reproduce import Replay, reproduce, span_of
from backtest.evidence.run_evidence import judge_run, remeasure
from backtest.privacy.labels import Labeller
from backtest.testing.files import RuleAndTests
from backtest.testing.run import run_tests
from policy_engine.rules.load import RuleFile, load_rule
from policy_engine.rules.source import RuleText

Step = Literal["schema", "seal", "artifacts", "contents"]


class Verification(Model):
    ok: bool = False
    """Every step passed, and no replay differed. It says nothing of the statuses in `checks`."""
    passed: list[Step] = []
    problem: str | None = None
    """Why the step after those in `passed` failed."""
    replay: Replay
    rule: str | None = None
    run: str | None = None
    checks: list[Check] = []
    """The packet's own, once every step has passed."""


def verify_packet(
    path: Path, journal: Callable[[], AbstractContextManager[Database]], labeller: Labeller | None
) -> Verification:
    """The journal is opened only for a packet that is sound."""
    passed: list[Step] = []
    try:
        content = read_bytes(path, MAX_PACKET_BYTES)
        packet = parse_packet(content)
        passed.append("schema")
        check_seal(content)
        passed.append("seal")
        if isinstance(packet, RulePacket):
            texts = _artifacts(path.parent, packet)
            fires = parse_fires(texts["fires"])
            passed.append("artifacts")
            file = _checked_rule(packet, texts, fires)
        elif _verdicts(packet.checks) != _verdicts(judge_run(*packet.measurements)):
            raise RefusedError("the packet is sealed, but its checks and its measurements disagree")
        passed.append("contents")
    except RefusedError as error:
        skipped = Replay(status="not_replayed", reason="the packet is not sound")
        return Verification(passed=passed, problem=str(error), replay=skipped)
    with journal() as db:
        if isinstance(packet, RulePacket):
            replay, rule, run = reproduce(db, packet, file, fires, labeller), file.name, None
        else:
            replay, rule, run = remeasure(db, packet), None, packet.subject.run
    return Verification(
        ok=replay.status != "differs", passed=passed, replay=replay, rule=rule, run=run, checks=packet.checks
    )


def _artifacts(folder: Path, packet: RulePacket) -> dict[Role, str]:
    if [each.role for each in packet.artifacts] not in (["rule", "fires"], ["rule", "tests", "fires"]):
        raise RefusedError("the packet must list one rule, at most one test file, and one fire list")
    return {each.role: read_artifact(folder, each) for each in packet.artifacts}


def _checked_rule(packet: RulePacket, texts: dict[Role, str], fires: Sequence[FireRecord]) -> RuleFile:
    """Anyone can seal a packet, so what needs no journal is worked out again."""
    name = f"{packet.subject.rule}.toml"
    pair = RuleAndTests(
        rule=RuleText(path=f"rules/{name}", text=texts["rule"]),
        tests=RuleText(path=f"tests/{name}", text=texts["tests"]) if "tests" in texts else None,
    )
    file = load_rule(pair.rule)
    if not file.rule:
        raise RefusedError(f"the rule artifact does not load: {file.errors[0].message}")
    _, cases, backtest = packet.measurements
    span = span_of(backtest)
    agreements = {
        "its subject and its rule artifact": packet.subject == subject_of(file.rule),
        "its count of fires and its fire list": backtest.fires == len(fires),
        "its backtest's span and its journal span": span.since <= span.until
        and reach_of(file.rule, span) == span_of(packet.journal),
        "its checks and its measurements": _verdicts(packet.checks) == _verdicts(judge(packet.measurements)),
        "its test results and a new run of its tests": cases == measure_cases(run_tests([pair]).rules[0]),
    }
    for parts, agree in agreements.items():
        if not agree:
            raise RefusedError(f"the packet is sealed, but {parts} disagree")
    return file


def _verdicts(checks: Sequence[Check]) -> list[tuple[str, str, bool]]:
    """Without the wording, which another release may put differently."""
    return [(check.name, check.status, bool(check.proves)) for check in checks]
