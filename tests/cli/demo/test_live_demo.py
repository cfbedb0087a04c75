import os
import subprocess
import sys
import tempfile
from contextlib import suppress

import psutil
import pytest

from cli.demo.live import STEPS, live_demo
from cli.demo.setting import RULE, STUCK
from policy_service.api.facts import FactPaging
from policy_service.api.proposals import ProposalFilter
from policy_service.features.fires import FiresRequest
from policy_service.rpc.connect import connect
from policy_service.workflows.ask import ask
from tests.served import eventually

pytestmark = pytest.mark.system


@pytest.fixture
def scratch(monkeypatch):
    """Short, since it will hold a socket."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield folder


def left_in(folder):
    """Its files, and the processes that work there."""
    left = os.listdir(folder)  # noqa: PTH208
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            left += [process] * process.cwd().startswith(folder)
    return left


def test_a_rule_goes_from_shadow_to_stopping_a_process_and_nothing_is_left(home, scratch):
    (home / "policy.toml").write_text("not TOML")
    before = sorted(home.parent.rglob("*"))
    with live_demo(pace=0.05) as demo:
        steps = {step.name: step for step in demo.steps()}
        api = connect(home=demo.home)
        assert tuple(steps) == STEPS
        fires = api.live.fires(FiresRequest(rule=RULE)).fires
        assert [fire.mode for fire in fires if fire.run.startswith(STUCK)] == ["shadow", "active"]
        assert "exit code 143" in steps["stopped"].text
        assert not psutil.pid_exists(steps["stopped"].pid)
        assert [hold.held for hold in api.live.holds().holds] == [STUCK]
        assert len(api.facts.pending(FactPaging(tell=False)).facts) == 1
        assert len(api.facts.contradictions().contradictions) == 1
        [proposal] = api.proposals.listing(ProposalFilter()).proposals
        assert proposal.backtest.fires
        assert {each.status for each in ask(api, "Why?").citations} == {"resolved", "invented"}
    assert left_in(scratch) == []
    assert sorted(home.parent.rglob("*")) == before


def test_nothing_is_left_when_the_command_is_killed(scratch):
    command = [sys.executable, "-m", "cli", "demo", "--live", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        assert '"started"' in demo.stdout.readline()
        assert len(left_in(scratch)) > 3
        demo.kill()
    eventually(lambda: not left_in(scratch))
