import json

import pytest

from harness_policy.times import MINUTE, SECOND, format_time, to_datetime
from policy_service.runtime import followers
from policy_service.runtime.followers import catch_up, source_activity
from policy_service.runtime.workspace import Workspace
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.fleet_memory.supervisor.lines import at, ledger, telemetry
from tests.policy_service.runtime.enforcing import enforce
from tests.policy_service.runtime.following import add, follow, following
from tests.policy_service.runtime.running import Clock
from tests.support import START

pytestmark = pytest.mark.usefixtures("no_starters")


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


@pytest.fixture
def home(tmp_path, logs):
    enforce(tmp_path / "home", more=f"shadow_period = '0s'\n{follow(logs)}")
    return tmp_path / "home"


def bad(session):
    return session.call("bad", {}).result()


def just_before(name, seconds=20):
    return ClaudeCode(name, start=to_datetime(START - seconds * SECOND))


def native(at, **fields):
    return json.dumps({"type": "tool", "at": format_time(at), "run": "r", **fields}).encode() + b"\n"


@pytest.mark.slow
def test_what_was_there_is_history_however_fresh_and_what_is_appended_is_live(home, logs):
    session = bad(bad(just_before("s1").prompt().edit("a.py")))
    path = session.write(logs / "app" / "s1.jsonl")
    helper = ClaudeCode("s1", start=session.now, agent="a1")
    bad(bad(helper)).write(logs / "app" / "s1" / "subagents" / "agent-a1.jsonl")
    add(logs / "events.jsonl", native(START - 1, tool="bad") + native(START + MINUTE, tool="bad"))
    with following(home) as live:
        live.step()
        assert live.tools() == [False] * 7
        assert live.rows(
            "SELECT count(*) FILTER (live), count(*) FILTER (type = 'edge_added') FROM journal"
        ) == [(0, 1)]
        assert not live.rows("FROM holds")

        live.clock.now += 20 * SECOND
        call, result = bad(session.wait(seconds=20)).lines()[-2:]
        add(path, call + b"\n" + result[:40])
        live.followers.read_recent()
        assert len(live.tools()) == 7
        add(path, result[40:] + b"\n")
        live.followers.read_recent()
        assert live.rows("SELECT type, tool FROM journal WHERE live") == [("call", "bad"), ("tool", "bad")]
        assert len(live.rows("FROM holds")) == 1
        assert source_activity(Workspace.of(live.service))[0].faults == ()


def test_a_new_file_is_live_but_one_that_is_copied_in_is_not(home, logs):
    with following(home) as live:
        live.wait(3 * MINUTE)
        live.step()
        live.session("copied", 100).bash("ls").write(logs / "copied.jsonl")
        live.session("new", 3).bash("ls").write(logs / "deep" / "er" / "new.jsonl")
        live.followers.read_recent()
        assert live.tools() == [False, True]


@pytest.mark.slow
def test_event_files_survive_truncation_and_rotation_and_keep_identical_lines_apart(tmp_path, logs):
    path = logs / "events.jsonl"
    enforce(tmp_path / "home", more=follow(path))
    with following(tmp_path / "home") as live:
        for _ in range(2):
            add(path, native(START + 1, tool="twice"))
            live.step()
        path.write_bytes(native(START + 2, tool="cut"))
        live.step()
        add(path, native(START + 3, tool="last"))
        path.rename(f"{path}.1")
        add(path, native(START + 4, tool="first"))
        live.step()
        assert live.tools("tool") == ["twice", "twice", "cut", "last", "first"]
        assert all(live.tools())


@pytest.mark.slow
def test_a_restart_goes_on_at_the_cursor_and_silence_ends_an_open_call(home, logs):
    clock, session = Clock(), just_before("s1").bash("ls")
    session.write(logs / "s1.jsonl")
    with following(home, clock) as live:
        live.step()
    session.wait(seconds=30).bash("pwd").call("Bash", {"command": "sleep 9999"}).write(logs / "s1.jsonl")
    clock.now += MINUTE
    live.session("meanwhile", 9).bash("ls").write(logs / "meanwhile.jsonl")
    with following(home, clock) as live:
        live.step()
        assert live.tools() == [False, True, False]
        clock.now += 31 * MINUTE
        live.step()
        assert live.tools("result") == ["ok", "ok", "unknown", "ok"]


