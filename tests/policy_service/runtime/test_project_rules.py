"""Rules from a folder of a project's repository see only the repos in `only`, and displace no other rule."""

import json
from random import Random

import pytest
import tomlkit

from cli.completion import rule_names
from harness_policy.errors import RefusedError
from harness_policy.times import MINUTE, SECOND
from policy_service.api.agents import HookRequest
from policy_service.api.rules import BacktestRequest
from policy_service.config.loading import load_config
from policy_service.features.explain import ExplainRequest
from policy_service.features.fires import FiresRequest
from policy_service.runtime.policy import RuleChoice
from policy_service.workflows.sync import sync
from tests.policy_service.features.hooks.calls import tool_call
from tests.policy_service.runtime.running import running
from tests.policy_service.workflows.remotes import Checkout, from_repos, sync_only, workspace
from tests.support import rule_text

pytestmark = pytest.mark.usefixtures("no_starters")

API, WEB, OTHER = "github.com/acme/api", "github.com/acme/web", "githubXcom/acme/api"
HOLD = {"when": 'event.type == "tool"', "level": "hold"}


class Project:
    def __init__(self, home, folder):
        self.home, self.origin, self.ops = home, Checkout(folder / "api"), Checkout(folder / "ops")
        self.origin.commit({".harness/README.md": ""})
        self.ops.commit({})
        self.runs, self.live = 0, None

    def configure(self, only, *enforce, shadow="0s"):
        repos = {"ops": {"remote": str(self.ops.path)}}
        if only:
            repos["api"] = {"remote": str(self.origin.path), "folder": ".harness", "only": only}
        settings = {"memory": {"rules": {"enforce": enforce, "shadow_period": shadow}}, "policy_repo": repos}
        (self.home / "policy.toml").write_text(tomlkit.dumps(settings))
        self.live.api.admin.reload()

    def merge(self, name="r", **keys):
        self.origin.commit({f".harness/rules/{name}.toml": rule_text(name=name, **keys) if keys else None})
        self.sync()

    def sync(self):
        assert sync(workspace(self.home)).ok
        self.live.api.admin.reload()

    def held_in(self):
        held = set()
        for repo in (API, WEB, OTHER, ""):
            self.runs += 1
            self.live.send(repo=repo, harness=f"h{self.runs}", run=f"h{self.runs}#1")
            if f"h{self.runs}" in [hold.harness for hold in self.live.api.live.holds().holds]:
                held.add(repo)
        return held

    def pin(self):
        return self.live.api.rules.show_rule(RuleChoice(names=["r"])).enforce_entry


@pytest.fixture
def project(home, tmp_path):
    project = Project(home, tmp_path)
    with running(home) as project.live:
        yield project
        found = project.live.api.live.verify()
    assert (found.differences, found.unverified, found.unauthorised) == ([], [], [])


@pytest.mark.slow
def test_subjects_and_aggregates_are_confined_live_in_backtests_and_in_explanations(project):
    window = 'duration("1h")'
    whens = {
        "counted": f'count({{"type": "tool"}}, {window}) == 3 || event.tool == "x"',
        "since": f'count_since({{"tool": "a"}}, {{"tool": "b"}}, {window}) >= 2',
        "spread": f'distinct("repo", {{"type": "tool"}}, {window}) >= 3',
    }
    project.configure(["github.com/acme/*"])
    for name, when in whens.items():
        project.merge(name, when=when)
    random, seen, since, expected = Random(1), 0, 0, set()
    for number in range(30):
        repo, tool = random.choice([API, WEB, OTHER, ""]), random.choice("aabx")
        project.live.send(repo=repo, tool=tool, id=f"e{number}", run=f"h#{number}")
        if repo in (API, WEB):
            seen, since = seen + 1, 0 if tool == "b" else since + (tool == "a")
            expected |= {("counted", f"e{number}")} if seen == 3 or tool == "x" else set()
            expected |= {("since", f"e{number}")} if since >= 2 else set()
    api = project.live.api

    logged = api.live.fires(FiresRequest()).fires
    assert {(fire.rule, fire.event_id) for fire in logged if fire.rule in whens} == expected
    assert {rule for rule, _ in expected} == {"counted", "since"}
    replayed = api.rules.backtest(BacktestRequest(names=list(whens), sweep=True)).rules
    assert {(rule.rule, fire.event_id) for rule in replayed for fire in rule.fires} == expected

    project.configure([OTHER])
    fire = next(fire for fire in logged if fire.rule == "since")
    explained = api.rules.explain(ExplainRequest(fire_id=fire.id))
    assert explained.conditions[-1].expression == 'event.repo.matches("^(github[.]com/acme/.*)$")'
    assert {row.event["repo"] for row in explained.aggregates[0].rows} <= {API, WEB}


