"""The team's page, from top to bottom: a hub and two laptops as real processes, and the real Gitea."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness_policy.times import clock
from policy_service.api.events import EventsRequest, SendRequest
from policy_service.config.home import Home
from policy_service.features.fires import FiresRequest
from policy_service.rpc.connect import connect
from tests.docs.examples import commands
from tests.docs.pages import ROOT, blocks
from tests.fleet_memory.agents.builders import ClaudeCode
from tests.policy_service.features.hooks.calls import prompt
from tests.policy_service.features.hooks.sessions import assert_verifies
from tests.policy_service.features.team.teams import APP, native
from tests.policy_service.features.team.test_forwarding import checkout
from tests.policy_service.sites import site_of
from tests.served import eventually
from tools.benchmarks.serving.team import free_port

RULE = "red-everywhere"


class Machine:
    """A user's account. `local` turns the page's addresses into those of the test."""

    def __init__(self, user, local):
        self.user, self._local, self.folder = user, local, user / ".config/harness-policy"
        self.folder.mkdir(parents=True)
        self.home = Home.at(self.folder)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._environment = os.environ | {
            "HOME": str(user),
            "HARNESS_POLICY_HOME": str(self.folder),
            "PATH": path,
        }

    @property
    def api(self):
        return connect(home=self.home)

    def call(self, *words, cwd=None, given=None, **variables):
        options = {"cwd": cwd or self.folder, "env": self._environment | variables, "input": given}
        done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0, (words, done.stdout + done.stderr)
        return done.stdout

    def run(self, block, **options):
        return "".join(self.call(*map(self._local, each.words), **options) for each in commands(block))

    def add(self, text):
        with self.home.config_file.open("a") as file:
            file.write(f"\n{self._local(text)}")

    def fails_a_check(self, name):
        event = native(clock(), name, action="verify", result="failed", run=f"claude-code/app#{name}")
        self.api.events.send(SendRequest(lines=json.dumps(event)))


@pytest.fixture
def site(gitea, request, tmp_path):
    with site_of("gitea", request, tmp_path) as found:
        yield found


def test_a_rule_goes_from_the_teams_history_to_every_laptop(site, tmp_path_factory):
    page = [ROOT / "docs/team/hub.md"]
    init, secrets, start, join, propose, review, shadow, reload = blocks("sh", pages=page)
    of_hub, of_member, rule, cases, enforce = (each.text for each in blocks("toml", pages=page))
    address = f"127.0.0.1:{free_port()}"

    def local(text):
        text = text.replace("https://forge.example/acme/policy.git", site.remote)
        return re.sub(r"(policy\.example|0\.0\.0\.0):7411", address, text).replace(
            "DNS:policy.example", "IP:127.0.0.1"
        )

    root = tmp_path_factory.mktemp("t")
    machines = hub, ada, bob = [Machine(root / name, local) for name in ("hub", "ada", "bob")]
    app, trusting = checkout(root / "app", APP), {"SSL_CERT_FILE": str(hub.folder / "hub.pem")}
    git = ["git", "-c", f"http.extraHeader=Authorization: Bearer {site.tokens['reviewer']}"]
    with ExitStack() as stack:
        for machine in machines:
            stack.callback(machine.call, "harness", "service", "stop")
            (machine.folder / "forge.token").write_text(site.tokens["bot"])
        ada.run(init, cwd=root)
        ada.call(*git, "push", "-q", site.remote, "main", cwd=root / "policy")
        hub.run(secrets)
        hub.add(of_hub)
        hub.run(start)

        # Yesterday, the checks failed on both laptops in turn.
        for minutes, laptop in enumerate((ada, bob)):
            began = datetime.now(UTC) - timedelta(days=1, minutes=-minutes)
            lines = ClaudeCode(cwd=app, start=began).prompt().bash("pytest", "1 failed", code=1)
            lines.wait(minutes=5).bash("pytest", "1 failed", code=1).write(
                laptop.user / ".claude/projects/a/s1.jsonl"
            )
            shutil.copy(hub.folder / "hub.pem", laptop.folder)
            shutil.copy(hub.folder / f"{laptop.user.name}.token", laptop.folder / "hub.token")
            laptop.add(of_member)
            laptop.run(join)
        eventually(
            lambda: (
                sum(len(page.events) for page in hub.api.events.listing(EventsRequest(result="failed"))) == 4
            )
        )

        for folder, text in (("rules", rule), ("tests", cases)):
            (root / "draft" / folder).mkdir(parents=True)
            (root / "draft" / folder / f"{RULE}.toml").write_text(text)
        shutil.copy(hub.folder / "read.token", root / "draft")
        printed = ada.run(propose, cwd=root / "draft")
        assert "from ada" in printed and "from bob" in printed

        ada.call(*git, "clone", "-q", "-b", f"harness-rules/{RULE}", site.remote, "ci", cwd=root)
        (root / "event.json").write_text(json.dumps({"pull_request": {"number": 1}}))
        job = {
            "GITEA_ACTIONS": "true",
            "GITHUB_API_URL": site.url,
            "GITHUB_REPOSITORY": site.full_name,
            "GITHUB_EVENT_PATH": str(root / "event.json"),
            "GITEA_TOKEN": site.tokens["bot"],
            "HARNESS_POLICY_TOKEN": (hub.folder / "read.token").read_text(),
        }
        Machine(root / "runner", local).run(review, cwd=root / "ci", **job, **trusting)
        for text in (site.pulls()[0]["body"], site.api("GET", "/issues/1/comments")[0]["body"]):
            assert len(set(re.findall(r"machine-[0-9a-f]{8}", text))) == 2
            assert not re.search(r"\b(ada|bob|acme)\b", text)

        site.merge(1)
        for machine in machines:
            machine.call("harness", "policy", "sync")
        for laptop in (ada, bob):
            laptop.fails_a_check("in-shadow")
        eventually(lambda: hub.api.live.fires(FiresRequest(rule=RULE, mode="shadow")).total)
        assert RULE in hub.run(shadow)

        # The week passes on the hub alone.
        for machine in machines:
            machine.add(enforce + 'shadow_period = "1s"\n' * (machine is hub))
            machine.run(reload)
        for laptop in (ada, bob):
            eventually(
                lambda api=laptop.api: (
                    {each.rule: each.mode for each in api.rules.list_rules().rules}[RULE] == "active"
                )
            )
            laptop.fails_a_check("enforced")
            eventually(lambda api=laptop.api: api.live.holds().holds)
            asked = json.dumps(prompt("claude-code", "next", cwd=app))
            assert "fail on 2 machines" in laptop.call("harness", "hook", "claude-code", given=asked)
        assert not [each for each in hub.api.admin.doctor().findings if each.check == "member"]
        for machine in machines:
            assert_verifies(machine)
