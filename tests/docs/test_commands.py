"""Each page's commands, from top to bottom in a real shell, on a synthetic history."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cli.demo.synthetic.fleet import END, write_fleet
from tests.docs.examples import run
from tests.docs.pages import PAGES, ROOT, blocks
from tests.policy_service.features.hooks.calls import FORCE_PUSH, tool_call
from tests.policy_service.sites import site_of
from tests.served import eventually
from tests.support import write_rule

pytestmark = pytest.mark.system

LEFT_OUT = ("guide.md", "hub.md", "performance.md")
"""The first two have tests of their own, and the third has the benchmarks."""
NOT_RUN_HERE = (
    "pipx ",  # It needs a package index; tests/cli/commands/test_setup.py installs the wheel.
    "make ",
    ".venv/bin/python -m tests.",
    "harness console",  # These two need a terminal or a minute, and have tests under tests/cli.
    "harness demo --live",
    "claude mcp add",  # tests/real_agents has the real programs.
    "codex mcp add",
    "curl ",  # tests/policy_service/rpc/test_server.py runs these, with a server and tokens.
)
SETTINGS = ('enforce = ["destructive-command"]', "[one_shot.miner]", "[one_shot.ask]", "[policy_repo.ops]")
"""A `toml` block with one of these is the `policy.toml` of the commands below it."""


class Reader:
    """Somebody who follows a page. `prepare` does what its prose says between the commands."""

    def __init__(self, home, folder, request):
        self.home, self.folder, self._request = home, folder, request
        self._names = {}
        programs = folder / "bin"
        programs.mkdir()
        for stand_in in (programs / "claude", folder / "run-agent.sh"):
            stand_in.write_text("#!/bin/sh\necho Done.\n")
            stand_in.chmod(0o755)
        (folder / "docs").symlink_to(ROOT / "docs")
        path = os.pathsep.join([str(programs), str(Path(sys.executable).parent), os.environ["PATH"]])
        self._environment = os.environ | {"PATH": path, "TMPDIR": str(folder)}

    def shell(self, line, given=""):
        options = {"cwd": self.folder, "env": self._environment, "input": given, "timeout": 300}
        done = subprocess.run(["sh", "-c", line], capture_output=True, text=True, **options)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def filled_in(self, text):
        for name, value in self._names.items():
            text = text.replace(name, value)
        return text

    def prepare(self, line):
        for start, step in {
            "harness rules test commit-on-red --capture": self._find_a_fire,
            "harness rules explain FIRE_ID": self._find_a_fire,
            "harness rules allow": self._be_refused,
            "harness rules fires": self._be_refused,
            "harness rules holds": self._be_held,
            "harness ingest ~/backup": self._have_files,
            "harness rules propose no-merging --dry-run": self._push_the_policy_repo,
            "harness rules review --base main --allow": self._check_out_the_proposal,
        }.items():
            if line.startswith(start):
                step()

    def _find_a_fire(self):
        [rule] = json.loads(run("rules", "backtest", "commit-on-red", "--json")[1])["rules"]
        self._names |= {"FIRE_ID": rule["fires"][0]["id"], "EVENT_ID": rule["fires"][0]["event_id"]}

    def _be_refused(self):
        (self.home / "policy.toml").write_text('[memory.rules]\nenforce = ["destructive-command"]\n')
        given = json.dumps(tool_call("claude-code", FORCE_PUSH, "refused"))
        answer = self.shell("harness hook claude-code", given)
        self._names["FIRE_ID"] = re.search(r"rules allow '?([\w@/:~-]+)", answer)[1]
        eventually(lambda: self._names["FIRE_ID"] in run("rules", "fires", "--json")[1])

    def _be_held(self):
        write_rule(self.home / "rules", "event.exit_code == 3", "holds", level="hold", target="harness")
        (self.home / "policy.toml").write_text('[memory.rules]\nenforce = ["holds"]\n')
        self.shell("harness reload && ! harness exec nightly -- sh -c 'exit 3'")

    def _have_files(self):
        shutil.copytree(Path.home() / ".claude", Path.home() / "backup/.claude")
        events = blocks("json", pages=[ROOT / "docs/reference/sources.md", ROOT / "docs/memory/graph.md"])
        (self.folder / "events.jsonl").write_text("".join(block.text for block in events))

    def _push_the_policy_repo(self):
        opened = site_of("gitea", self._request, self.folder)
        site = opened.__enter__()
        self._request.addfinalizer(lambda: opened.__exit__(None, None, None))
        token = Path.home() / ".config/harness-policy/ops.token"
        token.parent.mkdir(parents=True)
        token.write_text(site.tokens["bot"])
        settings = self.home / "policy.toml"
        remote = "https://forge.example/acme/policy.git"
        settings.write_text(settings.read_text().replace(remote, site.remote))
        self._git = f"git -C ~/policy -c 'http.extraHeader=Authorization: Bearer {site.tokens['reviewer']}'"
        self.shell(f"git -C ~/policy remote add origin {site.remote} && {self._git} push -q origin main")
        self.shell("harness rules new no-merging --from docs/cookbook/rules/no-pr-merge.toml")

    def _check_out_the_proposal(self):
        self.shell(f"{self._git} fetch -q && {self._git} switch -q harness-rules/no-merging")
        self.shell("harness journal export ~/journal.parquet")
        self.folder = Path.home() / "policy"


def lines_of(block):
    return [
        line for line in block.text.replace("\\\n", " ").splitlines() if not line.startswith(NOT_RUN_HERE)
    ]


RUN = [page for page in PAGES if page.name not in LEFT_OUT and any(map(lines_of, blocks("sh", pages=[page])))]


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.name)
def test_the_commands_run_as_written(page, home, tmp_path, request):
    transcripts = Path.home() / ".claude/projects"
    transcripts.mkdir(parents=True)
    write_fleet(transcripts / "fleet.jsonl", events=8000, harnesses=5, days=7, end=END, seed=1)
    assert run("ingest")[0] == 0
    reader = Reader(home, tmp_path, request)
    for block in blocks("toml", "sh", pages=[page]):
        if block.language == "sh":
            for line in lines_of(block):
                reader.prepare(line)
                reader.shell(reader.filled_in(line))
        elif any(setting in block.text for setting in SETTINGS):
            (home / "policy.toml").write_text(block.text)
