"""The installed service and hook, with a clock that libfaketime sets."""

import json
import os
import shutil
import subprocess

import pytest

from tests.policy_service.features.hooks.calls import FORCE_PUSH, configure, tool_call
from tools.benchmarks.serving.process import Served

pytestmark = pytest.mark.system


@pytest.fixture
def offset(home, monkeypatch):
    """A file that says how far the clock of child processes is off."""
    if not shutil.which("faketime"):
        (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)("faketime is not installed")
    asking = ["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"]
    monkeypatch.setenv("LD_PRELOAD", subprocess.check_output(asking, text=True).strip())
    monkeypatch.setenv("FAKETIME_TIMESTAMP_FILE", str(file := home / "offset"))
    monkeypatch.setenv("FAKETIME_NO_CACHE", "1")
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    file.write_text("+0")
    return file


def test_a_force_push_is_refused_after_a_start_a_day_ahead_and_after_a_step_back(home, harness, offset):
    def is_refused(session):
        given = json.dumps(tool_call("claude-code", FORCE_PUSH, session))
        return "destructive-command" in harness("hook", "claude-code", input=given).stdout

    def doubts_the_clock():
        return "clock" in [
            each["check"] for each in json.loads(harness("doctor", "--json").stdout)["findings"]
        ]

    configure(home, "destructive-command")
    with Served(home) as served:
        served.start()
        assert not doubts_the_clock()
        (back := home / "back").write_text("-10m")
        back.replace(offset)
        assert is_refused("back") and doubts_the_clock()
        served.stop()

        offset.write_text("+1d")
        served.start()
        assert is_refused("ahead")
        served.stop()

        offset.write_text("+0")
        served.start()
        assert is_refused("after") and not doubts_the_clock()
        assert json.loads(harness("rules", "verify", "--json").stdout)["ok"]
