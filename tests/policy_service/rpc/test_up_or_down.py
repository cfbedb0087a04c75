import os
import shlex
import shutil
import socket
import sys
from functools import partial

import pytest

from policy_service.api.groups import Api
from policy_service.config.home import Home
from policy_service.rpc.connect import connect
from policy_service.rpc.server.listen import serving
from policy_service.runtime.workspace import Workspace
from tests.policy_service.runtime.enforcing import enforce
from tests.policy_service.runtime.running import running
from tests.support import event, write_events, write_rule

pytestmark = pytest.mark.system

COMMANDS = [
    (0, "rules fires"),
    (0, "rules fires --json"),
    (0, "rules holds"),
    (0, "rules holds --json"),
    (0, "rules verify"),
    (0, "rules shadow --json"),
    (0, "rules list --json"),
    (0, "rules show other"),
    (0, "rules explain {fire} --json"),
    (0, "rules verdict {fire} useful"),
    (75, "gate h"),
    (1, "rules clear nobody"),
    (0, "rules clear h"),
    (0, "gate h"),
    (0, "ingest logs/good.jsonl"),
    (1, "ingest ./logs ../work/logs/bad-\udcff.jsonl"),
    (1, "ingest missing.jsonl"),
    (1, "ingest -"),
    (0, "ingest"),
    (0, "events --json"),
    (2, "events --type tol"),
    (2, "events --since never"),
    (0, "rules lint drafts/d.toml"),
    (0, "rules backtest drafts/d.toml --since all --sweep --against other"),
    (0, "rules backtest --since all --json"),
    (0, "rules backtest drafts/d.toml --since all --format html"),
    (1, "rules backtest othr"),
    (0, "rules explain --rule drafts/d.toml --event big"),
    (0, "rules new mine --from other"),
    (0, "rules test mine --capture big"),
    (0, "journal export out.parquet --json"),
    (1, "journal export nowhere/out.parquet"),
    (0, "events --journal out.parquet"),
    (0, "journal backup copy.duckdb"),
    (1, "journal backup copy.duckdb"),
    (1, "evidence verify logs/good.jsonl"),
    (1, "evidence verify ../journal.duckdb"),
]


def test_commands_give_the_same_with_the_service_up_or_down(command, home, tmp_path, monkeypatch):
    enforce(home)
    with running(home) as live:
        live.send(tool="worse")
        [(fire,)] = live.rows("SELECT id FROM fires")
    work = home / "work"
    write_rule(work / "drafts", 'count({"harness": event.harness}, duration("1h")) >= 2', "d")
    (work / "logs").mkdir()
    write_events(work / "logs/good.jsonl", [event(-3601, tool="é"), event(-3600, id="big", tokens=2**53 + 1)])
    (work / "logs/bad-\udcff.jsonl").write_text('{"at": "never"}\n')
    shutil.copytree(home, tmp_path / "start")
    monkeypatch.setenv("CODEX_HOME", "codex")
    monkeypatch.setattr("policy_service.rpc.connect.Workspace", partial(Workspace, now=live.clock))

    def outputs():
        monkeypatch.chdir(work)
        reader, writer = os.pipe()
        os.write(writer, (work / "logs/good.jsonl").read_bytes() + b"{broken\n")
        os.close(writer)
        with os.fdopen(reader) as piped:
            monkeypatch.setattr(sys, "stdin", piped)
            return [command(*shlex.split(line.format(fire=fire))) for _, line in COMMANDS]

    down = outputs()
    shutil.rmtree(home)
    shutil.copytree(tmp_path / "start", home)
    with running(home, live.clock) as live, serving(live.service):
        assert not isinstance(connect(), Api)
        up = outputs()
    for (code, line), without, through in zip(COMMANDS, down, up, strict=True):
        assert without[0] == code, (line, without)
        assert through == without, line


def test_a_socket_left_by_a_dead_service_is_passed_over_and_then_replaced(command, home):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(Home.at(home).socket))
    assert command("reload")[1].startswith("The service is not running")
    with running(home) as live, serving(live.service):
        assert command("reload")[1].startswith("Reloaded")
