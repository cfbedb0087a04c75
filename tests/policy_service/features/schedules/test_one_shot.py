import json
import os
import signal
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from policy_service.api.one_shots import OneShotName
from policy_service.api.operation import DeniedError
from policy_service.config.home import Home
from policy_service.features.schedules.firing import lock_by_hand
from policy_service.features.schedules.records import JobRecord
from policy_service.processes.run_files import RunFiles, run_of_token
from policy_service.processes.tree import identify
from policy_service.rpc.connect import connect
from policy_service.workflows.jobs import run_one_shot
from tests.policy_service.features.schedules.one_shots import served_years_ago, table
from tests.served import eventually
from tests.support import write_rule

pytestmark = pytest.mark.system


def fire(name):
    api = connect()
    with lock_by_hand(api.workspace.home, name) as job_lock:
        return job_lock.fire(partial(run_one_shot, api.one_shots.order(OneShotName(name=name))))


def journalled(columns):
    with connect().workspace.reading() as db:
        return db.execute(f"SELECT {columns} FROM journal WHERE kind = 'run_event' ORDER BY seq").fetchall()


def test_what_the_command_gets_and_that_nothing_of_it_stays(home, harness):
    script = (
        'sleep 60 & echo $!; cat; echo; printf "%s|" "$@" "$HARNESS_MODEL" "$(ls)"; echo; '
        'cat "$0"; printf "\\n\\033[2J"; echo broke >&2; exit 3'
    )
    command = ["sh", "-c", script, "{mcp_config}", "--usd={max_cost_usd}", "{prompt}", "{x}"]
    (home / "policy.toml").write_text(table("a", command, prompt="Say {model} $HOME"))

    done = harness("one-shot", "run", "a", code=1)

    left, prompt, arguments, config, escape = done.stdout.splitlines()
    assert (prompt, arguments) == ("Say {model} $HOME", "--usd=0.5|Say {model} $HOME|{x}|m-1||")
    assert "\x1b" not in escape
    assert done.stderr.splitlines()[-2] == "broke"
    assert done.stderr.endswith(": failed: exit code 3\n")
    server = json.loads(config)["mcpServers"]["harness-policy"]
    assert (Path(server["command"]).name, server["args"]) == ("harness-policy", ["mcp"])
    assert run_of_token(Home.at(home), server["env"]["HARNESS_RUN_TOKEN"]) is None
    assert (identify(int(left)), JobRecord(Home.at(home), "a").scratch.exists()) == (None, False)
    assert journalled("harness, trigger, outcome") == [("a", "manual", ""), ("a", "", "failed")]


def test_a_hung_one_is_ended_with_its_tree_at_its_timeout(home):
    escape = "perl -e 'exit if fork; setpgrp; print qq($$\\n); close STDOUT; sleep 60'"
    script = f"trap 'exit 0' TERM; echo $$; sleep 60 & echo $!; {escape}; wait"
    (home / "policy.toml").write_text(table("a", ["sh", "-c", script], timeout="1s"))

    firing = fire("a")

    assert (firing.outcome, firing.detail, firing.exit_code) == ("timed_out", "ended after 1s", 143)
    assert [identify(int(pid)) for pid in JobRecord(Home.at(home), "a").output()[0].split()] == [None] * 3
    assert journalled("run, outcome")[-1] == (firing.run, "timed_out")
    assert any("timed_out" in each.problem for each in connect().admin.doctor().findings)


def test_it_inherits_neither_the_operator_s_token_nor_the_label_key(home, monkeypatch):
    names = ["HARNESS_POLICY_TOKEN", "HARNESS_POLICY_LABEL_KEY", "MODEL_API_KEY"]
    for name in names:
        monkeypatch.setenv(name, name * 2)
    (home / "policy.toml").write_text(table("a", ["printenv"]))
    fire("a")
    printed = JobRecord(Home.at(home), "a").output()[0]
    assert [name for name in names if name * 2 in printed] == ["MODEL_API_KEY"]


def test_an_agent_may_not_fire_one(home, monkeypatch):
    (home / "policy.toml").write_text(table("a", ["true"]))
    monkeypatch.setenv("HARNESS_RUN", "h#1")
    monkeypatch.setattr(psutil.Process, "environ", lambda self: dict(os.environ))
    with pytest.raises(DeniedError):
        fire("a")


def test_a_firing_outlives_a_killed_service_and_holds_and_stops_apply(home, served):
    when = 'event.type == "opened" && event.trigger == "manual"'
    write_rule(home / "rules", when, level="stop", target="harness")
    one_shot = table("a", ["sh", "-c", "echo $$; exec sleep 120"], schedule="@yearly")
    settings = "[memory]\nmine_schedule = 'off'\n[memory.rules]\nenforce = ['r']\n"
    (home / "policy.toml").write_text(settings + one_shot)
    record = JobRecord(served.home, "a")
    served_years_ago(home)
    served.start()
    agent = int(eventually(lambda: record.output()[0]))
    first = record.latest()

    served.stop(signal.SIGKILL)
    (record.folder.parent / "marks.json").unlink()
    served_years_ago(home)
    served.start()
    job = served.api.one_shots.listing().jobs[0]
    assert (job.due, job.last, first.outcome) == (True, first, "running")

    # With its supervisor dead too, the agent is ended before the firing that was due begins.
    os.kill(int(RunFiles(served.home).find(first.run).supervisor.partition("-")[0]), signal.SIGKILL)
    eventually(lambda: record.written().run not in (None, first.run) and record.output()[0])
    assert (identify(agent), record.latest().failures) == (None, 1)
    psutil.Process(int(record.output()[0])).terminate()
    eventually(lambda: record.latest().ended)

    stopped, held = fire("a"), fire("a")
    assert (stopped.outcome, stopped.detail) == ("cancelled", "stopped by the rule r")
    assert (held.outcome, held.run) == ("held", None)

    (home / "policy.toml").write_text(settings + one_shot.replace("@yearly", "0 0 29 2 *"))
    served.api.admin.reload()
    eventually(lambda: "29 2" in (record.folder.parent / "marks.json").read_text())
    assert served.api.one_shots.listing().jobs[0].next.day == 29


def test_output_past_its_limit_keeps_its_end(home):
    stdout = JobRecord(Home.at(home), "a").stdout
    flood = "import os; os.write(1, b'x' * (8 * 2**20 - 3) + b'\\nthe answer\\n')"
    script = (
        f'{sys.executable} -c "{flood}"; until head -c 30 {stdout} | grep -q dropped; do sleep 0.05; done'
    )
    (home / "policy.toml").write_text(table("a", ["sh", "-c", script]))
    assert fire("a").outcome == "success"
    assert stdout.stat().st_size < 2 * 2**20 and stdout.read_text().endswith("x\nthe answer\n")
