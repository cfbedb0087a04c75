import json
import subprocess
import sys
from pathlib import Path

import pytest

from fleet_memory.calls.cause import cause_digest
from harness_policy.store.database import open_store
from harness_policy.times import MINUTE, SECOND, clock
from policy_service.api.events import IngestRequest
from policy_service.api.live import ClearRequest
from policy_service.api.runs import GateRequest
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from policy_service.rpc.server.listen import serving
from policy_service.runtime.actions import Outbox
from tests.docs import examples
from tests.policy_service.processes.spawning import all_end, started
from tests.policy_service.runtime.enforcing import drain, enforce
from tests.policy_service.runtime.running import Clock, running
from tests.served import eventually
from tests.support import START, event, write_events

pytestmark = pytest.mark.system

HARNESS = Path(sys.executable).with_name("harness")
CLOSES = "SELECT outcome, exit_code, reason FROM journal WHERE type = 'closed' ORDER BY seq"


def agent(script):
    """It prints its run, and then follows the script."""
    command = [HARNESS, "exec", "a", "--", "sh", "-c", f'echo "$HARNESS_RUN"; {script}']
    return started(*command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)


def stored(query):
    with connect().workspace.reading() as db:
        return db.execute(query).fetchall()


def test_a_failure_is_journalled_with_its_cause_but_not_its_output(harness, home):
    script = 'echo "$HARNESS_NAME $1"; echo "no luck after 31s" >&2; exit 3'
    done = harness("exec", "a", "--json", "--", "sh", "-c", script, "sh", "--json", code=3)
    said, result = done.stderr.splitlines()
    assert (done.stdout, said) == ("a --json\n", "no luck after 31s")
    run, cause = json.loads(result)["run"], cause_digest("no luck after 7s")
    assert stored("SELECT type, run, outcome, exit_code, cause_digest FROM journal ORDER BY seq") == [
        ("opened", run, "", 0, ""),
        ("closed", run, "failed", 3, cause),
    ]
    assert not any(b"no luck" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "words", ["-- echo touch ran", "a touch ran", "a touch ran --json", "a touch -- touch ran", "a"]
)
def test_nothing_runs_unless_dashes_part_one_name_from_the_command(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, printed = examples.run("exec", *words.split())
    assert (code, list(tmp_path.iterdir())) == (2, [])
    assert "a name for the agent, then --, then its command" in printed


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), (__file__, 126)])
def test_a_command_that_cannot_start_exits_as_in_a_shell(harness, program, code):
    assert program in harness("exec", "a", "--", program, code=code).stderr
    assert stored(CLOSES) == [("failed", code, "")]


def test_an_enforced_rule_ends_the_tree_and_holds_until_its_evidence_ages_out(harness, home):
    enforce(home)
    script = f"""sleep 300 & echo $!; sh -c 'sleep 300 & echo $!; wait' & echo $$
                 read go; env -u HARNESS_RUN {HARNESS} rules clear a; echo $?; wait"""
    # The service starts only after the run has.
    with agent(script) as process:
        run, pids = process.stdout.readline().strip(), process.pids(3)
        with running(home, Clock(clock())) as live, serving(live.service):
            live.send(harness="a", run=run, tool="bad")
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "1\n"
            assert live.api.runs.gate(GateRequest(harness="a")).held

            drain(Outbox(live.service))
            assert process.wait(60) == 143
            assert all_end(pids)
            refusal, stopped = process.stderr.read().splitlines()
            assert run in refusal
            assert stopped.startswith(f"stopped: the rule r ended {run}")
            assert live.rows(CLOSES) == [("cancelled", 143, "stopped by r")]

            refused = harness("exec", "a", "--", "echo", "ran", code=75)
            assert refused.stdout == ""
            assert "held by the rule r" in refused.stderr
            assert "rules clear a" in refused.stderr
            assert json.loads(harness("gate", "a", "--json", code=75).stdout)["held"]

            live.wait(5 * MINUTE)
            assert live.rows("SELECT end_reason FROM holds") == [("aged_out",)]
            assert harness("exec", "a", "--", "echo", "ran").stdout == "ran\n"


def test_the_real_service_stops_a_run_while_its_notify_command_hangs(served, home):
    hang = ["/bin/sh", "-c", f"cd {home}; touch told; until [ -e go ]; do sleep 0.05; done"]
    enforce(home, more=f"[notify]\ntimeout = '1m'\ncommand = {json.dumps(hang)}")
    served.start()
    try:
        with agent("sleep 300 & echo $!; wait") as process:
            run, pids = process.stdout.readline().strip(), process.pids(1)
            call = event((clock() - START) / SECOND, "tool", harness="a", run=run, tool="bad")
            served.api.events.ingest(IngestRequest(paths=[str(write_events(home / "sent.jsonl", [call]))]))
            assert process.wait(30) == 143
            assert all_end(pids)
        eventually((home / "told").exists)
        assert '"kind": "notify"' not in served.log
    finally:
        (home / "go").touch()
    assert [each.check for each in served.api.admin.doctor().findings if each.check != "disabled_rule"] == [
        "hold"
    ]
    served.api.live.clear(ClearRequest(name="a"))
    eventually(lambda: all(said in served.log for said in ("rule fired", '"kind": "notify"', "hold ended")))
    assert run not in served.log


def test_a_late_stop_spares_the_next_run(home):
    enforce(home)
    with running(home, Clock(clock())) as live, serving(live.service), agent("read go") as first:
        run = first.stdout.readline().strip()
        with agent("read go; echo spared") as second:
            second.stdout.readline()
            live.send(harness="a", run=run, tool="bad")
            first.communicate("\n", 60)
            assert live.rows('SELECT "action" FROM fires') == [("stop",)]
            drain(Outbox(live.service))
            assert live.rows('SELECT "action" FROM fires') == [("target_gone",)]
            assert not list(home.glob("runs/*.stop"))
            assert second.communicate("\n", 60) == ("spared\n", "")
        assert live.api.runs.gate(GateRequest(harness="a")).held
        assert live.rows(CLOSES) == [("success", 0, "")] * 2


def test_a_close_outlasts_a_busy_store_and_a_killed_exec(home):
    with agent("read go; exit 4") as process:
        process.stdout.readline()
        with open_store(Home.at(home).store, write=True):
            print(file=process.stdin, flush=True)
            eventually(lambda: any('"failed"' in path.read_text() for path in home.glob("runs/*.json")))
            process.kill()
            process.wait(60)
    assert connect().runs.settle().closed == 1
    assert stored(CLOSES) == [("failed", 4, "")]
