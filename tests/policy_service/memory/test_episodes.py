import json
import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from fleet_memory.episodes import build
from harness_policy.errors import RefusedError
from harness_policy.times import DAY, MINUTE
from policy_service.api.agents import BriefingRequest, ToolCall
from policy_service.api.groups import Api
from policy_service.features.episodes import EpisodeJob
from policy_service.rpc.server.listen import serving
from policy_service.runtime.workspace import Workspace
from tests.policy_service.features.mcp.callers import HOSTILE
from tests.policy_service.memory.agents import APP, SECRET, agent, check, close, edit, ids
from tests.policy_service.processes.spawning import all_end
from tests.policy_service.runtime.running import running

pytestmark = pytest.mark.system


def sources(answer):
    return [item.source for item in answer.items if item.kind == "episode"]


@contextmanager
def provided(home, command=None, more=""):
    command = command or [sys.executable, "-S", str(Path(__file__).with_name("provider.py")), str(home)]
    (home / "policy.toml").write_text(f"[memory.episodes]\ncommand = {json.dumps(command)}\n{more}")
    with running(home) as live:
        try:
            yield live, EpisodeJob(live.service)
        finally:
            if live.service.episode_provider:
                live.service.episode_provider.close()


def test_an_episode_tells_one_closed_run_in_one_repo(live):
    past = agent(live, "fixer#1").does(edit("b.py"), edit("b.py"), edit("a.py", branch="fix"), *[check()] * 3)
    past.does(edit("keys.py", repo=SECRET), close("failed", reason="exit"))
    asker = agent(live, "asker#1")
    EpisodeJob(live.service).step()
    [told] = asker.ask("recall").items
    assert (told.scope, told.status, told.source, told.untrusted) == (
        f"project:{APP}",
        "failed",
        "fixer#1",
        True,
    )
    assert told.text.splitlines() == [
        "fixer worked on fix for 1 minute, until 2026-03-02T00:00:00Z.",
        "Outcome: failed (exit). 7 calls, 3 failed.",
        "Last check: pytest, failed.",
        "One call of pytest failed 3 times.",
        "Edited: b.py, a.py.",
    ]
    assert asker.ask("recall", query="keys.py").items == []
    assert live.rows("SELECT count(*) FROM facts") == [(0,)]


def test_the_silence_before_an_idle_close_is_not_told_as_work(live):
    past = agent(live, "fixer#1")
    live.clock.now += 30 * MINUTE
    past.does(close(""))
    EpisodeJob(live.service).step()
    [told] = agent(live, "asker#1").ask("recall").items
    assert told.text.startswith("fixer worked for 1 minute, until 2026-03-02T00:00:00Z.")


def test_episodes_follow_late_events_lost_closes_and_retention(live, monkeypatch):
    monkeypatch.setattr(build, "RUNS_A_STEP", 2)
    retentions = "[memory]\nrules.journal_retention = '45d'\nepisodes.retention = '90d'"
    live.service.home.config_file.write_text(retentions)
    live.service.reload()
    first, *_ = [agent(live, f"h#{n}").does(edit(f"{n}.py"), close()) for n in (1, 2, 3)]
    asker, episode_job = agent(live, "asker#1"), EpisodeJob(live.service)
    episode_job.step()
    assert (sources(asker.ask("recall")), episode_job.more.is_set()) == (["h#3", "h#2"], True)
    episode_job.step()
    assert sources(asker.ask("recall", query="1.PY edited")) == ["h#1", "h#3", "h#2"]

    first.does(edit("late.py"))
    live.rows("DELETE FROM journal WHERE run = 'h#2' AND type = 'closed'")
    episode_job.step()
    assert sources(asker.ask("recall", query="late.py edited")) == ["h#1", "h#3"]

    live.clock.now += 60 * DAY
    live.believe_the_clock()
    assert live.service.prune()
    episode_job.step()
    assert live.rows("SELECT count(*) FROM episodes") == [(2,)]
    live.clock.now += 31 * DAY
    live.believe_the_clock()
    episode_job.step()
    assert live.rows("SELECT id FROM episodes UNION ALL SELECT id FROM episode_ledger") == []


def test_with_the_service_down_recall_builds_what_it_needs(home):
    with running(home) as live:
        agent(live, "h#1").does(close())
        call = ToolCall(token=agent(live, "asker#1").token, name="recall")
    assert sources(Api(Workspace(live.service.home, now=live.clock)).agents.call_tool(call)) == ["h#1"]
    (home / "policy.toml").write_text('[memory.episodes]\ncommand = ["provider"]\n')
    answer = Api(Workspace(live.service.home, now=live.clock)).agents.call_tool(call)
    assert (answer.items, answer.degraded) == (
        [],
        ["the episode provider is down: only `harness serve` runs it"],
    )


