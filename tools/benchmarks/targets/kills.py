"""`kill -9` of a service under load, again and again, and what its store holds after each."""

import json
import shlex
import signal
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random

import pygit2

from harness_policy.store.database import open_store
from harness_policy.store.sql import Database, scalar
from harness_policy.times import clock
from policy_engine.verify.replay import verify
from policy_service.config.home import Home
from policy_service.runtime.workspace import Workspace
from policy_service.workflows.sync import sync
from tools.benchmarks.bench import Bench, BenchmarkError, Row
from tools.benchmarks.serving import load
from tools.benchmarks.serving.hooked import HookedSession, install_hook, time_process
from tools.benchmarks.serving.process import Served
from tools.benchmarks.serving.rules import rule_text
from tools.benchmarks.targets.live import repeating

_KILLS = 50
_MARKED = 'event.tool == "marked"'
_MARK_EVERY = 10
_EVENTS_A_LIFE = (20, 140)
_SESSIONS = 2
_START = "attempt:claude-code:"
_ALLOWED, _FORBIDDEN = "pytest -q", "terraform apply"


def measure(bench: Bench) -> Iterator[Row]:
    kills = max(round(_KILLS * min(bench.scale, 1)), 3)
    account = kill_repeatedly(bench.new_home().state_folder, kills)
    yield Row(
        f"{kills} kills of the service at {load.RATE} events a second",
        f"{len(account.acknowledged):,} events acknowledged, {len(account.holds):,} holds, "
        f"{len(account.refused):,} of {len(account.calls):,} hooked calls refused",
        f"{account.cut_off:,} requests cut off, {account.unlogged} refusals logged at the next start",
        "; ".join(sorted(account.faults)) or "nothing lost or repeated",
        "nothing lost or repeated",
        not account.faults,
    )


@dataclass
class Account:
    """What the senders and the hooks were told, and what the store has held so far."""

    acknowledged: dict[str, load.Event] = field(default_factory=dict)
    cut_off: int = 0
    calls: set[str] = field(default_factory=set)
    """The event ids of the hooked calls' starts."""
    refused: set[str] = field(default_factory=set)
    """Those that a rule refused before the service last started."""
    unlogged: int = 0
    uptime: int = 0
    holds: set[tuple[str, str, int]] = field(default_factory=set)
    shadow_served: int = 0
    faults: set[str] = field(default_factory=set)

    def audit(self, db: Database) -> None:
        stored = Counter(each for (each,) in db.execute("SELECT id FROM journal").fetchall())
        marked = db.execute("SELECT id, harness FROM journal WHERE tool = 'marked' ORDER BY seq").fetchall()
        firsts = {harness: each for each, harness in reversed(marked)}
        holds = set(
            db.execute("SELECT harness, fire_id, since_us FROM holds WHERE ended_us IS NULL").fetchall()
        )
        served = scalar(db, "SELECT served_us FROM rule_versions WHERE rule = 'shadowed'")

        def fired(rule: str, mode: str = "active") -> list[str]:
            query = "SELECT event_id FROM fires WHERE rule = ? AND mode = ? ORDER BY event_id"
            return [each for (each,) in db.execute(query, [rule, mode]).fetchall()]

        starts = {each for each in stored if each.startswith(_START)}
        checks = {
            "a refusal is not in the log": self.refused <= _refusals(db),
            "a call was stored twice": starts <= self.calls and len(fired("no")) == len(set(fired("no"))),
            "an acknowledged event was lost": self.acknowledged.keys() <= stored.keys(),
            "an event was stored twice": stored.total() == len(stored),
            "a fire was lost or repeated": fired("each") == sorted(each for each, _ in marked),
            "a cooldown was broken": fired("once") == fired("shadowed", "shadow") == sorted(firsts.values()),
            "a hold was lost or added": self.holds <= holds and sorted(h[0] for h in holds) == sorted(firsts),
            "a shadow clock was wrong": max(self.shadow_served, 1) <= served <= self.uptime,
        }
        self.faults |= {fault for fault, is_sound in checks.items() if not is_sound}
        self.holds, self.shadow_served = holds, served


def _refusals(db: Database) -> set[str]:
    return {each for (each,) in db.execute("SELECT event_id FROM fires WHERE action = 'deny'").fetchall()}


class _Hooks:
    """Followed sessions that make one hooked call after another, whether or not the service lives."""

    def __init__(self, home: Path, account: Account) -> None:
        self._account = account
        self._hook, self._environment = install_hook(home, "claude-code")
        self.sessions = [
            HookedSession(number, home / "transcripts", self._hook, self._environment)
            for number in range(_SESSIONS)
        ]
        self.refused: set[str] = set()

    def call(self, session: HookedSession, is_served: bool = False) -> None:
        """Two in three must be refused: by the rule, or unless `is_served` for want of an answer."""
        is_forbidden = is_served or len(session.call_ids) % 3 > 0
        _, output = session.ask(_FORBIDDEN if is_forbidden else _ALLOWED)
        self._account.calls.add(start := _START + session.call_ids[-1])
        if is_forbidden and "rule no refuses" in output:
            self.refused.add(start)
        elif is_served or ("could not check this" not in output and (is_forbidden or output)):
            self._account.faults.add("a hook gave a wrong answer")

    def check_hold(self) -> None:
        """That of the latest marked event which was acknowledged."""
        marked = [each for each in self._account.acknowledged.values() if each.get("tool") == "marked"]
        harness = marked[-1]["harness"]
        given = json.dumps({"hook_event_name": "UserPromptSubmit", "session_id": "new", "cwd": "/"})
        names = {"HARNESS_NAME": harness, "HARNESS_RUN": f"{harness}#new"}
        _, output = time_process(shlex.split(self._hook), given, self._environment | names)
        if "rule once has held" not in output:
            self._account.faults.add("a hold let a prompt through")


