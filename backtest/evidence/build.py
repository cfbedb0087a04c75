"""Making a rule's packet. It reads no clock, so the same inputs give the same bytes.

The rows of one UTC day that agree in the `SHARED` fields are a group. A group's digest is the SHA-256 of
those fields and then of its rows' times and `OWN` fields, sorted; hashing what rows share only once halves
the work. A day's digest is that of its groups' digests, sorted, and the span's that of its days', in order.
Only SHA-256, decimal numbers and byte order go into it, none of which a DuckDB release can change.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from pydantic import ValidationError

from aggregates.journal import Span, cut
from aggregates.schema import FIELDS
from backtest.evidence.packet import (
    Artifact,
    BacktestMeasurement,
    CasesMeasurement,
    Check,
    Claim,
    FireRecord,
    JournalSpan,
    LintMeasurement,
    Measurements,
    Role,
    RulePacket,
    RuleSubject,
    Status,
    seal_of,
    spelt,
)
from backtest.privacy.labels import Labeller
from backtest.privacy.redact import redact
from backtest.results import Backtest, Fire
from backtest.testing.files import RuleAndTests
from backtest.testing.results import RuleResult
from harness_policy.errors import RefusedError
from harness_policy.models import Model
from harness_policy.store.sql import Database, columns, run
from harness_policy.text import counted
from harness_policy.times import DAY, to_datetime, to_micros
from policy_engine.cel import tree
from policy_engine.cel.program import fields_named
from policy_engine.rules.load import load_rule
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import RuleText, Scope


def judge(measurements: Measurements) -> list[Check]:
    lint, cases, backtest = measurements
    return [
        make_check(
            "lint",
            "harness rules lint",
            ("passed", f"The rule loads, with {counted(lint.warnings, 'warning')}."),
            "The file is a valid rule, and its expression is well typed and within the cost limit.",
            ["That the expression means what its description says."],
        ),
        make_check(
            "tests",
            "harness rules test",
            _of_cases(cases),
            "The rule fires on the events of its test file where that file expects it, and on no others.",
            ["That the expectations are right.", "What the rule does on events unlike those in the tests."],
        ),
        make_check(
            "backtest",
            "harness rules backtest",
            _of_backtest(backtest),
            "Over this span of the journal, with cooldowns starting empty, the rule gives the listed fires.",
            [
                "That the fires are real problems, or that none was missed.",
                "That the journal holds all that the agents did.",
                "How often the rule will fire in future, or how agents behave once it acts.",
            ],
        ),
    ]


def make_check(name: str, oracle: str, verdict: tuple[Status, str], proves: str, limits: list[str]) -> Check:
    status, reason = verdict
    proven = [proves] if status == "passed" else []
    return Check(name=name, oracle=oracle, status=status, reason=reason, proves=proven, doesNotProve=limits)


def _of_cases(cases: CasesMeasurement) -> tuple[Status, str]:
    if cases.file_errors:
        return "failed", "The test file does not load."
    if cases.failed:
        return "failed", f"{cases.failed:,} of {counted(cases.passed + cases.failed, 'case')} failed."
    if not cases.passed:
        return "unverified", "The rule has no tests."
    return "passed", f"{counted(cases.passed, 'case')} passed."


def _of_backtest(backtest: BacktestMeasurement) -> tuple[Status, str]:
    if backtest.sources_silent:
        return "unverified", "The sources were silent: the span has none of the events that the rule needs."
    if not backtest.fires:
        return "unverified", f"The rule never fired in {counted(backtest.events, 'event')}."
    return "passed", f"{counted(backtest.fires, 'fire')} in {counted(backtest.events, 'event')}."


SHARED = (
    "kind", "type", "harness", "run", "adapter", "repo", "branch", "session", "unsupervised", "tool",
    "action", "result", "is_error", "programs", "flags", "mark", "trigger", "outcome", "reason",
    "cause_digest", "exit_code", "cost_cents", "duration_ms", "edge", "from", "to", "scope", "harnesses",
    "runs", "fact", "fact_kind", "predicate", "status", "previous_status", "stance", "subject", "untrusted",
)  # fmt: skip
OWN = ("id", "tokens", "digest", "path", "paths")

_ROWS_AT_ONCE = 500_000


def reach_of(rule: Rule, span: Span) -> Span:
    """`span`, and before it the rows that the rule's longest window can hold."""
    longest = max((call.window for call in rule.program.aggregates), default=1)
    return Span(span.since - longest + 1, span.until)


