"""SIGKILL just after each request that changes the forge. Between two of those, its state is the same."""

import multiprocessing
import os
import signal
import sys
from multiprocessing.connection import wait

import pytest

from cli.main import main
from tests.policy_service.sites import is_write

# Children are forked from a process that has done the imports, which are most of a run's cost.
CHILDREN = multiprocessing.get_context("forkserver")
CHILDREN.set_forkserver_preload(["pytest", "cli.app", "policy_service.workflows.propose.run"])


def command(file, environment):
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["harness", "rules", "propose", str(file)]
    main()


@pytest.fixture
def killed(site, tmp_path):
    """Runs the real command until it makes a change that no run before it made. Gives that path's end."""
    made = set()

    def run(file):
        last = []

        def kill(request):
            change = (file.read_text(), request.path, request.path.endswith("labels") and request.content)
            if is_write(request) and change not in made:
                made.add(change)
                last.append(request.path.rpartition("/")[2])
                child.kill()
                wait([child.sentinel])
                return "hang up"
            return None

        site.after = kill
        child = CHILDREN.Process(target=command, args=(file, os.environ | {"TMPDIR": str(tmp_path)}))
        child.start()
        child.join(120)
        assert child.exitcode == -signal.SIGKILL
        site.after = lambda request: None
        return last[0]

    return run


def the_complete_pull(site, file, label):
    branch = f"harness-rules/{file.stem}"
    (pull,) = (each for each in site.pulls() if each["head"]["ref"] == branch)
    assert pull["state"] == "open"
    assert [each["name"] for each in pull["labels"]] == [label]
    assert [each["login"] for each in pull["requested_reviewers"]] == ["reviewer"]
    assert [each["name"] for each in site.api("GET", "/labels")].count(label) == 1
    assert site.read(branch, f"rules/{file.name}") == file.read_text()
    return pull


@pytest.mark.parametrize("empty_site", ["gitea"], indirect=True)
def test_a_kill_after_any_step_is_mended_by_running_again(
    site, journal, rule, propose, killed, home, tmp_path
):
    site.configure(home, reviewers=["reviewer"], labels=["policy"], max_proposals_per_week=1)
    file = rule("a", "t0")
    for step in ["git-receive-pack", "pulls", *["labels"] * 3, "requested_reviewers"]:
        assert killed(file) == step
    (outcome,) = propose(file)
    assert outcome["url"] == the_complete_pull(site, file, "policy")["html_url"]
    assert len(site.commits("harness-rules/a")) == 1

    file = rule("a", "t1")
    assert [killed(file), killed(file)] == ["git-receive-pack", "1"]
    assert propose(file)[0]["state"] == "updated"
    assert '- event.tool == "t0"\n+ event.tool == "t1"' in the_complete_pull(site, file, "policy")["body"]
    assert len(site.commits("harness-rules/a")) == 2

    token = site.tokens["bot"].encode()
    left_behind = [path for path in tmp_path.glob("harness-policy-propose-*/**/*") if path.is_file()]
    assert left_behind
    assert not [path for path in left_behind if token in path.read_bytes()]