def kill_repeatedly(folder: Path, kills: int) -> Account:
    """As a real sender does, it sends again whatever got no answer."""
    account, random = Account(), Random(1)
    with Served(folder) as served:
        _write_policy(served.home)
        hooks = _Hooks(folder, account)
        waiting = deque(_with_marks(load.traffic(folder, (kills + 2) * _EVENTS_A_LIFE[1]), random))
        # The first life ends in good order, which gives the shadow clock a time to lose.
        # The last shows what is recovered from the last kill.
        for ending in (signal.SIGTERM, *[signal.SIGKILL] * kills, signal.SIGTERM):
            started, account.refused = clock(), set(hooks.refused)
            events = [waiting.popleft() for _ in range(random.randint(*_EVENTS_A_LIFE))]
            api = served.start().api
            sent = load.send_steadily(api, events[:1])
            hooks.call(hooks.sessions[0], is_served=True)
            with ExitStack() as calling:
                for session in hooks.sessions:
                    calling.enter_context(repeating(partial(hooks.call, session)))
                sent += load.send_steadily(api, _then_stop(events[1:], served, ending, random))
            account.uptime += clock() - started
            account.acknowledged |= {each.event["id"]: each.event for each in sent if not each.refusal}
            unanswered = [each.event for each in sent if each.refusal]
            account.cut_off += len(unanswered)
            waiting.extendleft(reversed(unanswered))
            hooks.check_hold()
            # A reader leaves the write-ahead log as it is, for the next start to recover from.
            with open_store(served.home.store, write=False) as db:
                account.unlogged += len(hooks.refused - account.refused - _refusals(db))
                account.audit(db)
                if not verify(db).ok:
                    account.faults.add("a replay gave other fires")
    if not (account.acknowledged and account.cut_off and account.holds and account.refused):
        raise BenchmarkError("no kill met a service that was at work")
    return account


def _then_stop(events: list[load.Event], served: Served, ending: int, random: Random) -> Iterator[load.Event]:
    yield from events
    time.sleep(random.random() / load.RATE)
    if (code := served.stop(ending)) != (-ending if ending == signal.SIGKILL else 0):
        raise BenchmarkError(f"the service exited with {code}:\n{served.log[-2000:]}")


def _with_marks(events: list[load.Event], random: Random) -> Iterator[load.Event]:
    """Each marked call has a run of its own, in a new harness or in one that was marked before."""
    for index, event in enumerate(events):
        if index % _MARK_EVERY == 0:
            mark = index // _MARK_EVERY
            harness = f"marked-{random.randint(0, mark // 2)}"
            yield {
                "id": f"m{mark}",
                "type": "tool",
                "tool": "marked",
                "harness": harness,
                "run": f"{harness}#{mark}",
            }
        yield event


def _write_policy(home: Home) -> None:
    """Only a policy repo's rules serve a shadow period. This one is listed too, and must hold nothing."""
    holding = {"target": "harness", "level": "hold", "cooldown": "24h"}
    home.rules_folder.mkdir()
    (home.rules_folder / "each.toml").write_text(rule_text("each", _MARKED, target="run"))
    (home.rules_folder / "once.toml").write_text(rule_text("once", _MARKED, **holding))
    refusing = rule_text("no", f'invokes("{_FORBIDDEN}")', on="call", level="deny", target="run")
    (home.rules_folder / "no.toml").write_text(refusing)
    remote = home.config_folder / "policy"
    repository = pygit2.init_repository(remote, initial_head="main")
    (remote / "rules").mkdir()
    (remote / "rules/shadowed.toml").write_text(rule_text("shadowed", _MARKED, **holding))
    repository.index.add_all()
    author = pygit2.Signature("Benchmark", "benchmark@example.invalid")
    repository.create_commit("HEAD", author, author, "Add a rule", repository.index.write_tree(), [])
    home.config_file.write_text(
        f"[memory.rules]\nenforce = ['no', 'once', 'shadowed']\n[policy_repo.ops]\nremote = '{remote}'\n"
        f"[sources]\nfollow = ['{home.state_folder / 'transcripts'}']\n"
        "[service]\non_demand = false\n"  # Or a hook would start the next service before the audit.
    )
    if not (result := sync(Workspace(home))).ok:
        raise BenchmarkError(f"the sync failed: {result.repos[0].error}")
