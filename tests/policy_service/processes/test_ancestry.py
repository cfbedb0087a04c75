import os
import subprocess
import sys

import psutil
import pytest

from policy_service.config.home import Home
from policy_service.processes.registry import agent_above, register_agent
from policy_service.processes.tree import identify
from tests.policy_service.processes.spawning import started
from tests.served import eventually

SLEEPER = "sh -c 'echo $$; exec sleep 300'"


def asleep(process):
    (pid,) = process.pids(1)
    eventually(lambda: psutil.Process(pid).name() == "sleep")
    return pid


@pytest.mark.parametrize(
    "script", [f"{SLEEPER}; :", f"env -i {SLEEPER}; :", f"(env -i {SLEEPER} &); exec sleep 300"]
)
def test_an_agents_descendants_are_known_and_its_parent_is_not(home, script):
    home = Home.at(home)
    with started("sh", "-c", script) as agent:
        pid = asleep(agent)
        assert agent_above(home, pid) is None
        register_agent(home, agent.pid, "nightly")
        assert [agent_above(home, each) for each in (pid, agent.pid, os.getpid())] == ["nightly"] * 2 + [None]


@pytest.mark.parametrize(
    ("variable", "label"),
    [
        ("HARNESS_RUN=a#1", "a#1"),
        ("HARNESS_RUN_ID=7", "Harness run 7"),
        ("HARNESS_RUN=", None),
        ("HARNESS_NAME=a", None),
        ("CLAUDECODE=1", None),
        ("CODEX_SANDBOX=seatbelt", None),
    ],
)
def test_only_a_runs_variable_counts_and_a_child_cannot_shed_it(home, variable, label):
    with started("env", variable, "sh", "-c", f"env -i {SLEEPER}; :") as process:
        assert agent_above(Home.at(home), asleep(process)) == label


def test_a_reused_pid_is_nobody_and_dead_entries_are_removed(home):
    with started("sleep", "300") as first, started("sleep", "300") as second:
        register_agent(Home.at(home), first.pid, "earlier")
        (entry,) = (home / "agents").iterdir()
        entry.rename(entry.with_name(entry.name.replace("-", "-1", 1)))
        assert agent_above(Home.at(home), first.pid) is None
        register_agent(Home.at(home), second.pid, "later")
        assert [each.name for each in (home / "agents").iterdir()] == [identify(second.pid)]


def test_init_and_ended_processes_are_never_agents(home):
    with started("true") as ended:
        ended.wait()
    for pid in (0, 1, ended.pid):
        register_agent(Home.at(home), pid, "everyone")
    assert not (home / "agents").exists()
    assert agent_above(Home.at(home), ended.pid) is None


def test_a_process_keeps_its_identity_when_the_clock_is_set_and_whoever_asks(monkeypatch):
    asking = f"from policy_service.processes.tree import identify; print(identify({os.getpid()}))"
    elsewhere = subprocess.run([sys.executable, "-c", asking], capture_output=True, text=True).stdout
    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil, "OSX", True)
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 1.0)
    assert identify(os.getpid()) == elsewhere.strip()
