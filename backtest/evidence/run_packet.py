"""The shape of a run's packet. As with a rule's, any change is a new schema version beside this one."""

from typing import Literal

from pydantic import AwareDatetime, NonNegativeInt

from aggregates.model import Model
from backtest.evidence.packet import Packet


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
