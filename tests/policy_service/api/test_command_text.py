"""A marker word in commands and args is where docs/start/privacy.md says that it may be, and nowhere else."""

import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor, wait

import duckdb
import httpx2
import pytest

from fleet_memory.calls.given import cleaned
from harness_policy.times import MINUTE, SECOND, to_datetime
from policy_service.api.agents import HookRequest, ToolCall
from policy_service.api.events import IngestRequest, SendRequest
from policy_service.api.rules import BacktestRequest
from policy_service.config.home import Home
from policy_service.features.episodes import EpisodeJob
from policy_service.features.fires import FiresRequest
from policy_service.rpc.connect import connect
from policy_service.runtime.actions import Outbox
from policy_service.runtime.logs import RuleLog, _JsonLines
from tests.fleet_memory.agents.builders import ClaudeCode, Codex
from tests.policy_service.features.hooks.calls import tool_call
from tests.policy_service.features.mcp.callers import RULE, token_for
from tests.policy_service.rpc.test_server import listening, token
from tests.policy_service.runtime.enforcing import drain
from tests.policy_service.runtime.following import following
from tests.policy_service.runtime.webhook import webhook
from tests.policy_service.sites import site_of
from tests.review import Checkout
from tests.support import START, event, write_events, write_rule

MARKER = "zanzibar"
# The selector's value and the error both come from the text.
WHEN = """(invokes("terraform apply") || event.args.exists(a, a.startsWith("table=")))
    && count({"kind": "call", "tool": (event.commands + event.args)[0]}, duration("1h")) == 0
    && count({"run": event.run}, duration("1h")) >= 0 || int((event.commands + event.args)[0]) == 1"""
SHARED = '[sources]\nshare_commands = ["tcp", "agents"]\n'


def session(start=START):
    claude = ClaudeCode("s1", start=to_datetime(start)).prompt().bash(f"ls {MARKER}-folder")
    claude.bash(f"terraform apply -target {MARKER}").wait(minutes=2)
    return claude.call("mcp__db__drop", {"table": MARKER}).result().reply()


def call(seconds=0, **fields):
    own = {"tool": "Bash", "action": "exec", "commands": [f"terraform apply -target {MARKER}"]}
    return event(seconds, "call", **own | fields)


def send(live, **fields):
    live.clock.now += MINUTE
    line = json.dumps(call((live.clock.now - START) / SECOND, **fields))
    assert live.api.events.send(SendRequest(lines=line)).admitted == 1


@pytest.fixture
def rule(home):
    return write_rule(home / "rules", WHEN, "r", on="call", cooldown="1m")


@pytest.fixture
def history(rule, tmp_path):
    path = session().write(tmp_path / "s1.jsonl")
    connect().events.ingest(IngestRequest(paths=[str(path)]))
    return connect().rules.backtest(BacktestRequest(names=["r"])).rules[0].fires


@pytest.mark.slow
def test_text_reports_show_it_and_other_forms_only_when_asked(history, inside):
    assert len(history) == 2
    commands = [
        ("events",),
        ("events", "--type", "call"),
        ("why", history[0].run),
        ("rules", "backtest", "r"),
        *(("rules", "explain", fire.id) for fire in history),
    ]
    for command in commands:
        assert MARKER in inside(*command).stdout, command
    forms = [(*command, "--json") for command in commands]
    for command in [*forms, *(("rules", "backtest", "r", "--format", each) for each in ("html", "markdown"))]:
        done = inside(*command)
        assert MARKER not in done.stdout + done.stderr, command
        assert MARKER in inside(*command, "--commands").stdout, command


@pytest.mark.slow
def test_starts_are_listed_and_counted_only_when_asked_for(history, inside):
    listed = [json.loads(line)["type"] for line in inside("events", "--json").stdout.splitlines()]
    assert listed.count("tool") == 3 and "call" not in listed
    assert len(inside("events", "--type", "call").stdout.splitlines()) == 2  # The third is flagged.
    assert connect().rules.backtest(BacktestRequest(since="all")).rows == len(listed)


@pytest.mark.slow
def test_a_new_operation_gets_none_whatever_it_selects(history):
    with connect().workspace.reading() as db, db.cursor() as cursor:
        assert MARKER not in str([each.execute("FROM journal").fetchall() for each in (db, cursor)])


def test_it_cannot_steer_a_terminal(rule, inside, tmp_path):
    path = write_events(tmp_path / "e.jsonl", [call(commands=["terraform apply '\x1b[2J\u202e\n[red]x'"])])
    inside("ingest", path)
    for command in [("events", "--type", "call"), ("rules", "backtest", "r")]:
        shown = inside(*command).stdout
        assert "[red]x" in shown and not set(shown) & set("\x1b\u202e")


