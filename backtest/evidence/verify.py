"""Checking a packet: its form, its seal, its artifacts, and as much of what it says as can be redone."""

import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from backtest.evidence.build import judge, measure_cases, reach_of, scope_in, subject_of
from backtest.evidence.packet import Artifact, Check, FireRecord, Role, RulePacket, RunPacket, seal_of, spelt
from backtest.evidence.reproduce import Replay, reproduce, span_of
from backtest.evidence.run_evidence import judge_run, remeasure
from backtest.privacy.labels import Labeller
from backtest.testing.files import RuleAndTests
from backtest.testing.play import run_tests
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.text import clipped
from policy_engine.rules.load import RuleFile, load_rule
from policy_engine.rules.source import RuleText

MAX_PACKET_BYTES = 2**20
MAX_ARTIFACT_BYTES = 2**29

_CRLF = (
    "has CRLF line ends, as git's core.autocrlf gives, and evidence is checked byte for byte; "
    "add `evidence/** -text` to .gitattributes, then delete the files and check them out again"
)


class _Versioned(BaseModel):
    schema_version: object = None


def read_bytes(path: Path, max_bytes: int) -> bytes:
    if not path.is_file():
        raise RefusedError(f"{path} is missing or is not a file")
    if path.stat().st_size > max_bytes:
        raise RefusedError(f"{path} is larger than {max_bytes:,} bytes")
    return path.read_bytes()


def parse_packet(content: bytes) -> RulePacket | RunPacket:
    if content.startswith(b"\xef\xbb\xbf"):
        raise RefusedError(
            "the packet starts with a byte-order mark, which an editor added; restore it from git"
        )
    try:
        is_of_run = _Versioned.model_validate_json(content).schema_version == "run-evidence/v1"
        return (RunPacket if is_of_run else RulePacket).model_validate_json(content, strict=True)
    except ValidationError as error:
        raise RefusedError(f"the packet {_fault(error)}") from None


def parse_rule_packet(content: bytes) -> RulePacket:
    """For a policy repo's evidence folder, which holds evidence about rules only."""
    if isinstance(packet := parse_packet(content), RunPacket):
        raise RefusedError("the packet is about a run, not a rule; keep it outside the evidence folder")
    return packet


def check_seal(content: bytes) -> None:
    """`content` has passed `parse_packet`."""
    document = json.loads(content)
    if seal_of(document) != document["seal"]:
        raise RefusedError("the packet does not match its seal, so it was changed after it was made")
    if content != (sealed := spelt(document).encode()):
        if content.replace(b"\r\n", b"\n") == sealed:
            raise RefusedError(f"the packet {_CRLF}")
        raise RefusedError(
            "the packet's spacing or spelling was changed after it was sealed; restore it from git"
        )


def read_artifact(folder: Path, artifact: Artifact) -> str:
    content = read_bytes(folder / artifact.path, MAX_ARTIFACT_BYTES)
    name = f"the {artifact.role} artifact {artifact.path}"
    if sha256(content).hexdigest() != artifact.sha256:
        if sha256(content.replace(b"\r\n", b"\n")).hexdigest() == artifact.sha256:
            raise RefusedError(f"{name} {_CRLF}")
        raise RefusedError(f"{name} does not match its hash, so it was changed")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise RefusedError(f"{name} is not UTF-8 text") from None


def parse_fires(text: str) -> list[FireRecord]:
    fires = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            fires.append(FireRecord.model_validate_json(line, strict=True))
        except ValidationError as error:
            raise RefusedError(f"line {number} of the fire list {_fault(error)}") from None
    return fires


def _fault(error: ValidationError) -> str:
    faults = error.errors()
    fault = next((each for each in faults if each["loc"] == ("schema_version",)), faults[0])
    field = clipped(".".join(map(str, fault["loc"])), 100)
    match fault["type"]:
        case "json_invalid":
            return f"is not JSON ({fault['ctx']['error']})"
        case "missing" if field == "schema_version":
            return "has no schema_version; give a packet-*.json file from a policy repo's evidence folder"
        case _ if field == "schema_version":
            version = clipped(str(fault["input"]), 40)
            return f'has the schema "{version}", which this release does not know; upgrade harness-policy'
        case "extra_forbidden":
            return f'has the unknown field "{field}"'
        case "missing":
            return f'lacks the field "{field}"'
    return f'does not fit its schema at "{field or "the top"}": {fault["msg"]}'


Step = Literal["schema", "seal", "artifacts", "contents"]


class PacketVerification(Model):
    """What checking a packet found."""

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
) -> PacketVerification:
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
        return PacketVerification(passed=passed, problem=str(error), replay=skipped)
    with journal() as db:
        if isinstance(packet, RulePacket):
            replay, rule, run = reproduce(db, packet, file, fires, labeller), file.name, None
        else:
            replay, rule, run = remeasure(db, packet), None, packet.subject.run
    return PacketVerification(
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
        rule=RuleText(path=f"rules/{name}", text=texts["rule"], scope=scope_in(texts["rule"])),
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
