"""The workflows' own shell steps, run as a runner would run them. Only pip is a stand-in."""

import os
import re
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomlkit
import yaml

import policy_repo_template
from tests.docs.examples import run
from tests.gitea import find_tool
from tests.github import WORKFLOW_USER, running_github, serving
from tests.policy_service.shadowing import serve_shadow
from tests.review import NOISY, QUIET, SECRETS, Checkout, cases, pull_request_job, snapshot_bytes
from tools.benchmarks.serving.team import free_port, server_table

pytestmark = pytest.mark.system

TEMPLATE = Path(policy_repo_template.__file__).parent
WORKFLOWS = {
    (forge, name): TEMPLATE / f".{forge}/workflows/{name}.yml"
    for forge in ("github", "gitea")
    for name in ("review", "shadow")
}
SOURCE = {"vars.HARNESS_POLICY_SOURCE": "https://example.invalid/harness-policy.git"}


def run_job(forge, clone, context, variables=None, only=slice(None), workflow="review"):
    """Runs the `run:` steps until one fails. `context` has the values of `${{ }}`; others are empty."""
    folder = clone.parent
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin/python").write_text('#!/bin/sh\necho "python $*"\n')
    (folder / "bin/python").chmod(0o755)
    (exported := folder / "exported").write_text("")
    path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    job = {"PATH": path, "HOME": os.environ["HOME"], "TMPDIR": str(folder), "GITHUB_ENV": str(exported)}
    steps = yaml.safe_load(WORKFLOWS[forge, workflow].read_text())["jobs"][workflow]["steps"]
    log = ""
    for step in [step for step in steps if "run" in step][only]:
        environment = job | (variables or {}) | dict(re.findall("(.+?)=(.*)", exported.read_text()))
        environment |= {name: context.get(value.strip("${ }"), "") for name, value in step["env"].items()}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(
            command, cwd=clone, env=environment, capture_output=True, text=True, timeout=120
        )
        log += done.stdout + done.stderr
        if done.returncode:
            break
    return done.returncode, log


def as_for_gitea(text):
    """GitHub has retired Node 20, and Gitea's older runners know nothing later."""
    text = text.replace("checkout@v5", "checkout@v4").replace("setup-python@v6", "setup-python@v5")
    return text.replace("GITHUB_TOKEN", "GITEA_TOKEN")


