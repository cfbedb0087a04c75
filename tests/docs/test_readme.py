"""The README's refusal and first report are what the product prints."""

import pytest

from tests.docs.examples import run, shows
from tests.docs.pages import ROOT, blocks
from tests.policy_service.features.hooks.calls import FORCE_PUSH, configure
from tests.policy_service.features.hooks.sessions import Session
from tests.policy_service.runtime.running import running

REFUSAL, REPORT = (block.text for block in blocks("text", pages=[ROOT / "README.md"])[:2])


def test_the_refusal(home, tmp_path):
    configure(home, "destructive-command")
    with running(home) as live:
        assert shows(REFUSAL, Session(live, "claude-code", tmp_path).run(FORCE_PUSH).for_model)


@pytest.mark.system
def test_the_first_report_is_that_of_the_samples(home, samples):
    configure(home, "commit-on-red", "done-on-red")
    run("ingest", str(samples))
    command, _, shown = REPORT.partition("\n")
    _, printed = run(*command.removeprefix("$ harness ").split())
    assert shows(shown.replace("~/.claude/projects/", ""), printed), printed
