import json
from datetime import UTC, datetime, timedelta

import pytest

from fleet_memory.agents.model import latest_model
from harness_policy.times import DAY, SECOND, clock
from policy_service.api.agents import Credentials, HookRequest
from policy_service.features.calling import CallingAgent
from policy_service.processes.run_files import Ending, Grant, RunFiles
from policy_service.runtime.followers import catch_up
from tests.fleet_memory.agents import builders
from tests.policy_service.features.hooks.calls import session_start
from tests.policy_service.features.mcp.callers import api_of, open_run, program
from tests.policy_service.processes.spawning import started
from tests.policy_service.runtime.running import Clock, running


@pytest.fixture
def live(home):
    with running(home, Clock(clock() + 120 * SECOND)) as service:
        yield service


def who(live, pid, token=""):
    return api_of(live, pid).agents.who_am_i(Credentials(token=token))


def transcript(folder, session, agent="claude-code", ago=timedelta(seconds=-30)):
    options = {"session": session, "cwd": str(folder), "start": datetime.now(UTC) - ago}
    made = (builders.ClaudeCode if agent == "claude-code" else builders.Codex)(**options)
    made.prompt()
    path = folder.parent / f"{session}.jsonl"
    made.write(path)
    said = {"model": "model-2", "content": []}
    line = {"type": "assistant", "message": said}
    with path.open("a") as file:
        print(
            json.dumps(line if agent == "claude-code" else {"type": "turn_context", "payload": said}),
            file=file,
        )
    return path


def test_a_token_counts_only_while_its_run_is_open_and_is_stored_as_a_hash(live, home):
    files = RunFiles(live.service.home)
    with started("sleep", 600) as supervisor:
        (ended, first), (stopped, second), (_, third) = (
            open_run(home, f"m#{n}", supervisor.pid, Grant(("miner",), "model-1")) for n in (1, 2, 3)
        )
        assert who(live, None, first) == CallingAgent(
            known_by="token", run="m#1", harness="m", model="model-1", roles=["miner"]
        )
        assert not any(first in path.read_text() for path in (home / "runs").iterdir())
        for wrong in (ended.token_hash, first[:-1], "m#1", "\udcff"):
            assert who(live, supervisor.pid, wrong) == CallingAgent()
        assert who(live, supervisor.pid) == CallingAgent()  # a one-shot that leaves out its token

        ended.ending = Ending(0, "success")
        files.save(ended)
        files.ask_to_stop(stopped.run, "some-rule")
        assert [who(live, None, token).run for token in (first, second, third)] == ["", "", "m#3"]
    assert who(live, None, third) == CallingAgent()


@pytest.mark.slow
def test_a_process_under_exec_is_its_innermost_run_with_the_repos_of_that_run(live, home, tmp_path):
    live.send(run="h#1", repo="forge/a/lib")
    live.send(run="h#2", repo="forge/a/secret")
    with program(tmp_path / "app", "claude") as (outer, inner):
        open_run(home, "h#1", outer)
        assert who(live, inner) == CallingAgent(
            known_by="exec", run="h#1", harness="h", repos=["forge/a/lib", "local/app"]
        )
        open_run(home, "h#3", inner)
        assert (who(live, inner).run, who(live, outer).run) == ("h#3", "h#1")


def test_naming_a_run_in_the_environment_proves_nothing(live, home):
    with started("sleep", 600) as supervisor, started("/bin/sleep", 600, env={"HARNESS_RUN": "h#1"}) as other:
        open_run(home, "h#1", supervisor.pid)
        assert (who(live, supervisor.pid).run, who(live, other.pid).run) == ("h#1", "")


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "name"), [("claude-code", "claude"), ("codex", "codex")])
def test_a_plain_session_is_known_by_its_transcript_or_else_its_hook(live, tmp_path, agent, name):
    app, harness = tmp_path / "app", f"{agent}/app"

    def run_of(session):
        return live.rows(f"SELECT DISTINCT run FROM journal WHERE session = '{session}'")[0][0]

    with program(app, name) as (pid, child):
        (tmp_path / "other").mkdir()
        catch_up(live.service, transcript(app, "earlier", agent, ago=timedelta(minutes=10)))
        catch_up(live.service, transcript(tmp_path / "other", "elsewhere", agent))
        unknown = CallingAgent(known_by="program", harness=harness, repos=["local/app"])
        assert who(live, child) == unknown

        catch_up(live.service, transcript(app, "mine", agent))
        known = {"known_by": "transcript", "run": run_of("mine"), "session": "mine", "model": "model-2"}
        if agent == "codex":  # Its transcript names a remote.
            known["repos"] = ["forge.example/acme/app", "local/app"]
        assert who(live, child) == unknown.model_copy(update=known)

        catch_up(live.service, transcript(app, "rival", agent))
        assert who(live, child) == unknown

        unread = transcript(app, "cleared", agent)
        told = json.dumps(session_start(agent, "cleared", cwd=str(app), transcript_path=str(unread)))
        live.api.agents.answer_hook(HookRequest(agent=agent, input=told, parent_pid=pid))
        hooked = who(live, child)
        assert (hooked.known_by, hooked.run, hooked.model) == ("hook", run_of("cleared"), "model-2")

        live.clock.now += DAY
        live.service.tick_and_derive()
        assert (who(live, child).session, who(live, child).run) == ("cleared", "")


def test_the_model_is_never_one_that_the_model_names(tmp_path):
    call = {"type": "tool_use", "input": {"type": "assistant", "model": "claimed"}}
    lines = [
        {"type": "assistant", "message": {"model": "old"}},
        {"type": "assistant", "message": {"model": "real", "content": [call]}},
        {"type": "user", "message": {"model": "claimed"}},
        {"type": "assistant", "message": {"model": "<synthetic>"}},
    ]
    path = tmp_path / "t.jsonl"
    path.write_text("\r\n".join(map(json.dumps, lines)) + '\n{"model": "half')
    assert (latest_model(path), latest_model(tmp_path / "gone.jsonl")) == ("real", "")
