import json

import pytest
from jsonschema import validate

from backtest.evidence.packet import seal_of, spelt
from fleet_memory.facts.fact import Statement, Witness
from fleet_memory.facts.recording import record_fact
from harness_policy.times import SECOND
from policy_service.api.admin import RunEvidenceRequest, VerifyRequest
from policy_service.features.facts import open_facts
from tests.backtest.evidence.schemas import schema_of
from tests.fleet_memory.graph.fleet import REPO, api_at, edit, send, verify
from tests.policy_service.runtime.running import Clock, running
from tests.support import START, write_rule


def evidence(api, run="h#1"):
    return api.admin.evidence_of_run(RunEvidenceRequest(run=run, actor="me"))


@pytest.mark.slow
def test_only_a_last_check_that_passed_on_the_final_code_passes(home):
    runs = {
        "a#1": ("passed", [edit(1, "a#1"), verify(2, "a#1", "failed"), verify(3, "a#1")]),
        "b#1": ("failed", [verify(1, "b#1"), verify(2, "b#1", "failed"), verify(3, "b#1", "denied")]),
        "c#1": ("unverified", [verify(1, "c#1"), edit(2, "c#1")]),
        "d#1": ("unverified", [verify(1, "d#1"), verify(2, "d#1", "unknown")]),
        "e#1": ("unverified", [edit(1, "e#1")]),
    }
    api = send(api_at(home), *(event for _, events in runs.values() for event in events))
    for run, (status, _) in runs.items():
        assert [check.status for check in evidence(api, run).checks] == [status, "unverified"]


def test_fires_are_measured_and_facts_are_claims(home):
    write_rule(home / "rules", 'event.run == "h#1"')
    (home / "policy.toml").write_text("[memory.rules]\nshadow_period = '0s'")
    with running(home, Clock(START + 9 * SECOND)) as live:
        send(live.api, verify(1), verify(2, "g#1"))
        with open_facts(live.api.workspace) as store:
            record_fact(store, Witness("h#1", (REPO,)), Statement.of("tool:pytest", "flaky", "on Mondays"))
        packet, quiet = json.loads(evidence(live.api).text), evidence(live.api, "g")
    validate(packet, schema_of("run-evidence-v1.json"))
    assert [check["status"] for check in packet["checks"]] == ["passed", "failed"]
    assert [fire["rule"] for fire in packet["measurements"][1]["latest"]] == ["r"]
    assert [(claim["predicate"], claim["text"]) for claim in packet["claims"]] == [("flaky", "on Mondays")]
    assert ([check.status for check in quiet.checks], json.loads(quiet.text)["claims"]) == (
        ["passed"] * 2,
        [],
    )


@pytest.mark.parametrize(
    ("before", "after", "reseal", "outcome"),
    [
        ("", "", False, "reproduced"),
        ('"failed": 1', '"failed": 0', False, "does not match its seal"),
        ('"failed": 1', '"failed": 0', True, "differs"),
        ('"status": "failed"', '"status": "passed"', True, "checks and its measurements disagree"),
    ],
)
def test_verify_catches_a_changed_packet(home, tmp_path, before, after, reseal, outcome):
    api = send(api_at(home), verify(1, result="failed"))
    document = json.loads(evidence(api).text.replace(before, after))
    (path := tmp_path / "packet.json").write_text(
        spelt(document | ({"seal": seal_of(document)} if reseal else {}))
    )
    result = api.admin.verify_evidence(VerifyRequest(path=path))
    assert outcome in (result.problem or result.replay.status)
    assert result.ok == (outcome == "reproduced")
