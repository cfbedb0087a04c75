"""The steps that a synthetic run can take, each recorded as native events."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import blake2b
from random import Random

import msgspec
from msgspec.structs import replace

from aggregates.times import MINUTE, SECOND, to_datetime, to_micros
from fleet_memory.settings import IDLE_CLOSE

_TOOLS = {
    "claude-code": {"search": "Grep", "read": "Read", "edit": "Edit", "other": "TodoWrite", "shell": "Bash"},
    "codex": {"edit": "apply_patch", "other": "update_plan", "shell": "exec_command"},
}
_TOKENS_PER_CENT = 900


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    at: datetime
    type: str
    harness: str
    run: str
    adapter: str
    repo: str
    branch: str
    session: str
    unsupervised: bool = False
    tokens: int = 0
    tool: str = ""
    action: str = ""
    result: str = ""
    digest: str = ""
    paths: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    mark: str = ""
    trigger: str = ""
    outcome: str = ""
    cause_digest: str = ""
    exit_code: int = 0
    cost_cents: int = 0
    duration_ms: int = 0


@dataclass
class Agent:
    harness: str
    adapter: str
    repo: str
    unsupervised: bool
    runs: int = 0


def digest_of(work: str) -> str:
    return blake2b(work.encode(), digest_size=8).hexdigest()


class Run:
    """One run of `agent`, opened at `start`. Each step takes a random time and adds to `events`."""

    def __init__(self, agent: Agent, start: int, random: Random) -> None:
        agent.runs += 1
        self.agent = agent
        self.random = random
        self.start = start
        self.calls = 0
        self._at = to_datetime(start)
        self._tools = _TOOLS[agent.adapter]
        session = f"{random.getrandbits(128):032x}"
        self._common = Event(
            id="",
            at=self._at,
            type="",
            harness=agent.harness,
            run=f"{agent.harness}#{session[:8] if agent.unsupervised else agent.runs}",
            adapter=agent.adapter,
            repo=agent.repo,
            branch="main" if agent.unsupervised else f"agent/{agent.harness}-{agent.runs}",
            session=session,
            unsupervised=agent.unsupervised,
        )
        self.events: list[Event] = []
        self._add("opened", trigger="" if agent.unsupervised else random.choice(("schedule", "webhook")))

    @property
    def now(self) -> int:
        return to_micros(self._at)

    def wait(self, micros: float) -> None:
        self._at += timedelta(milliseconds=int(micros) // 1000)

    def mark(self, mark: str) -> None:
        self.wait(SECOND)
        self._add("mark", mark=mark)

    def call(
        self,
        action: str,
        *,
        result: str = "ok",
        work: str = "",
        paths: tuple[str, ...] = (),
        programs: tuple[str, ...] = (),
        flags: tuple[str, ...] = (),
    ) -> None:
        """Calls with the same `work` get the same digest; without it, each gets its own."""
        random = self.random
        digest = digest_of(work) if work else f"{random.getrandbits(64):016x}"
        tool = self._tools.get("shell" if programs else action) or self._tools["shell"]
        tokens = 0
        # Agents send some reads together: those end in one instant, and the first bears the tokens.
        if action != "read" or random.random() > 0.15:
            size = random.random() ** 4
            self.wait((1 + 40 * size) * SECOND)
            tokens = int(200 + 9000 * size)
        if flags and flags != ("code-edit",):
            self._add(
                "attempt",
                tool=tool,
                action=action,
                digest=digest,
                paths=paths,
                programs=programs,
                flags=flags,
            )
            self.wait(0.4 * SECOND)
        if action == "verify":
            self.wait(random.uniform(2, 30) * SECOND)
        self.calls += 1
        # Nine events in ten come through here, so this spells out what `_add` does.
        self.events.append(
            replace(
                self._common,
                id=self._new_id(),
                at=self._at,
                type="tool",
                tokens=tokens,
                tool=tool,
                action=action,
                result=result,
                digest=digest,
                paths=paths,
                programs=programs,
                flags=flags,
            )
        )

    def read(self, path: str) -> None:
        self.call("read", work=path, paths=(path,))

    def edit(self, path: str, result: str = "ok", flag: str = "code-edit") -> None:
        self.call("edit", result=result, paths=(path,), flags=() if path.endswith(".md") else (flag,))

    def verify(self, tests: str, result: str) -> None:
        self.call("verify", result=result, work=f"pytest {tests}", programs=("pytest", "tail"))

    def git(self, subcommand: str, *flags: str) -> None:
        self.call("exec", programs=("git", f"git {subcommand}"), flags=flags)

    def stop_loop(self, work: str) -> None:
        self._add("loop_stopped", tool=self._tools["shell"], digest=digest_of(work))

    def close(self, outcome: str, cause: str = "") -> None:
        """Nobody records how an unsupervised run ends: it falls silent."""
        if self.agent.unsupervised:
            self.wait(IDLE_CLOSE)
            self._add("closed")
            return
        self.wait(self.random.uniform(0.02, 0.2) * MINUTE)
        self._add(
            "closed",
            outcome=outcome,
            cause_digest=cause and digest_of(cause),
            exit_code=int(outcome != "success"),
            cost_cents=sum(event.tokens for event in self.events) // _TOKENS_PER_CENT,
            duration_ms=(self.now - self.start) // 1000,
        )

    def _add(self, event_type: str, **fields: object) -> None:
        self.events.append(replace(self._common, id=self._new_id(), at=self._at, type=event_type, **fields))

    def _new_id(self) -> str:
        return f"synthetic:{self.random.getrandbits(80):020x}"