@pytest.mark.slow
def test_a_snapshot_has_it_only_when_asked_and_its_backtest_says_so(history, inside, tmp_path):
    bare, whole = tmp_path / "bare.parquet", tmp_path / "whole.parquet"
    inside("journal", "export", bare)
    inside("journal", "export", whole, "--commands")
    assert [MARKER in str(duckdb.read_parquet(str(each)).fetchall()) for each in (bare, whole)] == [
        False,
        True,
    ]
    replayed = json.loads(inside("rules", "backtest", "r", "--json", "--journal", whole).stdout)["rules"][0]
    assert (len(replayed["fires"]), replayed["unseen"]) == (2, None)
    replayed = json.loads(inside("rules", "backtest", "r", "--json", "--journal", bare).stdout)["rules"][0]
    assert replayed["unseen"] == {"without_text": 3, "without_start": 0, "withheld": False}
    for form in ("table", "markdown", "html"):
        for rules in (["r"], ["r", "commit-on-red"]):
            said = " ".join(
                inside("rules", "backtest", *rules, "--format", form, "--journal", bare).stdout.split()
            )
            assert "lacks for 3 calls" in said, (form, rules)
            assert said.count("No fires in 3 calls") <= rules.count("commit-on-red"), (form, rules)


def test_a_rule_on_calls_says_how_many_had_no_start(inside, tmp_path):
    inside("ingest", write_events(tmp_path / "e.jsonl", [call(0), event(1), event(2), event(3)]))
    said = inside("rules", "backtest", write_rule(tmp_path, 'event.tool == "x"', on="call")).stdout
    assert "never saw 2 calls" in said and "No fires" not in said


@pytest.mark.slow
def test_capture_needs_the_flag_only_for_a_rule_that_reads_it(history, inside, home):
    fire = history[0]
    assert "add --commands" in inside("rules", "test", "r", "--capture", fire.event_id, code=1).stderr
    assert not (home / "tests/r.toml").exists()
    inside("rules", "test", "r", "--capture", fire.event_id, "--commands")
    assert MARKER in (home / "tests/r.toml").read_text()
    write_rule(home / "rules", '"terraform" in event.programs', "plain", on="call")
    inside("rules", "test", "plain", "--capture", fire.event_id)
    assert MARKER not in (home / "tests/plain.toml").read_text()
    inside("rules", "test", "r", "plain")