def newer_fields(rule: Rule) -> tuple[str, ...]:
    """The fields beyond `SHARED` and `OWN` that the rule reads, which its digest adds to `OWN`.

    Those two never change, so a packet keeps its digest when the schema gains a field, filled or not.
    """
    return tuple(sorted((fields_named(rule.program) & FIELDS.keys()) - {*SHARED, *OWN}))


def _sees_calls(rule: Rule) -> bool:
    kinds = [
        dict(each).get("kind") for call in rule.program.aggregates for each in (call.selector, call.reset)
    ]
    return rule.on == "call" or any(isinstance(kind, tree.Literal) and kind.value == "call" for kind in kinds)


def digest_span(db: Database, span: Span, rule: Rule | None = None) -> JournalSpan:
    """What format 2 adds to a span counts only for a rule that reads it, so an upgrade keeps a digest."""
    own = OWN + newer_fields(rule) if rule else OWN
    rows = "journal"
    if not rule or "cost_cents" not in fields_named(rule.program):
        rows = "(SELECT * REPLACE (if(type = 'closed', cost_cents, 0) AS cost_cents) FROM journal)"
    seen = "true" if rule and _sees_calls(rule) else "kind <> 'call'"
    query = f"""
        SELECT sum(rows), sha256(array_to_string(list_sort(list(hash)), '')) FROM (
            SELECT time_us // {DAY} AS day, count(*) AS rows, sha256(concat(
                {_encoded(SHARED)},
                array_to_string(list_sort(list(concat(time_us, ',', {_encoded(own)}))), '')
            )) AS hash
            FROM {rows} WHERE time_us >= $since AND time_us < $before AND {seen}
            GROUP BY day, {columns(SHARED)}
        ) GROUP BY day ORDER BY day"""
    midnights = {part.since // DAY * DAY for part in cut(db, span, _ROWS_AT_ONCE)}
    starts = [span.since, *sorted(each for each in midnights if each > span.since)]
    days = [
        day
        for since, before in zip(starts, [*starts[1:], span.until + 1], strict=True)
        for day in run(db, query, {"since": since, "before": before}).fetchall()
    ]
    return JournalSpan(
        since=to_datetime(span.since),
        until=to_datetime(span.until),
        rows=sum(rows for rows, _ in days),
        sha256=sha256("".join(digest for _, digest in days).encode()).hexdigest(),
    )


def _encoded(names: tuple[str, ...]) -> str:
    """Arguments for `concat`. Texts and lists start with their length, so no two rows are spelt alike."""
    forms = {
        "string": "strlen({0}), ':', {0}",
        "int": "{0}, ','",
        "bool": "if({0}, '1,', '0,')",
        "list": "len({0}), ',', array_to_string([concat(strlen(x), ':', x) FOR x IN {0}], '')",
    }
    return ", ".join(forms[FIELDS[name].type].format(f'"{name}"') for name in names)


class PacketFiles(Model):
    """A rule's packet, and the files that hold it and its artifacts."""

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
) -> PacketFiles:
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
    contents: dict[Role, str] = {"rule": rule_artifact(texts.rule)}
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
        journal=digest_span(
            db, reach_of(rule, Span(to_micros(backtest.since), to_micros(backtest.until))), rule
        ),
        seal="0" * 64,
    )
    packet.seal = seal_of(packet.model_dump(mode="json"))
    folder = f"evidence/{rule.name}"
    path = f"{folder}/packet-{packet.seal[:16]}.json"
    files = {f"{folder}/{artifact.path}": contents[artifact.role] for artifact in artifacts}
    return PacketFiles(
        packet=packet, packet_path=path, files={path: spelt(packet.model_dump(mode="json"))} | files
    )


_SCOPE_LINE = "\n# Backtested under: "


def rule_artifact(text: RuleText) -> str:
    """The file, and in a last comment its scope, without which the backtest could not be repeated."""
    return f"{text.text}{_SCOPE_LINE}{text.scope.model_dump_json()}\n" if text.scope else text.text


def scope_in(artifact: str) -> Scope | None:
    with suppress(ValidationError):
        return Scope.model_validate_json(artifact.rpartition(_SCOPE_LINE)[2])
    return None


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
        sources_silent=not backtest.rows
        or result.missing is not None
        or bool(result.unseen and not result.fires),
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