@pytest.mark.slow
def test_the_hook_refuses_only_there(project, tmp_path):
    project.configure([API], "r")
    project.merge(when="true", on="call", level="deny")
    for number, (repo, rule) in enumerate([(API, "r"), (WEB, "")]):
        checkout = Checkout(tmp_path / f"work{number}")
        checkout.git("remote", "add", "origin", f"https://{repo}.git")
        given = tool_call("claude-code", "ls", f"s{number}", call=f"c{number}") | {"cwd": str(checkout.path)}
        project.live.clock.now += SECOND
        answer = project.live.api.agents.answer_hook(
            HookRequest(agent="claude-code", input=json.dumps(given))
        )
        assert (answer.rule or "") == rule


@pytest.mark.slow
@pytest.mark.parametrize("pinned", [False, True])
def test_a_change_of_only_binds_at_once_also_for_a_version_that_the_files_have_lost(project, pinned):
    project.configure(["*"], shadow="3m")
    project.merge(**HOLD)
    entry = project.pin() if pinned else "r"
    project.configure(["*"], entry, shadow="3m")
    for _ in range(4):
        project.live.wait(MINUTE)
    assert project.held_in() == {API, WEB, OTHER, ""}

    project.configure(["github.com/acme/*"], entry, shadow="3m")
    assert project.held_in() == {API, WEB}
    project.merge()
    project.configure([WEB], entry, shadow="3m")
    assert project.held_in() == {WEB}
    project.configure(None, entry, shadow="3m")
    assert project.held_in() == {WEB}


@pytest.mark.slow
def test_it_never_succeeds_another_sources_rule(project):
    project.configure([API], "r")
    project.ops.commit({"rules/r.toml": rule_text(**HOLD)})
    project.merge(when="false", level="hold")
    assert project.held_in() == {API, WEB, OTHER, ""}
    project.ops.commit({"rules/r.toml": None})
    project.sync()
    assert project.held_in() == {API, WEB, OTHER, ""}


@pytest.mark.slow
@pytest.mark.starters
def test_it_never_replaces_a_starter(project):
    name = "destructive-command"
    project.configure(["*"], name)
    project.merge(name, when="false", level="hold")
    acting = [each for each in project.live.service.writer.running if each.rule.name == name and each.acts]
    assert sorted(each.entry.source for each in acting) == ["api", "starter"]
    assert project.live.api.rules.show_rule(RuleChoice(names=[name])).source == "starter"


@pytest.mark.slow
def test_init_test_review_and_sync_work_on_the_folder_of_the_default_branch(home, tmp_path, inside):
    checkout = Checkout(tmp_path / "api")
    checkout.git("checkout", "-qb", "master")
    checkout.commit({"rules/of-another-tool.toml": "x = 1"})
    checkout.git("checkout", "-qb", "topic")
    said = inside("policy", "init", checkout.path, "--folder", "./tools/policy/").stdout
    assert "exists already" in inside("policy", "init", checkout.path, "--folder", "other", code=1).stderr
    workflow = (checkout.path / ".github/workflows/review-rules.yml").read_text()
    assert "--folder tools/policy --only" in workflow
    assert 'paths: ["tools/policy/**"]' in workflow
    checkout.commit({})
    inside("rules", "test", "tools/policy", cwd=checkout.path)
    flags = ("--folder", "tools/policy", "--only", API, "--allow-unverified", "--json")
    review = json.loads(inside("rules", "review", "--base", "master", *flags, cwd=checkout.path).stdout)
    assert [each["path"] for each in review["changes"]] == ["tools/policy/rules/checks-keep-failing.toml"]

    (home / "policy.toml").write_text(said[said.index("[policy_repo") : said.index("3. Load")])
    assert "master has no folder tools/policy" in sync_only(home).error
    checkout.git("branch", "-f", "master")
    checkout.commit({"tools/policy/rules/unmerged.toml": rule_text("true", "unmerged")})
    assert sync_only(home).added == from_repos(home) == ["checks-keep-failing"]
    assert "only local/api" in inside("rules", "list").stdout
    inside("rules", "test", "checks-keep-failing")
    assert "checks-keep-failing" in rule_names()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('folder = ".harness"', "say whose events"),
        ('folder = "../up"\nonly = ["*"]', "from the top of the repository"),
        ('folder = "/etc"\nonly = ["*"]', "from the top of the repository"),
        ("only = []", "list 1 to 100 repos"),
        ('only = ["https://github.com/acme/api"]', "no scheme"),
        ("only = ['a/\")|(.*']", "as events have it"),
    ],
)
def test_a_faulty_setting_is_refused_with_its_line(home, keys, said):
    (home / "policy.toml").write_text(f'[policy_repo.api]\nremote = "/api"\n{keys}\n')
    with pytest.raises(RefusedError, match=f"policy.toml:3: .*{said}"):
        load_config(home / "policy.toml")
