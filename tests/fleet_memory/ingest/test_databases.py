"""The agents that keep their sessions in SQLite."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys

import pytest

from fleet_memory.ingest.discover import standard_folders
from fleet_memory.ingest.editions import locations_of
from fleet_memory.ingest.excerpt import read_excerpt
from fleet_memory.ingest.run import IngestOptions, ingest
from fleet_memory.settings import SourceSettings
from harness_policy.store.database import open_store
from harness_policy.times import HOUR, MINUTE, SECOND
from tests.fleet_memory.agents.databases import Crush, OpenCode
from tests.fleet_memory.ingest.material import NOW, START, stored
from tests.policy_service.runtime.following import follow, following
from tests.policy_service.runtime.running import Clock

SOON = START + MINUTE
each_agent = pytest.mark.parametrize("builder", [OpenCode, Crush])


def story(agent):
    agent.begin().prompt().read("cart.py").edit("test_cart.py", "assert total() == 3", "pass")
    agent.bash("pytest", "1 failed in 0.1s", 1).spawn(lambda subagent: subagent.bash("ls"))
    agent.refused("git push --force").prompt().interrupt().prompt().bash("pytest", "2 passed in 0.1s")
    return agent.reply()


def results(db):
    return [result for result in stored(db, "result") if result]


def files_in(folder):
    return {path.name: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.iterdir()}


@pytest.mark.slow
@each_agent
def test_a_session_gives_the_shared_events(db, take, tmp_path, builder):
    tally = take(story(builder(tmp_path)).path)
    assert (tally.problems, tally.unknown_line_types, tally.sessions) == ([], {}, {"s1"})
    assert stored(
        db, "concat_ws(' ', nullif(mark, ''), nullif(action, ''), nullif(result, ''), paths[1])"
    ) == [
        "user-message",
        "read ok cart.py",
        "edit ok test_cart.py",
        "verify failed",
        "subagent",
        "search ok",
        *[""] * (builder is OpenCode),  # The subagent's last tokens.
        "other ok",
        "exec",
        "exec denied",
        "refusal",
        "turn-end",
        "user-message",
        "interrupt",
        "turn-end",
        "user-message",
        "verify ok",
        "turn-end",
    ]
    assert set(stored(db, "harness")) == {f"{builder.__name__.lower()}/app"}
    assert set(stored(db, "weakened_test")) == {"", "test_cart.py"}


@pytest.mark.slow
@each_agent
def test_a_compaction_is_a_mark_and_ends_no_turn(db, take, tmp_path, builder):
    take(builder(tmp_path).begin().prompt().compact().reply().path)
    assert stored(db, "mark") == ["user-message", "compaction", "turn-end"]


@pytest.mark.slow
@each_agent
def test_reading_while_it_is_written_gives_the_events_of_one_import(db, take, tmp_path, builder):
    agent = builder(tmp_path)
    writes = iter(range(1000))
    agent.on_write = lambda: next(writes) % 7 or take(agent.path, now=SOON)
    take(story(agent).path)
    # Crush tells only what a whole session has cost so far.
    query = f"""SELECT * EXCLUDE (seq, time_us{", cost_cents" * (builder is Crush)}) FROM journal
        WHERE origin = 'transcript' ORDER BY id"""
    cost = "SELECT sum(cost_cents), sum(tokens) FROM journal WHERE origin = 'transcript'"
    with open_store(tmp_path / "once.duckdb", write=True) as once:
        ingest(once, [str(agent.path)], IngestOptions(SourceSettings(), NOW, None, lambda *_: None))
        assert db.execute(query).fetchall() == once.execute(query).fetchall()
        assert db.execute(cost).fetchall() == once.execute(cost).fetchall()
    # OpenCode's ten replies cost 7.5 cents.
    assert db.execute(cost).fetchone() in ([(16, 0)] if builder is Crush else [(7, 13_000), (8, 13_000)])


@pytest.mark.slow
@each_agent
@pytest.mark.parametrize("in_use", [True, False])
def test_no_file_of_the_agents_is_made_or_changed(harness, tmp_path, builder, in_use):
    """In a child, since within one process SQLite shares the agent's writable mapping of the index."""
    agent = builder(tmp_path / "agent").begin().prompt().bash("ls")
    if not in_use:
        agent.close()
    before = files_in(agent.path.parent)
    assert len(before) == (3 if in_use else 1)
    assert json.loads(harness("ingest", "--json", agent.path.parent).stdout)["admitted"] == 3
    calls = harness("events", "--since", "all", "--type", "tool", "--json").stdout.splitlines()
    assert ([json.loads(call)["result"] for call in calls], files_in(agent.path.parent)) == (["ok"], before)