@pytest.mark.slow
def test_a_reload_adds_paths_and_reads_again_without_making_anything_live(home, logs, tmp_path):
    just_before("s1").bash("./prove").write(logs / "s1.jsonl")
    with following(home) as live:
        live.step()
        live.clock.now += MINUTE
        live.session("s2", 5).bash("ls").write(tmp_path / "more" / "s2.jsonl")
        enforce(home, more=follow(logs, tmp_path / "more") + "verify_commands = ['./prove']")
        live.service.reload()
        live.step()
        assert live.tools("(action, live)") == [("verify", False), ("search", False)]


@pytest.mark.slow
def test_a_long_import_leaves_room_for_live_lines_and_idle_files_are_not_opened(home, logs, monkeypatch):
    monkeypatch.setattr(followers, "_STEP_FILES", 2)
    for number in range(4):
        just_before(f"s{number}", 9000).bash("ls").write(logs / f"s{number}.jsonl")
    with following(home) as live:
        live.step()
        assert live.followers.more_backlog.is_set()
        live.session("new").bash("ls").write(logs / "z.jsonl")
        live.followers.read_recent()
        assert live.tools() == [False, False, True]
        live.step()
        assert len(live.tools()) == 5
        monkeypatch.setattr(followers, "Importer", None)
        live.step()


def test_faults_are_told_and_stop_nothing(home, logs, tmp_path):
    enforce(home, more=follow(logs, tmp_path / "typo"))
    with following(home) as live:
        path = live.session("s1").bash("ls").write(logs / "s1.jsonl")
        add(path, b"{oops}\n")
        add(logs / "wide.jsonl", native(START).decode().encode("utf-16"))
        live.step()
        live.step()
        there, missing = source_activity(Workspace.of(live.service))
        assert live.tools() == [True]
        (logs / "wide.jsonl").write_bytes(native(START))
        live.step()
        live.step()
        assert source_activity(Workspace.of(live.service))[0].faults == there.faults[:1]
    assert (there.gave, there.files, missing.gave) == (START, 2, None)
    assert [fault.split(": ")[0] for fault in there.faults] == [f"{path}:3", f"{logs}/wide.jsonl"]
    assert missing.faults == (f"cannot read {tmp_path}/typo: No such file or directory",)


@pytest.mark.slow
def test_a_hook_catches_up_on_any_transcript_and_on_nothing_else(home, logs, tmp_path):
    with following(home) as live:
        catch_up(live.service, live.session("followed").bash("ls").write(logs / "s.jsonl"))
        other = live.session("other", -5).bash("ls")
        catch_up(live.service, other.write(tmp_path / "other.jsonl"))
        catch_up(live.service, other.bash("pwd").write(tmp_path / "other.jsonl"))
        add(tmp_path / "events.jsonl", native(START))
        catch_up(live.service, tmp_path / "events.jsonl")
        live.step()
        assert live.tools() == [True, False, True]


@pytest.mark.slow
def test_the_ledger_and_telemetry_are_followed(home, logs):
    add(logs / "ledger" / "1.jsonl", ledger(-9, "opened", 6) + ledger(-8, "closed", 6) + ledger(-7, "opened"))
    with following(home) as live:
        live.step()
        live.clock.now += 9 * SECOND
        add(logs / "telemetry.jsonl", telemetry(2))
        add(logs / "ledger" / "2.jsonl", ledger(5, "closed", started_at=at(-7), outcome="failed"))
        live.step()
        assert live.rows("SELECT type, run, live FROM journal ORDER BY at_us") == [
            ("opened", "nightly#6", False),
            ("closed", "nightly#6", False),
            ("opened", "nightly#7", False),
            ("tool", "nightly#7", True),
            ("closed", "nightly#7", True),
        ]