def test_the_workflows_pass_actionlint():
    command = [find_tool("actionlint"), *WORKFLOWS.values()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_workflows_ask_for_little_and_differ_only_in_their_token_and_their_node():
    text = WORKFLOWS["github", "review"].read_text()
    assert as_for_gitea(text) == WORKFLOWS["gitea", "review"].read_text()
    workflow = yaml.safe_load(text)
    assert workflow[True] == "pull_request"  # YAML 1.1 reads the key `on` as true
    assert workflow["permissions"] == {"contents": "read", "pull-requests": "write"}
    assert not any("${{" in step.get("run", "") for step in workflow["jobs"]["review"]["steps"])


def test_the_shadow_workflow_only_reads_and_installs_as_the_review_does():
    text = WORKFLOWS["github", "shadow"].read_text()
    assert as_for_gitea(text) == WORKFLOWS["gitea", "shadow"].read_text()
    shadow, review = yaml.safe_load(text), yaml.safe_load(WORKFLOWS["github", "review"].read_text())
    assert shadow["permissions"] == {"contents": "read"} and "schedule" in shadow[True]
    *setup, report = shadow["jobs"]["shadow"]["steps"]
    python, install = review["jobs"]["review"]["steps"][:2]
    assert setup[0] == python and setup[1]["run"].endswith(install["run"]) and "${{" not in report["run"]
    assert setup[2] == review["jobs"]["review"]["steps"][-2]


@pytest.mark.parametrize("forge", ["github", "gitea"])
@pytest.mark.parametrize("context", [{}, SOURCE])
def test_the_daily_job_passes_quietly_without_a_server(tmp_path, forge, context):
    (tmp_path / "work").mkdir()
    code, log = run_job(forge, tmp_path / "work", context, workflow="shadow")
    assert (code, "::" in log, "pip" in log) == (0, False, False), log


def test_the_install_is_held_to_the_versions_that_the_wheel_carries(tmp_path):
    (tmp_path / "work").mkdir()
    _, log = run_job("github", tmp_path / "work", SOURCE, only=slice(1))
    bare, whole = log.splitlines()
    assert "--no-deps" in bare
    build = tomllib.loads((TEMPLATE.parent / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    carried = build["targets"]["wheel"]["extra-metadata"]["constraints.txt"]
    # The stand-in for Python prints the program that it was given.
    assert f"extra_metadata/{carried}" in Path(re.search(r"--constraint (\S+)", whole)[1]).read_text()


def test_git_leaves_the_line_endings_of_evidence_alone(tmp_path):
    run("policy", "init", str(tmp_path))
    attribute = Checkout(tmp_path, None).git("check-attr", "--cached", "text", "evidence/r/a.json")
    assert attribute.endswith("text: unset")


def test_a_service_with_a_read_token_feeds_the_shadow_gate_and_the_review(
    served, home, tmp_path, monkeypatch
):
    serve_shadow(home, tmp_path / "ops")
    (home / "ci.token").write_text(token := "a-token-for-reading")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    with (home / "policy.toml").open("a") as config:
        config.write(
            f"[server]\nlisten = '{address}'\ntokens.ci = {{file = '{home}/ci.token', tier = 'read'}}\n"
        )
    served.start()
    clone = Checkout.in_folder(tmp_path)

    context = SOURCE | {
        "secrets.HARNESS_POLICY_SERVER": f"http://{address}",
        "secrets.HARNESS_POLICY_TOKEN": token,
        "vars.HARNESS_POLICY_MAX_FIRES_PER_DAY": "2",
    }
    code, log = run_job("gitea", clone.root, context, {"GITEA_ACTIONS": "true"}, workflow="shadow")
    assert (code, "::error title=shadow::noisy is above the limit" in log) == (1, True), log

    monkeypatch.setenv("HARNESS_POLICY_HOME", str(tmp_path / "runner"))
    monkeypatch.setenv("HARNESS_POLICY_TOKEN", token)
    monkeypatch.chdir(clone.root)
    clone.rule(QUIET, tests=cases())
    server = ["--server", f"http://{address}"]
    comment = clone.printed(*server, "--since", "all", "--format", "markdown", history=False)
    assert "## Rule review: passed" in comment and "## Shadow: 2 rules in shadow" in comment
    assert [name for name in (*SECRETS, token) if name in log + comment] == []
    assert run("rules", "verify", *server)[0] == 0
    code, printed = run("rules", "clear", "quokka", *server)
    assert (code, "a token of the tier read may not" in printed) == (1, True), printed


def test_a_runner_trusts_the_certificate_in_the_secret_beside_its_own(served, home, tmp_path):
    server = server_table(home, port := free_port(), ["ci"])
    server["tokens"]["ci"]["tier"] = "read"
    (home / "policy.toml").write_text(tomlkit.dumps({"server": server}))
    served.start()
    (work := tmp_path / "work").mkdir()
    server_table(work, port, [])
    context = SOURCE | {
        "secrets.HARNESS_POLICY_SERVER": f"https://127.0.0.1:{port}",
        "secrets.HARNESS_POLICY_TOKEN": (home / "ci.token").read_text(),
    }

    def job(own, secret):
        given = context | {"secrets.HARNESS_POLICY_CERTIFICATE": secret.read_text().strip()}
        return run_job("github", work, given, {"SSL_CERT_FILE": str(own)}, workflow="shadow")

    right, other = home / "cert.pem", work / "cert.pem"
    assert (job(other, right)[0], job(right, other)[0]) == (0, 0)
    assert "invalid peer certificate" in job(other, other)[1]


@pytest.mark.parametrize(
    ("source", "code", "said"),
    [
        ("", 1, "Set the repository variable HARNESS_POLICY_SOURCE"),
        ("harness-policy", 1, "must be a git URL or a wheel"),
        ("https://example.invalid/a.git@v1", 0, "-- git+https://example.invalid/a.git@v1\n"),
        ("git+ssh://example.invalid/a", 0, "-- git+ssh://example.invalid/a\n"),
        ("https://example.invalid/a.whl#sha256=0", 0, "-- https://example.invalid/a.whl#sha256=0\n"),
    ],
)
def test_it_installs_only_from_the_operators_source(tmp_path, source, code, said):
    (tmp_path / "work").mkdir()
    ended, log = run_job("github", tmp_path / "work", {"vars.HARNESS_POLICY_SOURCE": source}, only=slice(1))
    assert (ended, said in log) == (code, True), log


def test_a_new_policy_repo_passes_on_github_with_and_without_a_snapshot(tmp_path):
    assert run("policy", "init", str(tmp_path / "origin"))[0] == 0
    clone = Checkout(tmp_path / "clone", tmp_path / "unused")
    subprocess.run(["git", "clone", "-q", tmp_path / "origin", clone.root], check=True)
    clone.rule(QUIET, tests=cases())

    def store(request):
        return (200, snapshot_bytes()) if request.headers.get("authorization") == "Bearer t" else (401, b"")

    with running_github(tmp_path / "github") as github, serving(store) as store_url:
        job = pull_request_job(tmp_path, github.api_url, "acme/policy", 1)
        context = SOURCE | {
            "github.event.pull_request.base.ref": "main",
            "secrets.GITHUB_TOKEN": github.token_of(WORKFLOW_USER),
        }
        code, log = run_job("github", clone.root, context, job)
        assert (code, "failed (backtest)" in github.comments[0]["body"]) == (1, True), log
        allowed = context | {"vars.HARNESS_POLICY_ALLOW_UNVERIFIED": "true"}
        code, log = run_job("github", clone.root, allowed, job)
        assert (code, "unverified: backtest" in github.comments[0]["body"]) == (0, True), log

        context["secrets.HARNESS_POLICY_JOURNAL_URL"] = store_url
        code, log = run_job("github", clone.root, context, job)
        assert code != 0 and "401" in log and "Review against" not in log

        context |= {"secrets.HARNESS_POLICY_JOURNAL_TOKEN": "t", "vars.HARNESS_POLICY_PRIVATE": "true"}
        code, log = run_job("github", clone.root, context, job)
    (comment,) = github.comments
    assert code == 0, log
    assert "Rule review: passed" in comment["body"] and "zebra/wombat" in comment["body"]


def test_what_the_base_gained_since_the_pull_request_opened_is_not_its_change(tmp_path):
    origin = Checkout.in_folder(tmp_path)
    opened_at = origin.git("rev-parse", "HEAD")
    origin.rule(NOISY, tests=cases())
    origin.commit()
    origin.git("update-ref", "refs/heads/main", "HEAD")
    origin.git("clone", "-q", origin.root, tmp_path / "clone")
    with running_github(tmp_path / "github") as github:
        context = SOURCE | {
            "github.event.pull_request.base.sha": opened_at,
            "github.event.pull_request.base.ref": "main",
            "secrets.GITHUB_TOKEN": github.token_of(WORKFLOW_USER),
            "secrets.HARNESS_POLICY_JOURNAL_URL": origin.journal.as_uri(),
            "vars.HARNESS_POLICY_MAX_FIRES_PER_DAY": "2",
        }
        job = pull_request_job(tmp_path, github.api_url, "acme/policy", 1)
        code, log = run_job("github", tmp_path / "clone", context, job)
    assert code == 0, log


def test_on_gitea_a_broken_test_and_a_noisy_rule_fail_a_good_one_passes_and_one_comment_follows(
    gitea, tmp_path
):
    author, remote = Checkout.in_folder(tmp_path), gitea.new_repo(private=False)
    remote.push(author.root)
    context = SOURCE | {
        "github.event.pull_request.base.ref": "main",
        "secrets.GITEA_TOKEN": gitea.tokens["bot"],
        "secrets.HARNESS_POLICY_JOURNAL_URL": author.journal.as_uri(),
        "vars.HARNESS_POLICY_MAX_FIRES_PER_DAY": "2",
    }
    job = pull_request_job(tmp_path, f"{gitea.url}/api/v1", remote.full_name, 1) | {"GITEA_ACTIONS": "true"}
    rounds = [
        (QUIET, cases(fires=False), 1, "failed (tests)"),
        (NOISY, cases(), 1, "failed (backtest)"),
        (QUIET, cases(), 0, "passed"),
    ]
    comment_ids = set()
    for number, (when, tests, expected, verdict) in enumerate(rounds):
        author.rule(when, tests=tests)
        author.commit()
        remote.push(author.root, "HEAD:refs/heads/change")
        if number == 0:
            remote.api("POST", "/pulls", {"title": "Add a rule", "head": "change", "base": "main"})
        clone = tmp_path / f"clone-{number}"
        author.git("-c", "http.proxy=", "clone", "-q", "-b", "change", remote.url, clone)

        code, log = run_job("gitea", clone, context, job)
        assert code == expected, log
        (comment,) = remote.api("GET", "/issues/1/comments")
        assert f"## Rule review: {verdict}\n" in comment["body"]
        assert [name for name in (*SECRETS, gitea.tokens["bot"]) if name in log + comment["body"]] == []
        comment_ids.add(comment["id"])
    assert len(comment_ids) == 1
