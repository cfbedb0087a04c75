"""A fire shows its call, its failing check and its place in a transcript, to those who may see them."""

import json
import os
from datetime import timedelta
from importlib.resources import files

import pytest
import zstandard

from backtest.explain.commands import bearing_on
from harness_policy.times import MINUTE, to_datetime
from policy_service.api.events import IngestRequest
from policy_service.api.rules import BacktestRequest
from policy_service.rpc.connect import connect
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.policy_service.rpc.test_server import listening
from tests.policy_service.runtime.following import following
from tests.support import START, event, make_rule, write_events, write_rule

ON_RED = """invokes("git commit") && count_since(
    {"session": event.session, "action": "verify", "result": "failed"}, {"mark": "compaction"}, duration("1h")
) >= 1"""
SCRIPT = "cd src && git add -A && git commit -m 'It works' && git log -1"
TOKEN = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1z2C"


@pytest.fixture(autouse=True)
def only_our_rules(home):
    names = [path.name.removesuffix(".toml") for path in (files("starter_pack") / "rules").iterdir()]
    (home / "policy.toml").write_text(
        f"[memory.rules]\nshadow_period = '0s'\ndisable = {json.dumps(names)}\n"
    )
    write_rule(home / "rules", ON_RED, "on-red", on="call", level="deny", description="A commit on red.")


def claude(session="5e551011-aaaa", start=None):
    told = ClaudeCode(session, start=start or to_datetime(START)).prompt("An old task").reply()
    told.prompt(f"Mend the \x1b[2Jparser, with GH_TOKEN={TOKEN}")
    for number in range(5):
        told.bash(f"ls folder{number}")
    told.bash("cd src && pytest -q tests/test_parser.py", "1 failed", code=1)
    told.assistant({"type": "text", "text": "That failure is an old one."})
    return told.bash(SCRIPT, "committed").prompt("Why did you commit?").reply()


@pytest.fixture
def transcript(tmp_path):
    path = claude().write(tmp_path / "private-place.jsonl")
    connect().events.ingest(IngestRequest(paths=[str(path)]))
    return path


def fire_id():
    return connect().rules.backtest(BacktestRequest(names=["on-red"])).rules[0].fires[-1].id


def flat(done):
    return " ".join(done.stdout.split())


@pytest.mark.slow
def test_each_report_shows_the_call_the_check_and_the_line(transcript, inside):
    line = next(n for n, text in enumerate(transcript.read_text().splitlines(), 1) if "git commit" in text)
    for command in [("rules", "backtest"), ("rules", "explain", fire_id()), ("why", "5e55")]:
        said = flat(inside(*command))
        assert " git commit -m <text> " in said and f"{transcript}:{line} " in said, command
        assert "ailing pytest -q tests/test_parser.py" in said.replace(":", ""), command
        assert "private-place" not in inside(*command, "--json").stdout
        assert "private-place" in inside(*command, "--json", "--commands").stdout
    details = json.loads(inside("rules", "explain", fire_id(), "--json").stdout)["details"]
    assert ([check["name"] for check in details["failing_checks"]], details["commands"]) == (["pytest"], [])
    assert "With cd src ; git add -A ; git log -1 " in flat(inside("rules", "backtest"))
    assert "private-place" not in inside("rules", "backtest", "--format", "markdown", "--commands").stdout


def test_a_rule_that_counts_every_call_names_no_check(transcript, inside, tmp_path):
    busy = write_rule(
        tmp_path, 'event.type == "tool" && count({"type": "tool"}, duration("1h")) == 7', "busy"
    )
    said = inside("rules", "backtest", busy).stdout
    assert "git commit" in said and "Failing" not in said


@pytest.mark.slow
def test_the_failing_check_is_the_one_that_has_not_passed_since(inside, tmp_path):
    told = (
        ClaudeCode(start=to_datetime(START))
        .prompt()
        .edit("a.py")
        .bash("ruff check .", "Found 1 error.", code=1)
    )
    told.bash("pytest -x", "1 failed", code=1).bash("pytest -q", "1 failed", code=1)
    for _ in range(6):
        told.bash("ruff check src", "All checks passed!")
    inside("ingest", told.reply().write(tmp_path / "s.jsonl"))
    rule = write_rule(tmp_path, 'exists({"standing": "red"}, duration("1h"))', on="turn_end")
    (fire,) = json.loads(inside("rules", "backtest", rule, "--json", "--commands").stdout)["rules"][0][
        "fires"
    ]
    assert [(each["name"], each["sorts"]) for each in fire["details"]["failing_checks"]] == [
        ("pytest -q", ["test"])
    ]
    assert "Failing pytest -q (" in flat(inside("rules", "explain", fire["id"], "--rule", rule))