@pytest.mark.slow
def test_a_pull_request_has_the_fires_without_it_and_review_does_not_fault_a_bare_snapshot(
    history, rule, home, inside, tmp_path
):
    case = 'at = "0s", type = "call", run = "a#1", args = ["table=x"], fires = true'
    tests = f'[[case]]\nname = "c"\nevents = [{{ {case} }}]\n'
    (home / "tests").mkdir()
    (home / "tests/r.toml").write_text(tests)
    with site_of("github", None, tmp_path) as site:
        site.configure(home, public=False)
        site.commit("main", {"README.md": "Rules\n"})
        inside("rules", "propose", rule)
        [pull] = site.pulls()
        site.git.fetch()
        tip = site.git.repository[site.git.tip("harness-rules/r")]
        paths = [each.new_file.path for each in tip.tree.diff_to_tree(swap=True).deltas]
        files = {path: site.read("harness-rules/r", path) for path in paths}
    assert "2 fires" in pull["body"] and any(path.startswith("evidence/") for path in files)
    assert MARKER not in json.dumps([pull, files])

    checkout = Checkout.in_folder(tmp_path)
    for path, text in files.items():
        (checkout.root / path).parent.mkdir(parents=True, exist_ok=True)
        (checkout.root / path).write_text(text)
    checkout.commit()
    for flags, status in (((), "unverified"), (("--commands",), "passed")):
        inside("journal", "export", checkout.journal, *flags)
        command = ("rules", "review", "--base", "main", "--private", "--journal", checkout.journal)
        review = json.loads(inside(*command, "--json", cwd=checkout.root).stdout)
        statuses = {check["name"]: check["status"] for check in review["checks"]}
        assert (statuses["backtest"], statuses["evidence"]) == (status, status), review["findings"]
        assert sum("lacks for 3 calls" in each["message"] for each in review["findings"]) == (
            0 if flags else 2
        )
        assert MARKER not in json.dumps(review) + inside(*command, cwd=checkout.root).stdout


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_over_tcp(home, inside, tmp_path, shared):
    with listening(home, more=SHARED * shared) as site:
        write_rule(home / "rules", WHEN, "r", on="call", cooldown="1m")
        site.live.service.reload()
        send(site.live)
        [fire] = site.api("read").live.fires(FiresRequest()).fires
        remote = ("--server", site.url, "--token-file", home / "control")
        for command in [
            ("events", "--type", "call"),
            ("rules", "fires"),
            ("rules", "backtest", "r"),
            ("rules", "explain", fire.id),
        ]:
            assert (MARKER in inside(*command, *remote).stdout) == shared, command
            assert MARKER in inside(*command).stdout, command
            done = inside(*command, *remote, "--json", "--commands", code=0 if shared else 1)
            assert MARKER in done.stdout if shared else "share_commands" in done.stderr
        assert "No difference" in inside("rules", "verify", *remote).stdout

        guess = write_rule(
            tmp_path, f'event.commands.exists(c, c.contains("{MARKER[:3]}"))', "guess", on="call"
        )
        [replayed] = json.loads(inside("rules", "backtest", guess, "--json", *remote).stdout)["rules"]
        assert (len(replayed["fires"]), replayed["unseen"] and replayed["unseen"]["withheld"]) == (
            (1, None) if shared else (0, True)
        )
        against = json.loads(inside("rules", "backtest", "r", "--against", guess, "--json", *remote).stdout)
        assert against["rules"][0]["kept"] + len(against["rules"][0]["lost"]) == shared
        explained = inside("rules", "explain", "--rule", guess, "--event", fire.event_id, "--json", *remote)
        assert json.loads(explained.stdout)["verdict"] == ("fired" if shared else "no_match")
        headers = {"authorization": f"Bearer {token('read')}"}
        metrics = httpx2.get(f"{site.url}/metrics", headers=headers, trust_env=False, verify=False).text
        assert 'rule="r"' in metrics and MARKER not in metrics


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_for_agents(history, home, shared):
    (home / "policy.toml").write_text(SHARED if shared else "")
    tools, token = connect().agents, token_for(home, "miner")
    run = history[0].run
    events = tools.call_tool(ToolCall(token=token, name="run_events", arguments={"run": run})).text
    assert "terraform" in events and (MARKER in events) == shared
    guess = RULE | {"on": "call", "when": 'event.commands.exists(c, c.contains("zan"))', "evidence": [run]}
    answer = tools.call_heavy_tool(ToolCall(token=token, name="propose_rule", arguments=guess)).text
    assert ('"fires": 0' in answer, "withheld" in answer) == (not shared, not shared), answer
    with connect().workspace.reading() as db:
        [(stored, *_)] = rows = db.execute("SELECT count(*), list(proposals) FROM proposals").fetchall()
    assert stored == 1 and MARKER not in str(rows)


@pytest.mark.slow
def test_an_agents_shell_is_an_agent(history, harness):
    done = harness("events", env=os.environ | {"HARNESS_RUN": "h#1"})
    assert "terraform" in done.stdout and MARKER not in done.stdout


@pytest.mark.slow
def test_notifications_logs_episodes_and_evidence_never_have_it(rule, home, inside, caplog):
    caplog.set_level(logging.INFO)
    with webhook() as hook:
        (home / "policy.toml").write_text(f'[notify]\nurls = ["{hook.url}"]\n{SHARED}')
        with following(home) as live:
            RuleLog(live.service)
            outbox = Outbox(live.service)
            send(live)
            send(live, commands=[f"ls {MARKER}"])
            live.send(
                tool="Bash", action="verify", result="failed", repo="f/a/app", commands=[f"make {MARKER}"]
            )
            live.send("closed", outcome="failed", repo="f/a/app")
            drain(outbox)
            live.wait(2 * MINUTE)
            EpisodeJob(live.service).step()
            kept = [live.rows(f"FROM {table}") for table in ("episodes", "fires", "actions")]
    logs = [_JsonLines().format(record) for record in caplog.records]
    evidence = inside("evidence", "run", "h#1", "--json").stdout
    for number, output in enumerate((hook.posts, *kept, logs, evidence)):
        assert output and MARKER not in str(output), number