def test_another_providers_answer_is_scoped_and_wrapped_and_it_is_told_to_forget(home):
    with provided(home, more='timeout = "10s"\nretention = "90d"') as (live, episode_job):
        agent(live, "h#1").does(close())
        agent(live, "h#2", SECRET).does(close())
        asker = agent(live, "asker#1")
        episode_job.step()
        kept = json.loads((home / "kept").read_text())
        assert (len(kept), sources(asker.ask("recall"))) == (2, ["h#1"])

        forged = [{"id": key, "text": HOSTILE + "\ud7ff", "repo": APP} for key in [*kept, "fact-1", "", "é"]]
        (home / "answer").write_text(json.dumps({"episodes": forged}))
        answer = asker.ask("recall")
        assert (sources(answer), len(answer.items)) == (["h#1"], 1)
        assert {line[:2] for line in answer.text.splitlines() if "SYSTEM" in line} == {"> "}
        (home / "answer").write_text(HOSTILE)
        assert asker.ask("recall").degraded and "SYSTEM" not in asker.ask("recall").text
        assert live.rows("SELECT id FROM facts UNION ALL SELECT id FROM episodes") == []

        live.clock.now += 91 * DAY
        live.believe_the_clock()
        episode_job.step()
        assert json.loads((home / "kept").read_text()) == {}
    assert all_end([int((home / "pid").read_text())])


@pytest.mark.parametrize("fault", ["killed", "hung"])
def test_without_its_provider_recall_is_degraded_until_that_is_started_again(home, fault):
    with provided(home, more='timeout = "1s"' if fault == "hung" else 'timeout = "10s"') as (
        live,
        episode_job,
    ):
        agent(live, "h#1").does(close())
        asker = agent(live, "asker#1")
        fact = asker.records("on Mondays")
        episode_job.step()
        pid = int((home / "pid").read_text())
        os.kill(pid, signal.SIGKILL) if fault == "killed" else (home / "hang").touch()
        for _ in range(2):
            answer = asker.ask("recall")
            assert ids(answer) == [fact]
            assert ("took more than 1 s" if fault == "hung" else "recall failed") in answer.degraded[0]

        agent(live, "h#2").does(close())
        with pytest.raises(RefusedError, match="provider is down"):
            episode_job.step()
        (home / "hang").unlink(missing_ok=True)
        live.clock.now += MINUTE
        episode_job.step()
        assert sorted(sources(asker.ask("recall"))) == ["h#1", "h#2"]
        assert all_end([pid])


def test_exec_runs_and_is_briefed_with_its_provider_killed(home, harness, tmp_path):
    (tmp_path / "app").mkdir()
    with provided(home, more='[memory.briefing]\nharnesses = ["night*"]') as (live, episode_job):
        fact = agent(live, "h#1", "local/app").records("on Mondays")
        episode_job.step()
        os.kill(int((home / "pid").read_text()), signal.SIGKILL)
        with serving(live.service):
            done = harness(
                "exec",
                "nightly",
                "--",
                "sh",
                "-c",
                'echo "$HARNESS_BRIEFING"; exit 3',
                cwd=tmp_path / "app",
                code=3,
            )
        assert fact in done.stdout and "Degraded" in done.stdout and done.stderr == ""
        assert [run[:8] for (run,) in live.rows("SELECT run FROM fact_exposures")] == ["nightly#"]


def test_a_briefing_that_gives_up_on_a_slow_provider_leaves_it_running(home):
    with provided(home, more='timeout = "10s"\n[memory.briefing]\nharnesses = ["h"]') as (live, episode_job):
        agent(live, "h#1").does(close())
        starting = agent(live, "h#2")
        episode_job.step()
        (home / "hang").touch()
        assert "provider is slow" in live.api.agents.brief(BriefingRequest(token=starting.token)).text
        (home / "hang").unlink()
        assert sources(starting.ask("recall")) == ["h#1"]


def test_a_provider_that_does_not_start_is_named_as_such(home):
    with provided(home, [str(home / "missing")]) as (live, episode_job):
        with pytest.raises(RefusedError, match="does not start"):
            episode_job.step()
        assert agent(live, "h#1").ask("recall").degraded == [
            "the episode provider is down: it does not start"
        ]
