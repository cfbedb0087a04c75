import json
from hashlib import sha256

import pytest

from aggregates.journal import Span
from backtest.privacy.labels import Labeller
from backtest.privacy.names import names_of_fleet_in
from harness_policy.errors import RefusedError
from harness_policy.times import DAY, HOUR
from tests.backtest.evidence.fleet import ROWS, RULE, SECRETS, SPAN, cases, evidence_of
from tests.support import START, rule_text, store_rows

QUIET = Span(START + DAY, START + DAY + HOUR)
ON_SILENCE = rule_text('count({"kind": "run_event"}, duration("5m")) == 0', on="tick", target="fleet")


@pytest.mark.slow
def test_files_are_named_by_their_content(fleet):
    evidence = evidence_of(fleet, tests=cases(True))
    packet, *artifacts = evidence.files.items()
    assert packet[0] == evidence.packet_path == f"evidence/r/packet-{evidence.packet.seal[:16]}.json"
    assert [path.rsplit(".")[0] for path, _ in artifacts] == [
        f"evidence/r/artifacts/{sha256(text.encode()).hexdigest()}" for _, text in artifacts
    ]
    rule, tests, fires = (text for _, text in artifacts)
    assert (rule, tests) == (RULE, cases(True))
    events = [json.loads(line)["event_id"] for line in fires.splitlines()]
    assert events == ["lemur-10-1", "lemur-45-1", "lemur-110-2"]


def test_another_order_of_import_gives_the_same_bytes(fleet, db):
    for each in reversed(ROWS):
        store_rows(db, [each])
    assert evidence_of(db).files == evidence_of(fleet).files


@pytest.mark.parametrize(
    ("options", "tests", "backtest", "reason"),
    [
        ({"tests": cases(True)}, "passed", "passed", "3 fires in 5 events"),
        ({"tests": cases(False)}, "failed", "passed", "1 of 1 case failed"),
        ({"tests": "[[case"}, "failed", "passed", "does not load"),
        ({"rule": rule_text("event.tokens > 9")}, "unverified", "unverified", "never fired"),
        ({"span": QUIET}, "unverified", "unverified", "silent"),
        ({"span": QUIET, "rule": ON_SILENCE}, "unverified", "unverified", "silent"),
        ({"rule": rule_text('event.type == "loop_stopped"')}, "unverified", "unverified", "silent"),
    ],
)
def test_what_nothing_tried_is_unverified(fleet, options, tests, backtest, reason):
    checks = evidence_of(fleet, **options).packet.checks
    assert {each.name: each.status for each in checks} == {
        "lint": "passed",
        "tests": tests,
        "backtest": backtest,
    }
    assert reason in " ".join(each.reason for each in checks)
    assert all(each.doesNotProve and bool(each.proves) == (each.status == "passed") for each in checks)


def test_a_rationale_is_a_claim_and_changes_no_measurement(fleet):
    plain, argued = evidence_of(fleet).packet, evidence_of(fleet, rationale="All tests pass.").packet
    assert [claim.text for claim in argued.claims] == ["All tests pass."]
    assert (argued.measurements, argued.checks) == (plain.measurements, plain.checks)


def test_a_public_packet_names_nothing(fleet):
    labeller = Labeller(b"the secret of labels")
    evidence = evidence_of(fleet, tests=cases(True), rationale="Seen in wombat.", labeller=labeller)
    text = json.dumps(evidence.files)
    assert not [word for word in (*SECRETS, "someone", "secret", "Seen") if word in text]
    assert names_of_fleet_in(fleet, text) == []


def test_a_rule_that_does_not_load_has_no_evidence(fleet):
    with pytest.raises(RefusedError, match="does not load"):
        evidence_of(fleet, rule_text("event.nope"), span=SPAN)
