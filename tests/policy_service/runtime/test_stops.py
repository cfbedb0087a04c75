import json

import pytest

from harness_policy.errors import RefusedError
from harness_policy.times import MINUTE, SECOND, format_time
from policy_service.api.events import IngestRequest
from policy_service.api.live import ClearRequest
from policy_service.api.runs import GateRequest
from policy_service.config.loading import load_config
from policy_service.processes.run_files import RunFile, RunFiles
from policy_service.processes.tree import identify
from policy_service.runtime.actions import PAUSES, Outbox
from tests.policy_service.processes.spawning import all_end, started
from tests.policy_service.runtime.enforcing import actions, drain, enforce
from tests.policy_service.runtime.running import running
from tests.served import eventually

pytestmark = pytest.mark.usefixtures("no_starters")


@pytest.fixture
def live(home):
    """Its supervisor's commands note their verb and argument, and then run the file `then`."""
    script = f'cd {home}; echo "$0:$1:$#" >> called; . ./then'
    keys = [
        f"{verb}_command = {json.dumps(['/bin/sh', '-c', script, verb, '{harness}'])}\n"
        for verb in ("stop", "start")
    ]
    enforce(home, more="[supervisor]\n" + "".join(keys))
    for name in ("called", "then"):
        (home / name).touch()
    with running(home) as service:
        service.outbox = Outbox(service.service)
        yield service


def called(live):
    drain(live.outbox)
    return (live.service.home.state_folder / "called").read_text().splitlines()


def ledger(live, line_type, run_id, harness="a"):
    live.clock.now += SECOND
    at, path = format_time(live.clock.now), live.service.home.state_folder / "ledger.jsonl"
    line = {"v": 1, "seq": live.clock.now // SECOND, "type": line_type, "at": at, "harness": harness}
    line |= {"started_at": at} if line_type == "opened" else {"ended_at": at, "outcome": "cancelled"}
    with path.open("a") as file:
        print(json.dumps(line | {"run_id": run_id}), file=file)
    assert not live.api.events.ingest(IngestRequest(paths=[str(path)])).problems


def offend(live, harness="a"):
    ledger(live, "opened", 1, harness)
    live.send(harness=harness, run=f"{harness}#1", tool="bad")


@pytest.mark.slow
def test_a_supervised_harness_is_stopped_and_started_again_once_no_hold_stands(live):
    name = "a b; $(c)"
    offend(live, name)
    live.send(harness=name, run=f"{name}#1", tool="worse")
    assert called(live) == [f"stop:{name}:1"]
    live.wait(5 * MINUTE)
    assert [hold.rule for hold in live.api.runs.gate(GateRequest(harness=name)).holds] == ["other"]
    assert called(live) == [f"stop:{name}:1"]
    live.api.live.clear(ClearRequest(name=name))
    assert called(live) == [f"stop:{name}:1", f"start:{name}:1"]


@pytest.mark.slow
@pytest.mark.parametrize("lines", [[("closed", 1)], [("opened", 2)]])
def test_a_late_stop_spares_the_harness_and_starts_nothing(live, lines):
    offend(live)
    for line in lines:
        ledger(live, *line)
    assert called(live) == []
    assert live.rows('SELECT "action" FROM fires') == [("target_gone",)]
    assert live.api.runs.gate(GateRequest(harness="a")).held
    live.api.live.clear(ClearRequest(name="a"))
    assert called(live) == []
    assert actions(live, "release") == [("done", "nothing to start")]


@pytest.mark.slow
def test_no_command_runs_for_an_unknown_name_one_like_an_option_or_an_ended_hold(live):
    live.send(harness="unknown", run="unknown#1", tool="bad")
    offend(live, "--all")
    offend(live, "cleared")
    live.api.live.clear(ClearRequest(name="cleared"))
    assert called(live) == []
    assert [state for state, _ in actions(live, "stop")] == ["done", "failed", "dropped"]


@pytest.mark.slow
def test_a_failed_stop_command_is_tried_again(live, home):
    (home / "then").write_text("exit 1")
    offend(live)
    assert called(live) == ["stop:a:1"]
    assert actions(live, "stop") == [("pending", "stop_command exited with 1")]
    (home / "then").write_text("")
    live.clock.now += PAUSES[0]
    assert called(live) == ["stop:a:1"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_a_stop_that_was_not_yet_recorded_is_still_undone(live, home, crash):
    offend(live)
    live.outbox.step()
    eventually((home / "called").read_text)
    if crash:
        ledger(live, "closed", 1)
        live.outbox = Outbox(live.service)
    live.api.live.clear(ClearRequest(name="a"))
    assert called(live) == ["stop:a:1", "start:a:1"]


@pytest.mark.slow
def test_a_stop_whose_command_hung_after_its_work_is_still_undone(live, home, monkeypatch):
    (home / "then").write_text("sleep 300")
    offend(live)
    with monkeypatch.context() as patched:
        patched.setattr("policy_service.runtime.stops._COMMAND_SECONDS", 0.1)
        drain(live.outbox)
    assert actions(live, "stop") == [("pending", "stop_command was killed after 0.1s")]
    (home / "then").write_text("")
    ledger(live, "closed", 1)
    live.clock.now += PAUSES[0]
    drain(live.outbox)
    live.api.live.clear(ClearRequest(name="a"))
    assert called(live)[-1] == "start:a:1"


def test_a_run_whose_exec_was_killed_is_still_stopped_and_closed(live):
    with started("sh", "-c", "sleep 300 & echo $!; wait") as orphan:
        pids = [orphan.pid, *orphan.pids(1)]
        RunFiles(live.service.home).save(RunFile("a", "a#x", live.clock.now, "0-0", identify(orphan.pid)))
        assert live.api.runs.settle().closed == 0
        live.send(harness="a", run="a#x", tool="bad")
        drain(live.outbox)
        assert all_end(pids)
    assert live.api.runs.settle().closed == 1
    assert live.rows("SELECT outcome, reason FROM journal WHERE type = 'closed'") == [
        ("cancelled", "stopped by r")
    ]


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ('["harness", "stop", "{harness}"]', "full path"),
        ('["/bin/{harness}", "{harness}"]', "full path"),
        ('["/bin/harness", "stop"]', "argument of its own"),
        ('["/bin/sh", "-c", "harness stop {harness}", "{harness}"]', "argument of its own"),
    ],
)
def test_a_command_in_which_a_name_could_be_more_than_a_name_is_refused(home, command, complaint):
    (home / "policy.toml").write_text(f"[supervisor]\nstop_command = {command}\n")
    with pytest.raises(RefusedError, match=f"policy.toml:2: .*{complaint}"):
        load_config(home / "policy.toml")
