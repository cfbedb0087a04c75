"""Evidence is append-only, what is appended must verify, and a reviewer must hear when it is out of date."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from backtest.evidence.build import scope_in
from backtest.evidence.packet import RulePacket
from backtest.evidence.verify import parse_rule_packet, verify_packet
from backtest.privacy.labels import Labeller
from backtest.review.results import ChangedRule, PacketText, RepoChange, ReviewFinding, Severity
from backtest.review.rule_checks import Checked, concluded
from harness_policy.errors import RefusedError
from harness_policy.store.database import scratch_store
from harness_policy.store.sql import Database
from harness_policy.text import counted
from policy_engine.rules.load import load_rule
from policy_engine.rules.source import Scope


def check_evidence(
    db: Database | None, change: RepoChange, changes: Sequence[ChangedRule], labeller: Labeller | None
) -> Checked:
    evidence = change.evidence
    new = [text for text in evidence.packets if text.is_new]
    faults = (
        (evidence.links, "it is a link; commit a plain file in its place"),
        (evidence.altered, "the file was altered, and evidence is append-only; restore it from the base"),
        (evidence.deleted, "the file was deleted, and evidence is append-only; restore it from the base"),
    )
    findings = [_finding("error", path, said) for paths, said in faults for path in paths]
    doubts = [finding for text in new for finding in _verify(db, text, labeller)]
    outdated = list(_outdated(change, changes))
    summary = (
        f"{counted(len(new), 'new packet')}, {len(new) - len(doubts):,} reproduced; "
        f"{counted(len(evidence.altered) + len(evidence.deleted), 'file')} altered or deleted."
    )
    if outdated:
        summary += f" {counted(len(outdated), 'rule has', 'rules have')} changed since the evidence was made."
    findings += doubts + outdated
    if not findings and not new:
        return concluded("evidence", "skipped", "The change touches no packet.", [])
    return concluded("evidence", "unverified" if findings else "passed", summary, findings)


def readable_packets(change: RepoChange) -> Iterator[tuple[PacketText, RulePacket]]:
    for text in change.evidence.packets:
        with suppress(RefusedError):
            yield text, parse_rule_packet(text.text.encode())


def _verify(db: Database | None, text: PacketText, labeller: Labeller | None) -> Iterator[ReviewFinding]:
    """One finding, unless the packet is sound and its backtest was reproduced."""
    with TemporaryDirectory(prefix="harness-policy-") as folder:
        try:
            path = _written(text, Path(folder))
        except RefusedError as error:
            yield _finding("error", text.path, str(error))
            return
        result = verify_packet(path, lambda: nullcontext(db) if db else scratch_store(), labeller)
    if not result.ok:
        yield _finding("error", text.path, result.problem or result.replay.reason)
    elif result.replay.status != "reproduced":
        why = result.replay.reason if db else "the review had no journal snapshot"
        yield _finding("warning", text.path, f"the packet is sound, but was not replayed: {why}")


def _written(text: PacketText, folder: Path) -> Path:
    """No name comes from the request: the schema allows an artifact's path to be only a hash."""
    if text.fault:
        raise RefusedError(text.fault)
    (folder / "artifacts").mkdir()
    for artifact in parse_rule_packet(text.text.encode()).artifacts:
        (folder / artifact.path).write_bytes(text.artifacts.get(artifact.sha256, "").encode())
    (folder / "packet.json").write_bytes(text.text.encode())
    return folder / "packet.json"


def _outdated(change: RepoChange, changes: Sequence[ChangedRule]) -> Iterator[ReviewFinding]:
    touched, subjects = {each.rule for each in changes}, dict[str, list[tuple[Scope | None, str]]]()
    for text, packet in readable_packets(change):
        artifact = text.artifacts.get(packet.artifacts[0].sha256, "") if packet.artifacts else ""
        subjects.setdefault(packet.subject.rule, []).append((scope_in(artifact), packet.subject.hash))
        if text.is_new:
            touched.add(packet.subject.rule)
    said = (
        "the rule has changed since its evidence packet was made, so no packet covers this version; "
        "`harness rules propose` makes a new one"
    )
    for given in (each for each in change.rules if each.stem in touched and each.stem in subjects):
        versions = [(load_rule(given.under(scope)).rule, covered) for scope, covered in subjects[given.stem]]
        if all(rule and rule.hash != covered for rule, covered in versions):
            yield _finding("warning", given.path, said)


def _finding(severity: Severity, path: str, message: str) -> ReviewFinding:
    return ReviewFinding(severity=severity, check="evidence", path=path, message=message)
