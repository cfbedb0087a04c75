"""A hub and its members in this process. A member's link calls the hub's API in place of the network."""

import json
import shutil
from contextlib import ExitStack, closing
from dataclasses import replace

import tomlkit

import starter_pack
from harness_policy.errors import RefusedError
from harness_policy.store.database import open_store
from harness_policy.times import SECOND, format_time
from policy_service.api.events import SendRequest
from policy_service.api.groups import Api
from policy_service.config.access import Caller
from policy_service.config.home import Home
from policy_service.features.fires import FiresRequest
from policy_service.runtime.service import Service
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.hub_link import HubLink
from tests.policy_service.runtime.running import Clock, Running
from tests.support import write_rule

APP = "forge.example/acme/app"
HARNESS = "claude-code/app"
STARTERS = [path.stem for path in starter_pack.RULES_FOLDER.glob("*.toml")]


def native(at, name, **fields):
    """Every machine has the same names, unless the test gives others."""
    usual = {"type": "tool", "harness": HARNESS, "run": f"{HARNESS}#1", "session": "s1", "repo": APP}
    return {"at": format_time(at), "id": name, "unsupervised": True} | usual | fields


class Machine(Running):
    def __init__(self, team, name, settings, rules):
        self.team, self.name, self.settings, self.clock = team, name, settings, Clock()
        self.home, self._open = Home.at(team.folder / name), team.stack.enter_context(ExitStack())
        self.home.state_folder.mkdir()
        (self.home.state_folder / "token").write_text(name * 16)
        for rule, keys in rules.items():
            write_rule(self.home.rules_folder, name=rule, **keys)
        self.home.config_file.write_text(tomlkit.dumps(settings))
        self.sent = []
        self.start()

    def start(self):
        db = self._open.enter_context(open_store(self.home.store, write=True))
        self.service = self._open.enter_context(closing(Service(self.home, db, self.clock)))
        self.link = HubLink(self.service, lambda hub, token: self._exchange)

    def stop(self):
        self._open.close()

    def restore(self, backup):
        self.stop()
        shutil.copy(backup, self.home.store)
        self.start()

    def _exchange(self, report):
        self.sent.append(report)
        if self.team.is_down:
            raise RefusedError("no answer")
        return self.team.as_member(self.name).team.exchange(report)

    def change(self, table, **keys):
        """`rules` is short for `memory.rules`. With no keys, the table goes."""
        if keys:
            (self.settings["memory"] if table == "rules" else self.settings).setdefault(table, {}).update(
                keys
            )
        else:
            del self.settings[table]
        self.home.config_file.write_text(tomlkit.dumps(self.settings))
        self.api.admin.reload()

    def does(self, name, ago=0, **fields):
        self.team.pass_time(SECOND)
        line = json.dumps(native(self.clock.now - ago, name, **fields))
        assert self.api.events.send(SendRequest(lines=line)).admitted == 1

    def sync(self):
        while True:
            self.link.more.clear()
            self.link.step()
            if not self.link.more.is_set():
                return

    def ids(self, condition="kind <> 'graph_event'"):
        return sorted(each for (each,) in self.rows(f"SELECT id FROM journal WHERE {condition}"))

    def fires(self):
        return self.api.live.fires(FiresRequest()).fires

    def holds(self):
        return self.api.live.holds().holds

    def findings(self):
        return [each.problem for each in self.api.admin.doctor().findings if each.check in ("hub", "member")]


class Team:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.machines, self.is_down = folder, stack, [], False

    def start_hub(self, rules=None, enforce=(), **tables):
        tokens = {name: {"file": f"/{name}", "tier": "member"} for name in ("ada", "bob")}
        self.hub = self._start("hub", rules, enforce, {"server": {"tokens": tokens}} | tables)
        return self.hub

    def join(self, name, rules=None, enforce=(), **tables):
        token = str(self.folder / name / "token")
        hub = {"url": "https://hub.invalid", "token_file": token, "repos": ["forge.example/acme/*"]}
        return self._start(name, rules, enforce, {"hub": hub} | tables)

    def _start(self, name, rules, enforce, tables):
        settings = {"memory": {"rules": {"enforce": list(enforce), "disable": STARTERS}}} | tables
        self.machines.append(Machine(self, name, settings, rules or {}))
        return self.machines[-1]

    def as_member(self, name):
        return Api(replace(Workspace.of(self.hub.service), caller=Caller(tier="member", machine=name)))

    def pass_time(self, duration):
        for machine in self.machines:
            machine.clock.now += duration