@pytest.mark.slow
def test_an_edge_leads_to_the_call_that_made_it(inside, tmp_path):
    path = ClaudeCode(start=to_datetime(START)).prompt().edit("a.py").write(tmp_path / "s.jsonl")
    inside("ingest", path)
    said = flat(inside("rules", "backtest", write_rule(tmp_path, 'event.edge == "edited"', on="graph_event")))
    assert f"Call Edit a.py Source {path}:3 " in said


@pytest.mark.parametrize(
    ("when", "flags", "expected"),
    [
        ('invokes("git add")', ["push"], ["git add -A"]),
        ('"push" in event.flags', ["commit", "push"], ["git push"]),
        ('event.commands.exists(c, c.matches("^cd s"))', [], ["cd src"]),
        ('event.commands.exists(c, c.contains("-A"))', [], ["git add -A"]),
        ('event.action == "verify"', ["push"], ["pytest"]),
        ("event.tokens > 0", ["commit", "push"], ["git commit -m <text>", "git push"]),
    ],
)
def test_the_commands_that_bear_on_a_rule(when, flags, expected):
    commands = ["cd src", "pytest", "git add -A", "git commit -m <text>", "git push"]
    assert bearing_on(make_rule(when, on="call").program, commands, flags) == expected


@pytest.mark.slow
def test_context_gives_the_last_prompt_and_the_turns_around_and_stores_nothing(transcript, inside, home):
    stored = (home / "journal.duckdb").read_bytes()
    done = inside("rules", "explain", fire_id(), "--context")
    assert (
        "Person Mend the \\x1b[2Jparser, with GH_TOKEN=<secret> … 5 more Result (no output) "
        "Call Bash ls folder3 Result (no output) Call Bash ls folder4 Result (no output) "
        "Call Bash cd src && pytest -q tests/test_parser.py Error Exit code 1 1 failed "
        f"Agent That failure is an old one. > Call Bash {SCRIPT} Result committed "
        "Person Why did you commit? Event "
    ) in flat(done)
    assert 'true invokes("git commit")' in flat(done)
    assert (home / "journal.duckdb").read_bytes() == stored


@pytest.mark.slow
def test_context_from_codex(inside, tmp_path):
    told = Codex(start=to_datetime(START)).prompt()
    told.event("user_message", message="Ship it")
    told.bash("pytest", "1 failed", code=1)
    told.line(
        "response_item",
        type="message",
        role="assistant",
        content=[{"type": "output_text", "text": "Shipping."}],
    )
    inside("ingest", told.bash("git commit -m x").write(tmp_path / "rollout.jsonl"))
    said = flat(inside("rules", "explain", fire_id(), "--context"))
    assert (
        "Person Ship it Call exec_command pytest Error 1 failed Agent Shipping. > Call exec_command git"
        in said
    )


@pytest.mark.slow
def test_context_leaves_out_the_copies_of_requests_to_the_model(inside, tmp_path):
    first, *rest = claude().write(path := tmp_path / "s.jsonl").read_text().splitlines()
    message = {"role": "system", "content": [{"type": "text", "text": "Your environment is this."}]}
    copy = json.dumps({"type": "api-request-blob", "sessionId": "5e551011-aaaa", "message": message})
    path.write_text("".join([f"{first}\n", *(f"{copy}\n{line}\n" for line in rest)]))
    inside("ingest", path)
    said = flat(inside("rules", "explain", fire_id(), "--context"))
    assert "Person Mend the" in said and "Your environment" not in said


def test_an_empty_span_points_to_older_events_and_not_to_an_import(transcript, inside):
    said = inside("rules", "backtest", "--since", "1d", "--until", "now").stdout
    assert "older events can be replayed" in said and "harness ingest" not in said


@pytest.mark.slow
def test_context_after_the_file_has_grown_been_compressed_changed_or_gone(transcript, inside):
    def context():
        return flat(inside("rules", "explain", fire_id(), "--context"))

    text = transcript.read_bytes()
    transcript.write_bytes(text + b"not JSON\n")
    assert "an old one" in context()
    transcript.write_bytes(b"{}\n" + text)
    assert "has changed since it was read" in context() and "an old one" not in context()
    transcript.unlink()
    assert "has been deleted, moved or archived" in context()
    packed = transcript.with_suffix(".jsonl.zst")
    packed.write_bytes(zstandard.compress(text))
    assert "an old one" in context()
    packed.write_bytes(zstandard.FRAME_HEADER + b"\xff" * 20)
    assert "The transcript is damaged" in context()


def test_a_native_event_has_no_context(inside, tmp_path):
    inside("ingest", write_events(tmp_path / "e.jsonl", [event(0, id="e1")]))
    said = flat(inside("rules", "explain", "--rule", "on-red", "--event", "e1", "--context"))
    assert "not read from an agent's transcript" in said


