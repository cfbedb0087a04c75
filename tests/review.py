"""A policy repo with a change to review, and a small synthetic history whose every name is unusual."""

import json
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from aggregates.journal import last_tick
from harness_policy.store.database import scratch_store
from harness_policy.store.snapshot import write_snapshot
from harness_policy.times import DAY, HOUR
from tests.docs.examples import run
from tests.support import START, row, rule_text, store_rows

SECRETS = ("zebra", "quokka", "wombat", "narwhal", "ocelot", "lemur", "ibex")
MESSAGE = "{{run}} at {{path}} in {{repo}} on {{branch}}"

# Over the history's two days, each of 9 runs has one event, and three of these are errors.
QUIET, NOISY, SILENT = "event.is_error", 'event.type == "tool"', 'event.tool == "none"'


@cache
def snapshot_bytes():
    names = {"harness": "quokka", "repo": "github.com/zebra/wombat", "branch": "feat/narwhal"}
    rows = [
        row(at, id=f"lemur-{n}", run=f"quokka#ibex{n}", paths=["src/ocelot.py"], is_error=n % 3 == 0, **names)
        for n, at in enumerate(range(START, START + 2 * DAY + 1, 6 * HOUR))
    ]
    with scratch_store() as db, TemporaryDirectory() as folder:
        store_rows(db, rows)
        write_snapshot(db, Path(folder, "journal.parquet"), last_tick(db))
        return Path(folder, "journal.parquet").read_bytes()


def cases(fires=True, name="an error", **fields):
    more = "".join(f", {key} = {json.dumps(value)}" for key, value in fields.items())
    event = f'at = "0s", type = "tool", run = "a#1", is_error = true, fires = {json.dumps(fires)}{more}'
    return f"[[case]]\nname = {json.dumps(name)}\nevents = [{{ {event} }}]\n"


@dataclass
class Checkout:
    root: Path
    journal: Path

    @classmethod
    def in_folder(cls, folder):
        """On the branch `change`, which is still equal to `main`, with no rule."""
        checkout = cls(folder / "policy", folder / "journal.parquet")
        checkout.journal.write_bytes(snapshot_bytes())
        checkout.write("rules/.gitkeep", "")
        checkout.git("init", "-q", "-b", "change")
        checkout.merge()
        return checkout

    def git(self, *arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *map(str, arguments)]
        return subprocess.run(
            command, cwd=self.root, check=True, capture_output=True, text=True
        ).stdout.strip()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(text.encode())

    def rule(self, when, name="r", tests=None, **keys):
        self.write(f"rules/{name}.toml", rule_text(when, name, **({"message": MESSAGE} | keys)))
        if tests:
            self.write(f"tests/{name}.toml", tests)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")

    def merge(self):
        """Makes all that is here the base."""
        self.commit()
        self.git("branch", "-f", "main")

    def printed(self, *options, code=0, history=True, strict=False):
        """Both streams of the command, run in this process, whose current folder must be the checkout."""
        journal = ["--journal", str(self.journal)] * history + ["--allow-unverified"] * (not strict)
        exit_code, printed = run("rules", "review", "--base", "main", *journal, *map(str, options))
        assert exit_code == code, printed
        return printed

    def review(self, *options, **expected):
        result = json.loads(self.printed("--json", *options, **expected))
        return result | {"status": {check["name"]: check["status"] for check in result["checks"]}}


def pull_request_job(folder, api_url, repo, number, head_repo=None):
    """The variables that a runner gives a `pull_request` job, without the token."""
    sides = {"head": {"repo": {"full_name": head_repo or repo}}, "base": {"repo": {"full_name": repo}}}
    (folder / "event.json").write_text(json.dumps({"pull_request": {"number": number, **sides}}))
    return {
        "GITHUB_ACTIONS": "true",
        "GITHUB_API_URL": api_url,
        "GITHUB_REPOSITORY": repo,
        "GITHUB_EVENT_PATH": str(folder / "event.json"),
        "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
    }