@pytest.mark.slow
def test_an_unchanged_database_is_not_opened_but_a_change_in_its_log_alone_is_read(db, take, tmp_path):
    agent = OpenCode(tmp_path).begin().prompt().reply()
    for path in tmp_path.glob("opencode.db*"):
        os.utime(path, (1, 1))
    assert [take(agent.path).files_unchanged for _ in range(2)] == [0, 1]
    agent.prompt().bash("ls")
    assert agent.path.stat().st_mtime == 1
    assert take(agent.path).events == 3


@pytest.mark.slow
@each_agent
def test_a_locked_or_half_written_database_loses_nothing(db, take, tmp_path, builder):
    agent = builder(tmp_path).begin().prompt().bash("ls")
    agent.sql.execute("BEGIN IMMEDIATE")
    agent.bash("false", code=1)
    assert (take(agent.path, now=SOON).problems, results(db)) == ([], ["ok"])
    agent.sql.execute("COMMIT")
    agent.close()
    locking = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1], isolation_level=None); "
        "c.executescript('PRAGMA locking_mode = EXCLUSIVE; CREATE TABLE t (a)'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", locking, agent.path], **pipes) as locker:
        locker.stdout.readline()
        [problem] = take(agent.path, now=SOON).problems
        locker.communicate(b"\n")
    assert "database is locked" in problem.cause
    whole = agent.path.read_bytes()
    agent.path.write_bytes(whole[:5000])
    assert "nothing is lost" in take(agent.path, now=SOON).problems[0].cause
    agent.path.write_bytes(whole)
    assert (take(agent.path, now=SOON).problems, results(db)) == ([], ["ok", "failed"])


@pytest.mark.slow
def test_rows_that_take_the_place_of_undone_ones_are_read_and_so_is_another_database(db, take, tmp_path):
    agent = OpenCode(tmp_path).begin().prompt().bash("ls").bash("ls").reply()
    take(agent.path)
    agent.sql.execute("DELETE FROM message WHERE rowid > 2")
    agent.prompt().bash("false", code=1).reply().close()
    assert take(agent.path).events == 3
    other = OpenCode(tmp_path / "other", start=START - HOUR).begin("s0").prompt().refused("ls")
    other.close()
    shutil.copyfile(other.path, agent.path)
    take(agent.path)
    assert results(db) == ["denied", "ok", "ok", "failed"]


@pytest.mark.slow
def test_a_call_that_ends_long_after_other_sessions_went_on_gets_its_result(db, take, tmp_path):
    agent = OpenCode(tmp_path).begin().prompt()

    def meanwhile():
        agent.begin("s2").prompt().reply().session = "s1"
        take(agent.path, now=START + HOUR)
        assert results(db) == ["unknown"]
        agent.ms += 2 * HOUR // 1000

    take(agent.bash("false", code=1, meanwhile=meanwhile).path)
    assert results(db) == ["failed"]


@pytest.mark.slow
@each_agent
def test_an_unknown_part_is_counted_once_and_a_bad_row_is_named(db, take, tmp_path, builder):
    agent, unknown = builder(tmp_path).begin().prompt(), []
    agent.on_write = lambda: unknown.extend(take(agent.path, now=SOON).unknown_line_types.elements())
    agent.odd_part().on_write = lambda: None
    assert unknown == ["part hologram"]
    table, column = ("messages", "parts") if builder is Crush else ("message", "data")
    agent.prompt().sql.execute(f"UPDATE {table} SET {column} = '[{{' WHERE rowid = 3")
    [problem] = take(agent.bash("ls").path).problems
    assert (problem.line, problem.cause[:14], results(db)) == (3, "not valid JSON", ["ok"])


def test_an_unknown_version_or_shape_is_named_and_not_read(db, take, tmp_path):
    agent = OpenCode(tmp_path).begin(version="2.0.1").prompt().bash("ls")
    agent.put("session_message", id="m", session_id="s2")
    assert take(agent.path).unknown_line_types == {"version 2.0.1": 2, "table session_message": 1}
    agent.sql.execute("ALTER TABLE part RENAME data TO body")
    assert "does not know (no such column: p.data)" in take(agent.path).problems[0].cause
    sqlite3.connect(tmp_path / "copy.sqlite").execute("CREATE TABLE t (a)").connection.close()
    assert "is a SQLite database" in take(tmp_path / "copy.sqlite").problems[0].cause
    assert stored(db) == []


