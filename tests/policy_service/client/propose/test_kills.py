"""SIGKILL just after each request that changes the forge. Between two of those, its state is the same."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.policy_service.sites import is_write


@pytest.fixture
def killed_after(site, tmp_path):
    """Gives the last part of the path of the request after which the real command was killed."""

    def run(step, file):
        writes, last = itertools.count(1), []

        def kill(request):
            if is_write(request) and next(writes) == step:
                last.append(request.path.rpartition("/")[2])
                child.kill()
                child.wait()
                return "hang up"
            return None

        site.after = kill
        command = [Path(sys.executable).with_name("harness"), "rules", "propose", file]
        child = subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)})
        assert child.wait(timeout=120) == -signal.SIGKILL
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


def test_a_kill_after_any_step_is_mended_by_running_again(
    site, journal, rule, propose, killed_after, home, tmp_path
):
    steps = []
    while "requested_reviewers" not in steps:
        name = f"step-{len(steps)}"
        site.configure(home, reviewers=["reviewer"], labels=[name], max_proposals_per_week=len(steps) + 1)
        file = rule(name, name, "t0")
        steps.append(killed_after(len(steps) + 1, file))
        (outcome,) = propose(file)
        assert outcome["url"] == the_complete_pull(site, file, name)["html_url"]
        assert len(site.commits(f"harness-rules/{name}")) == 1
    labelling = ["labels"] * (3 if site.kind == "gitea" else 2)
    assert steps == ["git-receive-pack", "pulls", *labelling, "requested_reviewers"]

    for step, expected in enumerate(["git-receive-pack", str(len(steps))], 1):
        file = rule(name, name, f"t{step}")
        assert killed_after(step, file) == expected
        assert propose(file)[0]["state"] == "updated"
        body = the_complete_pull(site, file, name)["body"]
        assert f'-event.tool == "{name}" || event.tool == "t{step - 1}"' in body.replace("\n- ", "\n-")
        assert len(site.commits(f"harness-rules/{name}")) == step + 1

    token = site.tokens["bot"].encode()
    left_behind = [path for path in tmp_path.glob("harness-policy-propose-*/**/*") if path.is_file()]
    assert left_behind
    assert not [path for path in left_behind if token in path.read_bytes()]
