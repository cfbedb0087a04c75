"""The service as a process."""

import json
import os
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from harness_policy.errors import RefusedError
from harness_policy.store.database import open_store
from harness_policy.times import clock, format_time
from policy_service.api.admin import BackupRequest
from policy_service.api.events import SendRequest
from policy_service.features.fires import FiresRequest
from tests.served import eventually
from tests.support import write_rule
from tools.benchmarks.serving.process import Served
from tools.benchmarks.targets.kills import Account, kill_repeatedly

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Shared, so each test has harnesses of its own. A call of the tool `bad` holds one."""
    folder = tmp_path_factory.mktemp("serve")
    write_rule(folder / "rules", 'event.tool == "bad"', level="hold", target="harness")
    (folder / "policy.toml").write_text("[memory.rules]\nenforce = ['r']\n")
    with Served(folder) as served:
        yield served.start()
        assert served.stop() == 0
        assert not served.home.socket.exists()


def send(service, harness, tool="bad"):
    event = {"id": harness, "at": format_time(clock()), "type": "tool", "harness": harness, "tool": tool}
    return service.api.events.send(SendRequest(lines=json.dumps(event | {"run": f"{harness}#1"})))


def held(service):
    return [hold.held for hold in service.api.live.holds().holds]


def test_a_second_service_refuses_to_start_and_leaves_the_first_alone(service, harness, monkeypatch):
    monkeypatch.setenv("HARNESS_POLICY_HOME", str(service.home.state_folder))
    refusal = harness("serve", code=1).stderr
    assert "already running" in refusal and f"process {service.process.pid};" in refusal
    send(service, "after-second")
    assert "after-second" in held(service)


def test_a_reload_takes_up_new_rules_unless_the_configuration_is_bad(service):
    config = service.home.config_file
    good = config.read_text()
    write_rule(service.home.rules_folder, 'event.tool == "new"', "added")
    config.write_text("[memory.rules]\nenforse = []\n")
    with pytest.raises(RefusedError, match=r"(?s)enforse.*keeps its last good configuration"):
        service.api.admin.reload()
    # Linux hands this to the thread with that id, as it may with any signal to a busy process.
    other_thread = psutil.Process(service.process.pid).threads()[1].id
    os.kill(other_thread if sys.platform == "linux" else service.process.pid, signal.SIGHUP)
    eventually(lambda: "reload refused" in service.log)
    send(service, "still-enforced")
    send(service, "too-early", "new")
    assert "still-enforced" in held(service)

    config.write_text(good)
    (service.home.rules_folder / "broken.toml").write_text("when =")
    result = service.api.admin.reload()
    assert (result.reloaded, result.faulty, result.needs_restart) == (True, ["broken"], False)
    send(service, "in-time", "new")
    assert [fire.target for fire in service.api.live.fires(FiresRequest(rule="added")).fires] == ["in-time#1"]


def test_the_warnings_of_a_reload_by_signal_are_logged(service):
    config = service.home.config_file
    good = config.read_text()
    config.write_text(good.replace("'r'", "'r', 'comit-on-red'"))
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: "comit-on-red" in service.log)
    config.write_text(good)
    service.api.admin.reload()
    [line] = [json.loads(line) for line in service.log.splitlines() if "comit-on-red" in line]
    assert (line["severity"], line["check"]) == ("warning", "enforce")


def test_a_backup_among_events_is_a_store_of_one_moment(service, tmp_path):
    path = tmp_path / "it's a copy.duckdb"
    send(service, "copied")
    with ThreadPoolExecutor(1) as thread:
        backup = thread.submit(service.api.admin.backup, BackupRequest(path=path))
        for number in range(20):
            if not backup.done():
                send(service, f"copied-{number}")

    assert (list(tmp_path.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)
    with open_store(path, write=True) as db:
        events = db.execute("SELECT harness FROM journal WHERE tool = 'bad' ORDER BY seq").fetchall()
        assert ("copied",) in events
        assert db.execute("SELECT harness FROM holds ORDER BY seq").fetchall() == events
        assert db.execute("SELECT count(*) FROM journal").fetchall() == [(backup.result().rows,)]
    with pytest.raises(RefusedError, match="replaces nothing"):
        service.api.admin.backup(BackupRequest(path=path))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a process that already runs")
def test_a_full_disk_refuses_events_until_there_is_room(service):
    send(service, "before-full")
    log = service.home.store.with_name("journal.duckdb.wal")
    pid, limit = service.process.pid, resource.RLIMIT_FSIZE
    # The limit falls inside the next commit, so that a part of it is written.
    usual = resource.prlimit(pid, limit, (log.stat().st_size + 100, resource.getrlimit(limit)[1]))
    try:
        for _ in range(2):
            with pytest.raises(RefusedError, match=r"disk has no room.*free some, and try again"):
                send(service, "while-full")
        assert "before-full" in held(service) and "while-full" not in held(service)
    finally:
        resource.prlimit(pid, limit, usual)

    assert send(service, "while-full").admitted == 1
    service.stop(signal.SIGKILL)
    names = held(service.start())
    assert (names.count("before-full"), names.count("while-full")) == (1, 1)
    assert service.api.live.verify().ok


def test_kills_under_load_lose_and_repeat_nothing_and_the_audit_would_notice(home):
    account = kill_repeatedly(home, kills=3)
    assert account.faults == set()

    damages = {
        "DELETE FROM journal WHERE id = 'm0'": "an acknowledged event was lost",
        "DELETE FROM fires WHERE rule = 'each'": "a fire was lost or repeated",
        "UPDATE fires SET rule = 'once' WHERE rule = 'each'": "a cooldown was broken",
        "UPDATE fires SET action = 'notify' WHERE rule = 'no'": "a refusal is not in the log",
        "UPDATE journal SET id = id || '~1' WHERE id ^@ 'attempt:'": "a call was stored twice",
        "UPDATE holds SET ended_us = 1": "a hold was lost or added",
        "UPDATE rule_versions SET served_us = served_us - 1": "a shadow clock was wrong",
    }
    with open_store(home / "journal.duckdb", write=True) as db:
        for damage, fault in damages.items():
            again = Account(**vars(account) | {"faults": set()})
            db.begin()
            db.execute(damage)
            again.audit(db)
            db.rollback()
            assert fault in again.faults


def test_idle_callers_do_not_use_up_the_few_files_that_macos_allows(served):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    served.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, most)))
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(served.home.socket))
        eventually(lambda: psutil.Process(served.process.pid).num_fds() > 300, seconds=20)