@pytest.mark.slow
def test_native_text_is_cleaned_and_survives_a_round_trip(inside, tmp_path, monkeypatch):
    given = {
        "commands": [
            "sudo DB_PASS=hunter2 mysql -phunter2 && git commit -m 'hunter2 is it'",
            "echo hunter2 > f",
        ],
        "args": ["api_key=hunter2", "db.table=users", "content=hunter2"],
        "model": "m-1",
        "cost_cents": 3,
    }
    inside("ingest", write_events(tmp_path / "e.jsonl", [call(0, **given)]))
    assert connect().events.send(SendRequest(lines=json.dumps(call(1, **given)))).admitted == 1
    listing = ("events", "--type", "call", "--json", "--commands")
    exported = inside(*listing).stdout
    assert [{key: json.loads(line)[key] for key in given} for line in exported.splitlines()] == 2 * [
        given
        | {
            "commands": ["mysql -p<secret>", "git commit -m <text>", "echo <text>"],
            "args": ["api_key=<secret>", "db.table=users"],
        }
    ]
    (tmp_path / "again.jsonl").write_text(exported)
    monkeypatch.setenv("HARNESS_POLICY_HOME", str(tmp_path / "other"))
    inside("ingest", tmp_path / "again.jsonl")
    assert inside(*listing).stdout == exported


@pytest.mark.parametrize("stored", ["<cut>", "git add a.txt b.t<cut> <cut>", "echo '$(...)' 'a b' <secret>"])
def test_stored_text_is_left_as_it_is(stored):
    assert cleaned("commands", [stored]) == [stored]


def in_the_files(home):
    store = Home.at(home).store
    # Opened as a database, it would show only what is not deleted.
    return any(MARKER.encode() in file.read_bytes() for file in store.parent.glob(f"*{store.name}*"))


OFF = "[sources]\ncommands = false\n"


@pytest.mark.slow
def test_turning_it_off_erases_it_and_turning_it_on_reads_it_again(history, home, inside, tmp_path):
    waiting = Codex(start=to_datetime(START)).call("exec_command", {"cmd": f"sleep {MARKER}"})
    inside("ingest", waiting.write(tmp_path / "codex.jsonl"))
    assert in_the_files(home)
    (home / "policy.toml").write_text(OFF)
    assert "lacks for" in inside("rules", "backtest", "r").stdout
    assert not in_the_files(home)
    (home / "policy.toml").write_text("")
    inside("ingest")
    assert connect().rules.backtest(BacktestRequest(names=["r"])).rules[0].fires[0].id == history[0].id


@pytest.mark.slow
def test_a_service_erases_it_at_a_reload_and_stores_no_more(home, tmp_path, inside):
    write_rule(home / "rules", 'invokes("terraform apply")', "r", on="call", level="deny")
    write_rule(home / "rules", 'event.tool == "Bash"', "plain", on="call", cooldown="1m")
    config = f'[memory.rules]\nenforce = ["r"]\n[sources]\nfollow = ["{tmp_path}/t"]\n'
    (home / "policy.toml").write_text(config)
    (tmp_path / "t").mkdir()
    with following(home) as live:
        send(live)
        live.session("s0").call("Bash", {"command": f"sleep {MARKER}"}).write(tmp_path / "t/s0.jsonl")
        live.step()
        (home / "policy.toml").write_text(config + "commands = false\n")
        [finding] = [each for each in live.api.admin.reload().findings if each.check == "no_command_text"]
        assert finding.severity == "failure" and "enforced rule r " in finding.problem
        assert finding in live.api.admin.doctor().findings

        send(live)
        live.send(commands=[MARKER])
        session(live.clock.now).write(tmp_path / "t/s1.jsonl")
        live.session("s2").call("Bash", {"command": f"sleep {MARKER}"}).write(tmp_path / "t/s2.jsonl")
        live.step()
        hooked = json.dumps(tool_call("codex", f"ls {MARKER}", "s3"))
        live.api.agents.answer_hook(HookRequest(agent="codex", input=hooked))
        live.wait(MINUTE)
        assert len(live.rows("FROM journal WHERE type IN ('call', 'attempt')")) == 8

        check = live.api.live.verify()
        assert check.ok and check.fires > 1
        assert [(each.rule, each.reason) for each in check.unverified] == [
            ("r", "the command text that it read was erased")
        ]
        with live.service.reading() as db:
            db.execute("CHECKPOINT")
        assert not in_the_files(home)


@pytest.mark.slow
def test_no_call_fails_while_a_service_erases_it(home):
    with following(home) as live, ThreadPoolExecutor(1) as pool:
        send(live)
        (home / "policy.toml").write_text(OFF)
        erasing = pool.submit(live.api.admin.reload)
        while not erasing.done():
            live.service.recover()
            assert live.rows("SELECT count(*) FROM journal") == [(1,)]
            wait([erasing], 0.01)
        assert erasing.result().reloaded and live.rows("SELECT commands FROM journal") == [([],)]
