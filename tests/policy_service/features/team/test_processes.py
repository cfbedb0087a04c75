"""A hub and three members as real processes, over TLS on loopback."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Thread

import pytest
import tomlkit

from harness_policy.errors import RefusedError
from harness_policy.times import HOUR, clock
from policy_service.api.events import EventsRequest, SendRequest
from policy_service.api.live import ClearRequest
from policy_service.api.operation import DeniedError
from policy_service.features.fires import FiresRequest
from policy_service.rpc.connect import connect
from tests.policy_service.features.hooks.calls import FORCE_PUSH, prompt, tool_call
from tests.policy_service.features.hooks.sessions import assert_verifies
from tests.policy_service.features.team.teams import APP, STARTERS, native
from tests.policy_service.features.team.test_forwarding import checkout
from tests.served import eventually
from tests.support import write_rule
from tools.benchmarks.serving.process import Served
from tools.benchmarks.serving.team import free_port, hub_table, server_table

pytestmark = pytest.mark.system

OFFSETS = {"ada": 0, "bob": HOUR, "cy": -HOUR}
ACROSS = 'event.is_error && distinct("machine", {"is_error": true}, duration("1h")) >= 2'
TEAM_RULES = {
    "clash": {"when": 'event.type == "collision_started"', "on": "graph_event", "target": "node"},
    "across": {"when": ACROSS, "level": "hold", "target": "harness"},
    "halt": {"when": 'event.tool == "halt"', "level": "stop"},
}


class Proxy:
    """Passes connections on to the hub. While `losing`, requests arrive, and their answers do not."""

    def __init__(self, port):
        self.listener, self._port = socket.create_server(("127.0.0.1", 0)), port
        self.port, self.losing, self.lost = self.listener.getsockname()[1], False, 0
        Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._relay, args=(self.listener.accept()[0],), daemon=True).start()

    def _relay(self, near):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", self._port)) as far:
            asked = 0
            while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                if (
                    source is far and self.losing and asked > 4000
                ):  # More than a handshake and an empty report.
                    self.lost += 1
                    return
                asked = asked + len(data) if source is near else 0
                (far if source is near else near).sendall(data)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Member(Served):
    def __init__(self, folder, faking):
        super().__init__(folder)
        self.name, self._faking = folder.name, faking if OFFSETS[folder.name] else {}

    def start(self):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self._faking.items():
                patch.setenv(name, value.format(hours=OFFSETS[self.name] // HOUR))
            return super().start()

    def does(self, *names, **fields):
        lines = [json.dumps(native(clock() + OFFSETS[self.name], name, **fields)) for name in names]
        assert self.api.events.send(SendRequest(lines="\n".join(lines))).admitted == len(names)

    @property
    def environment(self):
        return os.environ | {"HARNESS_POLICY_HOME": str(self.home.state_folder)}


@pytest.fixture
def fleet(tmp_path_factory):
    if not shutil.which("faketime"):
        (pytest.fail if os.environ.get("REQUIRE_TOOLS") else pytest.skip)("faketime is not installed")
    library = subprocess.check_output(["faketime", "-m", "-f", "+0", "printenv", "LD_PRELOAD"], text=True)
    faking = {"LD_PRELOAD": library.strip(), "FAKETIME": "{hours:+}h", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    root, port = tmp_path_factory.mktemp("team"), free_port()

    def configure(name, enforce, **tables):
        rules = {"enforce": enforce, "disable": STARTERS}
        (root / name / "policy.toml").write_text(tomlkit.dumps({"memory": {"rules": rules}} | tables))

    for name, keys in TEAM_RULES.items():
        write_rule(root / "hub/rules", name=name, **keys)
    server = server_table(root / "hub", port, list(OFFSETS), before=["faketime", "-f", "-1d"])
    configure("hub", ["across", "halt"], server=server)
    with ExitStack() as stack:
        stack.callback((proxy := Proxy(port)).close)
        for name in OFFSETS:
            write_rule(root / name / "rules", '"force-push" in event.flags', "push", on="call", level="deny")
            listed = ["push"] if name == "bob" else ["push", "across", "halt"]
            configure(name, listed, hub=hub_table(root / "hub", proxy.port, name, "forge.example/acme/*"))
        machines = [Served(root / "hub"), *(Member(root / name, faking) for name in OFFSETS)]
        yield proxy, f"https://127.0.0.1:{port}", *(stack.enter_context(each).start() for each in machines)


def test_a_team_shares_windows_and_holds_and_loses_nothing(fleet, harness, tmp_path, monkeypatch):
    proxy, url, hub, *members = fleet
    ada, bob, cy = members
    app = checkout(tmp_path / "app", APP)

    def fires(rule):
        return [each for each in hub.api.live.fires(FiresRequest()).fires if each.rule == rule]

    def events(**only):
        pages = hub.api.events.listing(EventsRequest(commands="yes", **only))
        return [event for page in pages for event in page.events]

    def hook(member, given):
        return harness("hook", "claude-code", input=json.dumps(given), env=member.environment).stdout

    def is_held(member):
        return bool(member.api.live.holds().holds)

    # Two members edit one file, with clocks that are two hours apart.
    for member in (bob, cy, bob, cy):
        member.does(name := f"edit{len(events(action='edit'))}", action="edit", paths=["a.py"])
        eventually(lambda own=f"{name}@{member.name}": own in [each["id"] for each in events()])
    eventually(lambda: fires("clash"))
    assert events(type="collision_started")[0]["harnesses"] == ["claude-code/app@bob", "claude-code/app@cy"]

    # A window counts across machines, and its hold binds only where it is listed.
    cy.does("error", is_error=True)
    eventually(lambda: events(result="failed"))
    for member in (bob, ada):
        member.does("error", is_error=True)
    eventually(lambda: len(fires("across")) == 2 and is_held(ada))
    assert "across" in hook(ada, prompt("claude-code", "next", cwd=app))
    assert "across" not in hook(bob, prompt("claude-code", "next", cwd=app))

    # With the hub gone, the member judges its own calls, and keeps the hold through a kill.
    hub.process.send_signal(signal.SIGSTOP)
    assert "push refuses" in hook(ada, tool_call("claude-code", f"{FORCE_PUSH} narwhal", "s2", cwd=app))
    hub.stop(signal.SIGKILL)
    ada.stop(signal.SIGKILL)
    ada.start()
    assert "across" in harness("exec", "claude-code/app", "--", "true", code=75, env=ada.environment).stderr
    hub.start()
    hub.api.live.clear(ClearRequest(name="claude-code/app@ada"))
    eventually(lambda: not is_held(ada))
    assert [(each.action, each.member_action) for each in eventually(lambda: fires("push"))] == [
        ("none", "deny")
    ]
    assert not is_held(bob)

    # A stop ends a process under `exec`.
    command = [Path(sys.executable).with_name("harness"), "exec", "nightly", "--", "sleep", "100"]
    with subprocess.Popen(command, env=ada.environment) as supervised:
        try:
            run = eventually(lambda: _latest_run(ada, "nightly"))
            ada.does("halt", tool="halt", harness="nightly", run=run, session=run, unsupervised=False)
            assert supervised.wait(60) != 0
        finally:
            supervised.terminate()

    # Answers are lost, and either side is killed, while events flow.
    sent = []

    def work():
        for member in members:
            names = [f"work{len(sent) + number}" for number in range(60)]
            member.does(*names, action="read")
            member.does(f"private{len(sent)}", repo="forge.example/ada/quokka")
            sent.extend(f"{name}@{member.name}" for name in names)

    proxy.losing = True
    work()
    eventually(lambda: proxy.lost >= len(members))
    proxy.losing = False
    for victim in (hub, bob, hub):
        work()
        victim.stop(signal.SIGKILL)
        victim.start()
    eventually(lambda: len(events(action="read")) >= len(sent))
    assert sorted(each["id"] for each in events(action="read")) == sorted(sent)
    everything = json.dumps(events())
    assert "force-push" in everything and "quokka" not in everything and "narwhal" not in everything

    monkeypatch.setenv("SSL_CERT_FILE", str(hub.home.state_folder / "cert.pem"))
    as_member = connect(server=url, token_file=hub.home.state_folder / "ada.token")
    with pytest.raises(DeniedError):
        as_member.live.fires(FiresRequest())
    with pytest.raises(RefusedError, match="may not call ListEvents"):
        list(as_member.events.listing(EventsRequest()))
    for machine in (hub, *members):
        assert_verifies(machine)


def _latest_run(member, name):
    pages = member.api.events.listing(EventsRequest(type="opened"))
    return next((each["run"] for page in pages for each in page.events if each["harness"] == name), None)