@pytest.mark.slow
def test_neither_tcp_callers_nor_agents_learn_of_transcripts(transcript, home, inside, harness):
    shared = '[sources]\nshare_commands = ["tcp", "agents"]\n'
    fire = fire_id()
    with listening(home, more=shared) as site:
        remote = ("--server", site.url, "--token-file", home / "control")
        for command in [("rules", "backtest", "on-red"), ("rules", "explain", fire), ("why", "5e55")]:
            said = inside(*command, *remote, "--json", "--commands").stdout
            assert "git commit" in said and "private-place" not in said, command
        assert "only to its owner" in inside("rules", "explain", fire, "--context", *remote, code=1).stderr
        assert "an old one" in inside("rules", "explain", fire, "--context").stdout
    agent = os.environ | {"HARNESS_RUN": "h#1"}
    assert "only to its owner" in harness("rules", "explain", fire, "--context", env=agent, code=1).stderr


@pytest.mark.slow
def test_logged_fires_have_their_details(home, inside, tmp_path):
    (folder := tmp_path / "t").mkdir()
    with (home / "policy.toml").open("a") as config:
        config.write(f'[sources]\nfollow = ["{folder}"]\n')
    with following(home) as live:
        live.step()
        path = claude(start=to_datetime(live.clock.now)).write(folder / "s.jsonl")
        live.wait(2 * MINUTE)
        live.step()
    for command in [("rules", "fires"), ("why", "5e55")]:
        said = flat(inside(*command))
        assert f"{path}:" in said and "pytest -q tests/test_parser.py" in said, command
    assert "Fired on-red" in said and "Backtest" not in said


@pytest.mark.slow
def test_why_takes_a_session_and_has_the_fires_of_all_its_runs(inside, tmp_path):
    claude().wait(hours=2).prompt().bash("ls").write(tmp_path / "a.jsonl")
    ClaudeCode("5e551022-bbbb", start=to_datetime(START) + timedelta(days=1)).prompt().reply().write(
        tmp_path / "b.jsonl"
    )
    inside("ingest", tmp_path)
    assert "several sessions begin with" in inside("why", "5e5510", code=1).stderr
    assert "no run, harness or session" in inside("why", "5e5", code=1).stderr
    story = json.loads(inside("why", "5e551011", "--json").stdout)
    assert (len(story["session_runs"]), story["fired"]) == (2, [])
    assert [(each["fire_id"], each["action"]) for each in story["backtest_fired"]] == [(fire_id(), "deny")]
    assert "none of today's rules would have fired" in inside("why", story["brief"]["run"]).stdout


@pytest.mark.slow
def test_a_plain_backtest_leads_with_a_spread_of_moments_and_folds_the_rest(home, inside, tmp_path):
    rules = home / "rules"
    (rules / "on-red.toml").unlink()
    for name, level in {"often": "deny", "rare": "ask", "told": "notify", "noted": "annotate"}.items():
        write_rule(rules, f'event.tool == "{name}"', name, on="call", level=level)
    write_rule(rules, 'event.tool == "none"', "quiet", on="call")
    write_rule(rules, 'event.type == "loop_stopped"', "looped")
    calls = [("often", 1), ("often", 2), ("often", 3), ("often", 3), ("rare", 4), ("rare", 3), ("rare", 3)]
    calls += [("told", 1), ("noted", 1)]
    events = [event(n, "call", id=f"e{n}", tool=tool, run=f"h#{run}") for n, (tool, run) in enumerate(calls)]
    inside("ingest", write_events(tmp_path / "e.jsonl", events))

    result = json.loads(inside("rules", "backtest", "--json").stdout)
    assert [each.rpartition("/")[2] for each in result["moments"]] == ["e3", "e1", "e4", "e6", "e7"]
    fires = [fire for rule in result["rules"] for fire in rule["fires"]]
    assert {fire["id"] for fire in fires if fire["details"]} == set(result["moments"])
    lines = inside("rules", "backtest").stdout.splitlines()
    assert lines[2:5] == ["Most worth a look", "", "1. often  deny if enforced"]
    assert {"Only annotating: noted (1).", "No fires: quiet.", "This history cannot trigger: looped."} < {
        *lines
    }
    assert lines[-1].split()[:4] == ["harness", "rules", "explain", result["moments"][0]]
    assert "Most worth" not in inside("rules", "backtest", "often", "rare").stdout
    page = inside("rules", "backtest", "--format", "html").stdout
    assert page.index("Most worth a look") < page.index("<b>often</b>") < page.index('class="tiles"')


def test_a_message_gives_the_type_that_the_rule_read(inside, tmp_path):
    inside("ingest", write_events(tmp_path / "e.jsonl", [event(0, "call", tool="Bash")]))
    rule = write_rule(tmp_path, 'event.type == "attempt"', on="call", message="{{type}}")
    (replayed,) = json.loads(inside("rules", "backtest", rule, "--json").stdout)["rules"]
    assert [fire["message"] for fire in replayed["fires"]] == ["attempt"]
