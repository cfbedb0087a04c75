"""Making a rule's packet. It reads no clock, so the same inputs give the same bytes."""

import json
from collections.abc import Iterable
from hashlib import sha256

from aggregates.errors import RefusedError
from aggregates.journal import Span
from aggregates.model import Model
from aggregates.sql import Database
from aggregates.times import to_micros
from backtest.evidence.checks import judge
from backtest.evidence.journal_span import digest_span, reach_of
from backtest.evidence.packet import (
    Artifact,
    BacktestMeasurement,
    CasesMeasurement,
    Claim,
    FireRecord,
    LintMeasurement,
    Role,
    RulePacket,
    RuleSubject,
)
from backtest.evidence.seal import seal_of, spelt
from backtest.privacy.labels import Labeller
from backtest.privacy.redact import redact
from backtest.results import Backtest, Fire
from backtest.testing.files import RuleAndTests
from backtest.testing.results import RuleResult
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import Rule


class Evidence(Model):
    packet: RulePacket
    packet_path: str
    files: dict[str, str]
    """The packet and its artifacts, by path in the policy repo. Commit each as UTF-8, byte for byte."""


def rule_evidence(
    db: Database,
    texts: RuleAndTests,
    tested: RuleResult,
    backtest: Backtest,
    *,
    actor: str,
    policy_commit: str | None,
    config_hash: str,
    rationale: str = "",
    labeller: Labeller | None = None,
) -> Evidence:
    """`backtest` holds this rule, was made from `db`, and is not redacted. A `labeller` makes it public.

    The rule and its tests are copied as they are: before publishing, ask `names_of_fleet_in` about them.
    A comparison with another version is left out, since the packet could not reproduce it.
    """
    file = load_rule(texts.rule)
    if not (rule := file.rule):
        raise RefusedError(
            f"{texts.rule.path} does not load, so it has no evidence: {file.errors[0].message}"
        )
    backtest = _only(backtest, rule)
    fires = fire_records((redact(backtest, labeller) if labeller else backtest).rules[0].fires)
    contents: dict[Role, str] = {"rule": texts.rule.text}
    if texts.tests:
        contents["tests"] = texts.tests.text
    contents["fires"] = "".join(
        json.dumps(fire.model_dump(mode="json"), separators=(",", ":")) + "\n" for fire in fires
    )
    artifacts = [
        Artifact(
            role=role, sha256=sha256(text.encode()).hexdigest(), format="jsonl" if role == "fires" else "toml"
        )
        for role, text in contents.items()
    ]
    measurements = (
        LintMeasurement(name="lint", warnings=len(file.warnings)),
        measure_cases(tested),
        measure_backtest(backtest),
    )
    packet = RulePacket(
        schema_version="rule-evidence/v1",
        subject=subject_of(rule),
        actor=actor,
        policy_commit=policy_commit,
        config_hash=config_hash,
        label_key=labeller.key_id if labeller else None,
        claims=[Claim(kind="rationale", text=rationale)] if rationale and not labeller else [],
        measurements=measurements,
        checks=judge(measurements),
        artifacts=artifacts,
        journal=digest_span(db, reach_of(rule, Span(to_micros(backtest.since), to_micros(backtest.until)))),
        seal="0" * 64,
    )
    packet.seal = seal_of(packet.model_dump(mode="json"))
    folder = f"evidence/{rule.name}"
    path = f"{folder}/packet-{packet.seal[:16]}.json"
    files = {f"{folder}/{artifact.path}": contents[artifact.role] for artifact in artifacts}
    return Evidence(
        packet=packet, packet_path=path, files={path: spelt(packet.model_dump(mode="json"))} | files
    )


def subject_of(rule: Rule) -> RuleSubject:
    return RuleSubject(kind="rule", rule=rule.name, hash=rule.hash, expression_hash=rule.expression_hash)


def measure_cases(tested: RuleResult) -> CasesMeasurement:
    passed = sum(case.ok for case in tested.cases)
    return CasesMeasurement(
        name="tests", file_errors=len(tested.test_errors), passed=passed, failed=len(tested.cases) - passed
    )


def measure_backtest(backtest: Backtest) -> BacktestMeasurement:
    """Of a backtest of one rule."""
    (result,) = backtest.rules
    return BacktestMeasurement(
        name="backtest",
        since=backtest.since,
        until=backtest.until,
        enforced=result.enforced,
        events=backtest.rows,
        evaluated=result.rows,
        sources_silent=not backtest.rows or result.missing is not None,
        fires=len(result.fires),
        targets=len({fire.target for fire in result.fires} - {""}),
        suppressed=result.suppressed,
        eval_errors=result.eval_errors,
    )


def fire_records(fires: Iterable[Fire]) -> list[FireRecord]:
    """Without `seq`, and in an order that does not depend on it: each store numbers its rows differently."""
    fields = set(FireRecord.model_fields)
    records = (FireRecord.model_validate(fire.model_dump(include=fields)) for fire in fires)
    return sorted(records, key=lambda record: (record.at, record.id))


def _only(backtest: Backtest, rule: Rule) -> Backtest:
    for result in backtest.rules:
        if (result.rule, result.hash) == (rule.name, rule.hash):
            alone = result.model_copy(update={"gained": None, "lost": None})
            return backtest.model_copy(update={"rules": [alone], "disabled": []})
    raise ValueError(f"the backtest is not of this version of {rule.name}")
