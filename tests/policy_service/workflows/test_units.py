"""`harness service install`, with stand-ins for systemctl and launchctl."""

import json
import logging
import os
import plistlib
import shutil
import stat
import subprocess
from functools import partial

import pytest

from policy_service.config.home import Home
from policy_service.runtime import logs
from policy_service.workflows import service, units
from tests.started import started_services

ANALYZE = shutil.which("systemd-analyze")


@pytest.fixture
def manager(tmp_path, monkeypatch):
    """Gives the calls so far. The service counts as up from the first that loads it."""
    record = tmp_path / "calls"
    record.touch()
    for name in ("systemctl", "launchctl"):
        (tmp_path / name).write_text(
            f'#!/bin/sh\necho "$*" >> {record}\necho no bus >&2\nexit ${{FAIL:-0}}\n'
        )
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(service, "_await_answer", lambda home: None)
    return lambda: record.read_text().splitlines()


def on(platform, monkeypatch):
    monkeypatch.setattr(service, "users_unit", partial(units.users_unit, platform))
    return units.users_unit(platform).file


def test_systemd(manager, inside, monkeypatch, tmp_path):
    file = on("linux", monkeypatch)
    monkeypatch.setenv("HARNESS_POLICY_HOME", str(tmp_path / '100% "$odd"'))
    monkeypatch.setenv("API_KEY", "secret")
    assert json.loads(inside("service", "install", "--json").stdout)["unit"] == str(file)
    text = file.read_text()
    assert f'Environment="HARNESS_POLICY_HOME={tmp_path}/100%% \\x22$odd\\x22"' in text
    assert 'harness-policy" "serve" "--background"' in text and "secret" not in text
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    if ANALYZE:
        environment = {"PATH": os.defpath, "XDG_RUNTIME_DIR": str(tmp_path)}
        done = subprocess.run([ANALYZE, "verify", file], capture_output=True, text=True, env=environment)
        assert (done.returncode, file.name in done.stderr) == (0, False), done.stderr

    inside("service", "start")
    inside("setup", "--undo")
    assert not file.exists()
    assert [each.removeprefix("--user ").removesuffix(f" {file.name}") for each in manager()] == [
        *("daemon-reload", "enable --now", "start", "disable --now")
    ]
    assert "No unit" in inside("service", "uninstall").stdout


def test_launchd(manager, inside, monkeypatch, home):
    file = on("darwin", monkeypatch)
    inside("service", "install")
    inside("service", "install")
    agent = plistlib.loads(file.read_bytes())
    assert agent["ProgramArguments"][1:] == ["serve", "--background"]
    assert agent["EnvironmentVariables"]["HARNESS_POLICY_HOME"] == str(home)
    assert service.has_unit(Home.of_user()) and not service.has_unit(Home.at(home / "other"))
    inside("service", "uninstall")
    assert [each.split()[0] for each in manager()] == ["bootstrap", "bootout"] * 2
    assert not file.exists()


def test_without_a_manager_nothing_is_left(manager, inside, monkeypatch, home):
    file = on("linux", monkeypatch)
    monkeypatch.setenv("FAIL", "1")
    said = inside("service", "install", code=1).stderr
    assert "no bus" in said and "harness service start" in said
    assert not file.exists() and not started_services(home.parent)


def test_the_log_file_is_private_and_bounded(tmp_path):
    handler = logs._PrivateFiles(tmp_path / "service.log", maxBytes=1000, backupCount=1)
    for _ in range(100):
        handler.emit(logging.makeLogRecord({"msg": "x" * 99}))
    handler.close()
    files = [each.stat() for each in tmp_path.iterdir()]
    assert [(stat.S_IMODE(each.st_mode), each.st_size <= 1000) for each in files] == [(0o600, True)] * 2
