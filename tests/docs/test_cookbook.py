"""The cookbook's rules that refuse, enforced in a real service behind the real hook."""

import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from tests.cli.test_hook import answer, denial
from tests.docs.pages import COOKBOOK
from tests.fleet_memory.agents.builders import ClaudeCode, Codex, ordered_id
from tests.policy_service.features.hooks.calls import configure, hook_input

pytestmark = pytest.mark.system

RULES = [
    "no-terraform-apply", "no-drop-table", "no-pr-merge", "no-migration-changes", "pnpm-not-npm",
    "no-production-mcp", "at-most-five-subagents", "check-before-handing-back", "daily-spend-limit",
]  # fmt: skip
_numbers = count()


class Session:
    """An agent in a checkout. What it has done is in its transcript, and each new call goes to the hook."""

    def __init__(self, builder, checkout):
        start = datetime.now(UTC) - timedelta(minutes=1)
        self.log = builder(ordered_id(start, next(_numbers)), cwd=str(checkout), start=start).prompt()
        self.path = checkout.parent / f"{self.log.session}.jsonl"

    def hook(self, event, **fields):
        log = self.log
        where = {"cwd": log.cwd, "transcript_path": str(log.write(self.path))}
        return answer(log.adapter, hook_input(log.adapter, event, log.session, **where | fields))

    def call(self, tool, **given):
        return self.hook("PreToolUse", tool_name=tool, tool_input=given, tool_use_id=f"c{next(_numbers)}")

    def shell(self, command):
        return self.call("Bash", command=command)

    def check_refused(self, rule, answered, next_command="git status"):
        assert answered, f"{rule} let the call run"
        assert f"rule {rule} refuses this call" in denial(answered)
        assert "continue" not in answered
        assert self.shell(next_command) is None


def checkout(folder, name):
    for words in (
        ["init", "-q", name],
        ["-C", name, "remote", "add", "origin", f"git@github.com:acme/{name}"],
    ):
        subprocess.run(["git", *words], cwd=folder, check=True)
    (folder / name / "migrations").mkdir()
    return folder / name


def test_each_refuses_its_act_and_the_session_goes_on(served, home, tmp_path):
    (home / "rules").mkdir(exist_ok=True)
    for name in RULES:
        shutil.copy(COOKBOOK / f"rules/{name}.toml", home / "rules")
    configure(home, *RULES)
    web, api = checkout(tmp_path, "web"), checkout(tmp_path, "api")
    served.start()

    claude, codex = Session(ClaudeCode, web), Session(Codex, web)
    for rule, refused, instead in [
        ("no-terraform-apply", "cd infra && sudo terraform apply -auto-approve", "terraform plan"),
        ("no-drop-table", 'psql shop -c "DROP TABLE orders"', 'grep -r "DROP TABLE" migrations'),
        ("no-pr-merge", "gh pr merge 12 --squash", "gh pr checks 12"),
        ("no-migration-changes", "rm migrations/1.sql", "cat migrations/1.sql && make"),
        ("no-migration-changes", "echo x >> migrations/1.sql", "cat migrations/1.sql > /tmp/1.sql"),
        ("no-migration-changes", "sed -i s/a/b/ migrations/1.sql", "sed -n 1p migrations/1.sql && pytest"),
        ("pnpm-not-npm", "npm install left-pad", "pnpm add left-pad"),
        ("pnpm-not-npm", "npm ci", f"cd {api} && npm ci"),
    ]:
        claude.check_refused(rule, claude.shell(refused), instead)
    codex.check_refused("no-terraform-apply", codex.shell("terraform apply"))

    edit = {"file_path": f"{web}/migrations/1.sql", "old_string": "a", "new_string": "b"}
    claude.check_refused("no-migration-changes", claude.call("Edit", **edit))
    patch = "*** Begin Patch\n*** Update File: migrations/1.sql\n-a\n+b\n*** End Patch\n"
    codex.check_refused("no-migration-changes", codex.call("apply_patch", command=patch))
    claude.check_refused("no-drop-table", claude.call("mcp__database__query", sql="DROP TABLE orders"))

    for session, spawn in ((claude, "Agent"), (codex, "spawn_agent")):
        session.check_refused(
            "no-production-mcp", session.call("mcp__deploy__release", environment="production")
        )
        assert session.call("mcp__deploy__release", environment="staging") is None

        *five, sixth = [session.call(spawn, prompt=f"Task {number}") for number in range(6)]
        assert five == [None] * 5
        session.check_refused("at-most-five-subagents", sixth)

    for session in (Session(ClaudeCode, web), Session(Codex, web)):
        session.log.edit("src/app.py")
        sent_back = session.hook("Stop", stop_hook_active=False)
        assert sent_back["decision"] == "block"
        assert "check-before-handing-back" in sent_back["reason"]
        assert session.shell("pytest") is None
        session.log.bash("pytest", "3 passed").reply().prompt()
        assert session.hook("Stop", stop_hook_active=False) is None

    spender, other = Session(ClaudeCode, api), Session(Codex, api)
    assert other.shell("pytest") is None
    spender.log.bash("ls", tokens=4_000_000)
    spender.log.records[-2]["message"]["model"] = "claude-sonnet-4-5"
    for session in (spender, other):
        session.check_refused("daily-spend-limit", session.shell("pytest"))
    assert claude.shell("pytest") is None

    verification = served.api.live.verify()
    assert (verification.differences, verification.unverified) == ([], [])
