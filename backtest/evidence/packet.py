"""The shape of a packet. The published schemas are made from these models, and never change.

Any change to a model here, even a new optional field, is a new schema version beside this one.
"""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, NonNegativeInt

from harness_policy.models import Model

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Status = Literal["passed", "failed", "unverified"]
Role = Literal["rule", "tests", "fires"]

_Sentences = Annotated[list[str], Field(min_length=1)]


class Claim(Model):
    """What an author or a model said. Nothing has checked it."""

    kind: Literal["rationale"]
    text: str


class Check(Model):
    """A judgement of the measurement that has the same name."""

    name: str
    oracle: str
    status: Status
    reason: str
    proves: list[str]
    doesNotProve: _Sentences


class Artifact(Model):
    """A file beside the packet, at artifacts/<sha256>.<format>."""

    role: Role
    sha256: Sha256
    format: Literal["toml", "jsonl"]

    @property
    def path(self) -> str:
        return f"artifacts/{self.sha256}.{self.format}"


class JournalSpan(Model):
    """The journal's rows from `since` to `until`, both included."""

    since: AwareDatetime
    until: AwareDatetime
    rows: NonNegativeInt
    sha256: Sha256


class Packet(Model):
    """What every packet has, whatever its subject."""

    actor: str
    policy_commit: str | None
    config_hash: str
    label_key: str | None
    """The id of the key that made the labels. None if the packet holds real names."""
    claims: list[Claim]
    checks: list[Check]
    journal: JournalSpan
    seal: Sha256


class RuleSubject(Model):
    kind: Literal["rule"]
    rule: str
    hash: Sha256
    expression_hash: Sha256


class LintMeasurement(Model):
    name: Literal["lint"]
    warnings: NonNegativeInt


class CasesMeasurement(Model):
    name: Literal["tests"]
    file_errors: NonNegativeInt
    passed: NonNegativeInt
    failed: NonNegativeInt


class BacktestMeasurement(Model):
    name: Literal["backtest"]
    since: AwareDatetime
    until: AwareDatetime
    enforced: bool
    events: NonNegativeInt
    evaluated: NonNegativeInt
    sources_silent: bool
    fires: NonNegativeInt
    targets: NonNegativeInt
    suppressed: NonNegativeInt
    eval_errors: NonNegativeInt


Measurements = tuple[LintMeasurement, CasesMeasurement, BacktestMeasurement]


class RulePacket(Packet):
    """Why a rule was thought safe."""

    schema_version: Literal["rule-evidence/v1"]
    subject: RuleSubject
    measurements: Measurements
    artifacts: list[Artifact]


class HeldSpan(Model):
    since: AwareDatetime
    until: AwareDatetime | None


class FireRecord(Model):
    """One line of a fire list."""

    id: str
    at: AwareDatetime
    event_id: str
    target: str
    aggregates: list[bool | int | None]
    message: str
    harness: str
    run: str
    repo: str
    branch: str
    path: str
    hold: HeldSpan | None


class RunSubject(Model):
    kind: Literal["run"]
    run: str
    harness: str
    closed: bool
    outcome: str


class FactClaim(Model):
    """A fact that the run asserted. Nothing has checked it."""

    kind: Literal["fact"]
    fact: str
    subject: str
    predicate: str
    text: str


class VerifyCall(Model):
    event_id: str
    at: AwareDatetime
    digest: str
    result: str


class VerifyMeasurement(Model):
    """The verify calls that ran."""

    name: Literal["verify"]
    passed: NonNegativeInt
    failed: NonNegativeInt
    unknown: NonNegativeInt
    latest: list[VerifyCall]
    code_edits_after: NonNegativeInt


class RunFire(Model):
    id: str
    at: AwareDatetime
    rule: str
    hash: str
    mode: str
    action: str


class FiresMeasurement(Model):
    """What the service logged for the run's events."""

    name: Literal["fires"]
    events: NonNegativeInt
    evaluated_live: NonNegativeInt
    fires: NonNegativeInt
    above_annotate: NonNegativeInt
    latest: list[RunFire]


class RunPacket(Packet):
    """Why a run was thought safe."""

    schema_version: Literal["run-evidence/v1"]
    subject: RunSubject
    claims: list[FactClaim]  # type: ignore[assignment]
    measurements: tuple[VerifyMeasurement, FiresMeasurement]


def spelt(document: Mapping[str, Any]) -> str:
    """A file with any other bytes is not this packet, even if it means the same."""
    return json.dumps(document, indent=2, sort_keys=True) + "\n"


def seal_of(document: Mapping[str, Any]) -> str:
    return sha256(
        spelt({key: value for key, value in document.items() if key != "seal"}).encode()
    ).hexdigest()
