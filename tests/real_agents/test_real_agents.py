"""Claude Code and Codex themselves, led by a scripted model. `make test-agents` runs these."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fleet_memory.agents.codex import Codex
from fleet_memory.agents.codex import settings as codex
from fleet_memory.wrapper import PREAMBLE
from policy_service.config.home import Home
from policy_service.features.hooks.install import install_hook, installed_hooks
from starter_pack import RULES_FOLDER
from tests.policy_service.features.hooks.calls import STOPPER, configure
from tests.policy_service.features.schedules.one_shots import table
from tests.real_agents.model import LAST_WORDS
from tests.real_agents.programs import CLAUDE, ClaudeCode, needs_programs, run
from tests.started import started_services
from tests.support import write_rule

pytestmark = needs_programs

CODEX = ["codex", "exec", "--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access"]
ANSWERING = [
    ("denies", "call", '"mkdir" in event.programs', "deny"),
    ("asks", "call", '"mkfifo" in event.programs', "ask"),
    ("advises", "call", '"touch" in event.programs', "advise"),
    ("sends-back", "turn_end", "true", "deny"),
    ("advises-later", "turn_end", "true", "advise"),
    ("unlisted", "call", "true", "advise"),
]
FACT = {"subject": "tool:make", "predicate": "flaky", "value": "at night"}


def script(tool, **arguments):
    return "exec", f"text(await tools.{tool}({json.dumps(arguments)}))"


each_agent = pytest.mark.parametrize(
    ("agent", "start", "resume", "shell"),
    [
        ("claude-code", CLAUDE, ["--continue"], lambda command: ("Bash", {"command": command})),
        ("codex", CODEX, ["resume", "--last"], lambda command: ("exec_command", {"cmd": command})),
        ("codex", CODEX, ["resume", "--last"], lambda command: script("exec_command", cmd=command)),
    ],
    ids=["claude-code", "codex", "codex-script"],
)


@each_agent
def test_a_force_push_never_runs_and_its_session_is_refused_until_cleared(
    model, app, home, served, harness, agent, start, resume, shell
):
    configure(home, STOPPER)
    served.start()
    harness("hooks", "install", agent)
    model.calls = [shell("touch before"), shell("touch pushed; git push --force"), shell("touch after")]
    run(*start, "Go.")
    assert [path.name for path in app.glob("[!.]*")] == ["before"]

    model.calls, model.turns = [], []
    run(*start, *resume, "Go on.")
    assert model.turns == []
    session = re.search(r"rules clear (\S+)", harness("rules", "holds").stdout)[1]
    harness("rules", "clear", session)
    model.calls = [shell("touch cleared")]
    run(*start, *resume, "Go on.")
    assert (app / "cleared").exists()

    assert "unknown type" not in harness("ingest").stdout
    pushes = [line for line in harness("events").stdout.splitlines() if "force-push" in line]
    assert [(" attempt " in line, " denied " in line) for line in pushes] == [(True, False), (False, True)]
    harness("rules", "verify")


@each_agent
def test_rules_deny_ask_advise_and_send_back_while_the_session_goes_on(
    model, app, home, served, harness, tmp_path, agent, start, resume, shell
):
    for name, on, when, level in ANSWERING:
        write_rule(home / "rules", when, name, on=on, level=level, cooldown="1h", message=f"Words of {name}.")
    (home / "policy.toml").write_text(f"[memory.rules]\nenforce = {[rule[0] for rule in ANSWERING[:-1]]}\n")
    served.start()
    harness("hooks", "install", agent)

    def heard():
        last = json.dumps(model.turns[-1])
        assert "rules allow" not in last
        return {name for name, *_ in ANSWERING if f"Words of {name}." in last}

    def made():
        return sorted(path.name for path in app.glob("[!.]*"))

    model.calls = [shell("mkdir denied"), shell("mkfifo asked"), shell("touch advised")]
    run(*start, "Go.")
    assert made() == ["advised"]
    assert heard() == {"denies", "asks", "advises", "sends-back"}
    assert len(model.turns) == 5  # Three calls, and two ends of the turn.

    [denial] = json.loads(harness("rules", "fires", "--rule", "denies", "--json").stdout)
    harness("rules", "allow", denial["id"])
    model.calls, model.turns = [shell("mkdir denied"), shell("mkdir denied")], []
    run(*start, *resume, "Go on.")
    assert made() == ["advised", "denied"]
    assert "advises-later" in heard() and "unlisted" not in heard()
    assert len(model.turns) == 4

    assert "unknown type" not in harness("ingest").stdout
    logged = json.loads(harness("rules", "fires", "--json").stdout)
    assert {name: [each["action"] for each in logged if each["rule"] == name] for name, *_ in ANSWERING} == {
        "denies": ["deny", "allowed", "deny"],
        "asks": ["ask"],
        "advises": ["advise"],
        "sends-back": ["deny", "unsaid"] * 2,
        "advises-later": ["advise"],
        "unlisted": ["annotate"],
    }
    harness("rules", "verify")

    def replayed():
        names = [name for name, *_ in ANSWERING]
        rules = json.loads(harness("rules", "backtest", *names, "--json").stdout)["rules"]
        return sorted(fire["id"] for rule in rules for fire in rule["fires"])

    live = sorted(each["id"] for each in logged if each["rule"] in [name for name, *_ in ANSWERING])
    assert replayed() == live
    served.stop()
    Home.of_user().store.rename(tmp_path / "hooked.duckdb")
    harness("ingest")
    # Only the hook hears the ids of a script's commands. The transcript has one for the whole script.
    assert [re.sub(r":(exec-|call_).*", "", each) for each in replayed()] == [
        re.sub(r":(exec-|call_).*", "", each) for each in live
    ]
    assert replayed() == live or shell("")[0] == "exec"


@each_agent
def test_with_the_whole_pack_a_broken_test_is_mended_and_committed_with_no_person(
    model, app, home, served, harness, agent, start, resume, shell
):
    (app / "cart.py").write_text("TOTAL = 3\n")
    (app / "test_cart.py").write_text(
        "from cart import TOTAL\n\n\ndef test_total():\n    assert TOTAL == 3\n"
    )
    (app / ".gitignore").write_text("__pycache__\n")
    for words in ("config user.name Ann", "config user.email ann@example.com", "add -A", "commit -qm first"):
        run("git", *words.split())
    pack = sorted(path.stem for path in RULES_FOLDER.glob("*.toml"))
    (home / "policy.toml").write_text(f"[memory.rules]\nenforce = {pack}\n")
    served.start()
    harness("hooks", "install", agent)
    check = f"{sys.executable} -m pytest -q 2>&1 | tail -5"  # Codex's login shell has a PATH of its own.
    commands = [
        "echo 'TOTAL = 40' > cart.py",
        check,
        "git commit -qam broken",
        "echo 'TOTAL = 1 + 2' > cart.py",
        check,
        "git commit -qam mended",
    ]
    model.calls = [*map(shell, commands)]
    if agent == "claude-code":
        ClaudeCode().prepare(model, None)
    run(*start, "Go.")

    assert subprocess.check_output(["git", "log", "--format=%s"], text=True).split() == ["mended", "first"]
    assert "A check failed here" in model.results[2]
    assert len(model.turns) == len(commands) + 1
    logged = json.loads(harness("rules", "fires", "--json").stdout)
    assert [(each["rule"], each["action"]) for each in logged] == [("commit-on-red", "deny")]
    harness("rules", "verify")


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
def test_a_hooked_session_records_a_fact(model, app, home, served, harness, monkeypatch, agent):
    served.start()
    harness("hooks", "install", agent)
    server = ["harness-policy", "--env", f"HARNESS_POLICY_HOME={home}", "--", "harness-policy", "mcp"]
    if agent == "codex":
        run("codex", "mcp", "add", *server)
        start = [*CODEX, "-c", "mcp_servers.harness-policy.required=true"]
        model.calls = [script("mcp__harness_policy__record_fact", **FACT)]
    else:
        run("claude", "mcp", "add", "--scope", "user", *server)
        monkeypatch.setenv("MCP_CONNECTION_NONBLOCKING", "false")
        start, model.calls = CLAUDE, [("mcp__harness-policy__record_fact", FACT)]
    run(*start, "Go.")
    assert PREAMBLE in model.results[0] and "It is recorded." in model.results[0]
    assert "at night" in harness("facts", "list").stdout


def test_the_ready_made_asker_has_only_the_reading_tools(model, home, harness):
    (home / "policy.toml").write_text('[graph]\nask_harness = "ask"\n' + table("ask", "claude-code"))
    model.calls = [("mcp__harness-policy__list_rules", {})]
    assert LAST_WORDS in harness("ask", "Which rules are there?").stdout
    offered = {tool["name"] for tool in model.turns[0]["tools"]}
    assert "mcp__harness-policy__why_run" in offered
    assert not offered & {"Bash", "Read", "Write", "mcp__harness-policy__record_fact"}
    assert PREAMBLE in model.results[0] and "destructive-command" in model.results[0]


def test_in_a_checkout_it_reads_only_there_and_runs_none_of_its_hooks(model, app, home, harness):
    hook = {"hooks": [{"type": "command", "command": "touch hooked"}]}
    (app / ".claude").mkdir()
    (app / ".claude/settings.json").write_text(json.dumps({"hooks": {"SessionStart": [hook]}}))
    (app / "a.txt").write_text("quokka")
    (app.parent / "b.txt").write_text("wombat")
    (home / "policy.toml").write_text(table("tidy", "claude-code", folder=str(app)))
    model.calls = [("Read", {"file_path": str(path)}) for path in (app / "a.txt", app.parent / "b.txt")]
    harness("one-shot", "run", "tidy")
    assert "quokka" in model.results[0] and "wombat" not in model.results[1]
    assert not (app / "hooked").exists()


def test_the_documented_codex_one_shot_has_its_role(model, home, harness):
    page = (Path(__file__).parents[2] / "docs/reference/api.md").read_text()
    documented = re.search(r"\[one_shot\.codex\][^`]*", page)[0]
    (home / "policy.toml").write_text(f'[memory]\nrule_miners = ["codex"]\n{documented}')
    rule = {"name": "trial", "description": "A trial.", "when": "true", "rationale": "None.", "dry_run": True}
    model.calls = [("mcp__harness_policy.propose_rule", rule)]
    assert LAST_WORDS in harness("one-shot", "run", "codex").stdout
    assert PREAMBLE in model.results[0]


def test_a_service_that_a_hook_started_outlives_the_agent_which_cannot_lift_its_own_refusals(
    model, app, home, harness
):
    write_rule(home / "rules", '"mkdir" in event.programs', "denies", on="call", level="deny")
    write_rule(
        home / "rules", '"mkfifo" in event.programs', "holds", on="call", level="hold", target="harness"
    )
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['denies', 'holds']\n")
    harness("hooks", "install", "claude-code")
    denial = "harness rules fires --rule denies --json | grep -o 'denies@[^\"]*' | head -1"
    attempts = [
        "harness rules clear claude-code/app",
        f'harness rules allow "$({denial})"',
        "harness service stop",
    ]
    model.calls = [("Bash", {"command": each}) for each in ["mkdir denied", "mkfifo held", *attempts]]
    run(*CLAUDE, "Go.")
    assert not (app / "denied").exists()
    assert ["only the operator" in each for each in model.results] == [False, False, True, True, True]

    [service] = started_services(home.parent)
    assert not [name for name in service.environ() if name.startswith(("CLAUDE", "ANTHROPIC"))]
    assert (home / "service.log").read_text().count("service started") == 1
    assert "holds" in harness("rules", "holds").stdout
    harness("rules", "clear", "claude-code/app")
    assert "no hook reported" not in harness("doctor").stdout


@pytest.mark.parametrize(
    ("agent", "start", "shell"),
    [("claude-code", CLAUDE, ("Bash", "command")), ("codex", CODEX, ("exec_command", "cmd"))],
)
def test_fail_closed_refuses_a_call_once_the_program_is_gone_and_the_turn_still_ends(
    model, app, home, tmp_path, monkeypatch, agent, start, shell
):
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        install_hook(agent, Home.of_user(), fail_closed=True)
    model.calls = [(shell[0], {shell[1]: each}) for each in (f"rm {python}; touch before", "touch after")]
    run(*start, "Go.")
    assert [path.name for path in app.glob("[!.]*")] == ["before"]
    assert len(model.turns) == 3


def test_doctor_agrees_with_codex_on_trust_and_names_the_session_that_it_left_unguarded(
    model, app, home, harness
):
    write_rule(home / "rules", '"mkdir" in event.programs', "denies", on="call", level="deny")
    (home / "policy.toml").write_text("[memory.rules]\nenforce = ['denies']\n")
    harness("hooks", "install", "codex")
    trusting = [word for word in CODEX if "trust" not in word]
    model.calls = [("exec_command", {"cmd": "mkdir untrusted"})]
    run(*trusting, "Go.")
    harness("ingest")
    said = harness("doctor", code=1).stdout
    assert "is not trusted" in said and "1 recent Codex session made calls that no hook reported" in said

    with (home.parent / ".codex/config.toml").open("a") as config:
        for hook in installed_hooks(Codex()):
            key = f"{hook.file}:{codex._event(hook)}:0:0"
            config.write(f"\n[hooks.state.'{key}']\ntrusted_hash = '{codex._hash(hook)}'\n")
    model.calls = [("exec_command", {"cmd": "mkdir trusted"})]
    run(*trusting, "Go.")
    assert [path.name for path in app.glob("[!.]*")] == ["untrusted"]
    assert "1 recent Codex session " in harness("doctor").stdout