@pytest.mark.slow
def test_a_forks_copy_and_a_command_of_the_persons_give_no_calls(db, take, tmp_path):
    agent = OpenCode(tmp_path).begin().prompt().bash("ls").reply().begin("fork")
    agent.sql.executescript("""
        INSERT INTO message SELECT id || 'f', 'fork', time_created, data FROM message;
        INSERT INTO part SELECT id || 'f', message_id || 'f', 'fork', time_created, data FROM part""")
    agent.prompt("The following tool was executed by the user", synthetic=True).bash("git push --force")
    take(agent.prompt().bash("false", code=1).path)
    assert [row for row in stored(db, "session, result") if row[1]] == [("s1", "ok"), ("fork", "failed")]


@pytest.mark.slow
def test_how_calls_end_and_what_they_are_called(db, take, tmp_path):
    first = OpenCode(tmp_path).begin().prompt().bash("sleep 9", code=None)
    first.bash("ls", error="Blocked by a hook: no").call("read", {}, error="File not found")
    first.call("apply_patch", {"patchText": "*** Add File: a.py\n+x"}).call("deploy_release_now", {})
    second = Crush(tmp_path, start=SOON).begin("s2").prompt().bash("sleep 9", background=True)
    second.bash("echo", "Exit code 3\n").bash("ls", error="Tool call blocked by hook. Reason: no")
    take(first.path, second.call("mcp_deploy_release_now", {}).path)
    assert [row for row in stored(db, "tool, result, changed_paths") if row[1]] == [
        ("bash", "unknown", []),
        ("bash", "denied", []),
        ("read", "failed", []),
        ("apply_patch", "ok", ["a.py"]),
        ("mcp__deploy__release_now", "ok", []),
        ("bash", "unknown", []),
        ("bash", "ok", []),
        ("bash", "denied", []),
        ("mcp__deploy__release_now", "ok", []),
    ]


@pytest.mark.slow
@each_agent
def test_the_context_of_an_event_is_its_own_sessions(db, take, tmp_path, builder):
    agent = builder(tmp_path).begin().prompt("Mend it.").begin("s2").prompt("Other.")
    agent.session = "s1"
    take(agent.bash("pytest", "1 failed", 1).reply().path)
    [(event,)] = db.execute("SELECT id FROM journal WHERE type = 'tool'").fetchall()
    assert [
        (line.speaker, line.text) for line in read_excerpt(db, locations_of(db, [event])[event]).lines
    ] == [
        ("person", "Mend it."),
        ("call", "bash pytest"),
        ("error", "1 failed"),
        ("agent", "Done."),
    ]


def list_projects(home, *agents):
    file = home.parent / ".local/share/crush/projects.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    projects = [{"path": each.project, "data_dir": str(each.path.parent)} for each in agents]
    file.write_text(json.dumps({"projects": [*projects, {"path": "/gone", "data_dir": "/gone/.crush"}]}))
    return file


def test_both_are_found_unnamed_and_collide_on_one_file(db, take, home, tmp_path):
    first = OpenCode(home.parent / ".local/share/opencode", tmp_path / "app").begin().prompt().edit("cart.py")
    second = Crush(tmp_path, start=START + SECOND).begin("s2").prompt().edit("cart.py").reply()
    first.ms += 5000
    first.edit("cart.py", "b", "c").reply()
    list_projects(home, second)
    take(*(path for path in standard_folders() if path.exists()))
    query = "SELECT harnesses, path FROM journal WHERE type = 'collision_started'"
    assert db.execute(query).fetchall() == [(["crush/app", "opencode/app"], "cart.py")]


@pytest.mark.slow
def test_they_are_followed_live_and_so_is_a_new_project(home, tmp_path):
    first = OpenCode(tmp_path).begin().prompt().bash("ls")
    (home / "policy.toml").write_text(follow(first.path, list_projects(home)))
    with following(home, Clock(SOON)) as live:
        live.step()
        live.clock.now += 10 * SECOND
        first.ms = (SOON + SECOND) // 1000
        first.bash("false", code=1)
        second = Crush(tmp_path, start=SOON + 2 * SECOND).begin("s2").prompt().bash("ls")
        list_projects(home, second)
        live.step()
        second.bash("false", code=1)
        live.clock.now += 2 * SECOND
        live.step()
        assert live.tools("(adapter, result, live)") == [
            ("opencode", "ok", False),
            ("opencode", "failed", True),
            ("crush", "ok", True),
            ("crush", "failed", True),
        ]
        assert live.api.live.verify().differences == []
