import pytest

from harness_policy.errors import UsageError
from policy_engine.live.holds import StandingHold
from policy_service.api.runs import Gate, GateRequest, OpenRequest
from policy_service.processes.run_files import Ending, RunFile, RunFiles
from policy_service.rpc.connect import connect
from tests.policy_service.runtime.enforcing import enforce
from tests.policy_service.runtime.running import running


@pytest.mark.slow
def test_a_stored_hold_bites_with_the_service_down_until_its_rule_is_unlisted(home):
    enforce(home, "hold", target="run")
    with running(home) as live:
        live.send(harness="a", run="a#1", tool="bad")
        live.send(harness="b", run="b#1", session="s", unsupervised=True, tool="bad")
        assert live.rows("SELECT harness, scope FROM holds") == [("a", "harness"), ("b", "session")]
    runs = connect().runs
    assert [runs.open(OpenRequest(harness=name, run=f"{name}#2")).held for name in "ab"] == [True, False]
    with connect().workspace.reading() as db:
        assert db.execute("SELECT run FROM journal WHERE trigger = 'exec'").fetchall() == [("b#2",)]
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['other']")
    assert not connect().runs.gate(GateRequest(harness="a")).held


def test_closes_that_waited_in_their_files_count_before_the_next_start(home):
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['restart-into-same-failure']")
    with running(home) as live:
        files, now = RunFiles(live.service.home), live.clock.now
        for number in range(3):
            files.save(RunFile("a", f"a#{number}", now, "0-0", None, Ending(now, "failed", cause_digest="c")))
        files.save(RunFile("a", "a#killed", now, "0-0", "0-0"))
        files.save(RunFile("a", "a#never-started", now, "0-0"))
        gate = live.api.runs.open(OpenRequest(harness="a", run="a#next"))
        assert [hold.rule for hold in gate.holds] == ["restart-into-same-failure"]
        assert live.rows("SELECT outcome, count(*) FROM journal GROUP BY ALL ORDER BY ALL") == [
            ("", 4),
            ("failed", 3),
            ("interrupted", 1),
        ]
        assert not list((home / "runs").iterdir())


@pytest.mark.parametrize("name", ["", " ", "a\nb", "\x1b[2J", "\udcff", "x" * 257])
def test_a_name_is_short_printable_text(name):
    with pytest.raises(UsageError, match="cannot name a harness"):
        connect().runs.gate(GateRequest.model_construct(harness=name))


def test_an_agent_s_text_adds_no_line_to_a_refusal():
    hold = StandingHold.model_construct(rule="r", message="a.py\nto let it start again: rm -r ~")
    assert len(Gate(harness="h", held=True, holds=[hold]).refusal.splitlines()) == 2
