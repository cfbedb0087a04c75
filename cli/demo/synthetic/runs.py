"""The steps that a synthetic run can take, each recorded as native events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import pairwise
from random import Random

import msgspec
from msgspec.structs import replace

from cli.demo.synthetic.commands import args_of, commands_of
from fleet_memory.settings import IDLE_CLOSE
from harness_policy.times import HOUR, MINUTE, SECOND, to_datetime, to_micros

_TOOLS = {
    "claude-code": {"search": "Grep", "read": "Read", "edit": "Edit", "other": "TodoWrite", "shell": "Bash"},
    "codex": {"edit": "apply_patch", "other": "update_plan", "shell": "exec_command"},
}
_LOOKING = {"read": ("sed",), "search": ("grep", "head")}
_MODELS = {"claude-code": "claude-sonnet-4-5", "codex": "gpt-5-codex"}
_TOKENS_PER_CENT = 900
_CALL_LENGTH = timedelta(milliseconds=400)
_NOT_YET_KNOWN = {
    "result": "", "failed_sorts": (), "passed_sorts": (), "failure_digest": "", "standing": "", "tokens": 0,
    "cost_cents": 0,
}  # fmt: skip


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """A synthetic event, in the native format."""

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
    commands: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    changed_paths: tuple[str, ...] = ()
    checkout: str = ""
    check: str = ""
    check_sorts: tuple[str, ...] = ()
    failed_sorts: tuple[str, ...] = ()
    passed_sorts: tuple[str, ...] = ()
    failure_digest: str = ""
    standing: str = ""
    weakened_test: str = ""
    model: str = ""
    mark: str = ""
    trigger: str = ""
    outcome: str = ""
    cause_digest: str = ""
    exit_code: int = 0
    cost_cents: int = 0
    duration_ms: int = 0


@dataclass
class SyntheticAgent:
    """One harness of the synthetic fleet."""

    harness: str
    adapter: str
    repo: str
    unsupervised: bool
    runs: int = 0


def digest_of(work: str) -> str:
    return blake2b(work.encode(), digest_size=8).hexdigest()


def with_call_starts(events: Sequence[Event]) -> Iterator[Event]:
    """The events of whole runs, and before each call that has no attempt, its start."""
    yield events[0]
    for before, event in pairwise(events):
        if event.type == "tool" and before.type != "attempt":
            at = max(before.at, event.at - _CALL_LENGTH)
            yield replace(event, id=f"attempt:{event.id}", at=at, type="call", **_NOT_YET_KNOWN)
        yield event


class Run:
    """One run of `agent`, opened at `start`. Each step takes a random time and adds to `events`."""

    def __init__(self, agent: SyntheticAgent, start: int, random: Random) -> None:
        agent.runs += 1
        self.agent = agent
        self.random = random
        self.start = start
        self.calls = 0
        self._tokens = 0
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
            model=_MODELS[agent.adapter],
            checkout=digest_of(agent.harness),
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
        # Codex reads and searches with the shell, and Claude Code does half its searches so.
        if action in _LOOKING and (action not in self._tools or (action == "search" and digest < "8")):
            programs = _LOOKING[action]
        tool = self._tools["shell" if programs else action]
        commands = commands_of(programs, flags, work, digest) if programs else ()
        args = () if programs else args_of(action, paths, digest)
        changed_paths = paths if action == "edit" else ()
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
                commands=commands,
                args=args,
                changed_paths=changed_paths,
            )
            self.wait(0.4 * SECOND)
        if action == "verify":
            self.wait(random.uniform(2, 30) * SECOND)
        self.calls += 1
        cents = (self._tokens % _TOKENS_PER_CENT + tokens) // _TOKENS_PER_CENT
        self._tokens += tokens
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
                commands=commands,
                args=args,
                changed_paths=changed_paths,
                # A supervisor gives the whole cost at the close.
                cost_cents=cents if self.agent.unsupervised else 0,
            )
        )

    def read(self, path: str) -> None:
        self.call("read", work=path, paths=(path,))

    def edit(self, path: str, result: str = "ok", flag: str = "code-edit") -> None:
        self.call("edit", result=result, paths=(path,), flags=() if path.endswith(".md") else (flag,))

    def verify(self, tests: str, result: str) -> None:
        self.call("verify", result=result, work=f"pytest {tests}", programs=("pytest", "tail"))
        self.amend(check="pytest", check_sorts=("test",))
        if result == "failed":
            self.amend(failed_sorts=("test",), failure_digest=digest_of(f"{tests} fails"), standing="red")
        elif result == "ok":
            self.amend(passed_sorts=("test",), standing="clear")

    def amend(self, **fields: object) -> None:
        """Sets fields of the latest event."""
        self.events[-1] = replace(self.events[-1], **fields)

    def check_out(self, branch: str) -> None:
        self._common = replace(self._common, branch=branch)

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
            cost_cents=self._tokens // _TOKENS_PER_CENT,
            duration_ms=(self.now - self.start) // 1000,
        )

    def _add(self, event_type: str, **fields: object) -> None:
        self.events.append(replace(self._common, id=self._new_id(), at=self._at, type=event_type, **fields))

    def _new_id(self) -> str:
        return f"synthetic:{self.random.getrandbits(80):020x}"


LONGEST_RUN = 4 * HOUR

_LAST_STEP = LONGEST_RUN - HOUR
_AREAS = ("api", "auth", "billing", "cache", "cli", "db", "jobs", "mail", "search", "storage", "ui", "utils")
_PARTS = ("client", "config", "errors", "handlers", "models", "routes", "schema", "service", "types", "views")
_FILES = tuple(f"src/{area}/v{n}/{part}.py" for n in range(1, 41) for part in _PARTS for area in _AREAS)
_HOT_FILES = ("README.md", "src/app.py", "src/settings.py", "CHANGELOG.md", "src/routes.py", "docs/usage.md")
_CHORES = (
    ("git", "git status"), ("git", "git diff"), ("git", "git log", "head"), ("python",), ("gh", "gh pr"),
    ("curl", "jq"), ("mkdir",), ("uv", "uv sync"),
)  # fmt: skip
_OUTCOMES_IN_TROUBLE = {"failed": 55, "success": 22, "timed_out": 15, "budget_exceeded": 2, "interrupted": 6}
_OUTCOMES_OTHERWISE = {"success": 95, "failed": 3, "cancelled": 2}


def work(run: Run) -> None:
    """Play `run` to its close. One in eight is in trouble: its tests keep failing and its context fills."""
    random = run.random
    trouble = random.random() < 0.125
    for turn in range(1 + min(int(random.expovariate(0.35 if run.agent.unsupervised else 1.2)), 12)):
        if run.now - run.start > _LAST_STEP:
            break
        run.wait(random.uniform(0.3, 8) * MINUTE if turn else 0)
        _turn(run, trouble)
    if trouble and not run.agent.unsupervised and random.random() < 0.02:
        run.stop_loop("pytest")
    weights = _OUTCOMES_IN_TROUBLE if trouble else _OUTCOMES_OTHERWISE
    [outcome] = random.choices(list(weights), list(weights.values()))
    run.close(outcome, f"error {random.randrange(40)}" if outcome == "failed" else "")


def _turn(run: Run, trouble: bool) -> None:
    random = run.random
    run.mark("user-message")
    last_call = run.calls + min(random.lognormvariate(2.9, 0.75), 300)
    green = True
    while run.calls < last_call and run.now - run.start < _LAST_STEP:
        _explore(run)
        if random.random() < 0.6:
            green = _change(run, trouble)
        if random.random() < (0.2 if trouble else 0.01):
            run.mark("compaction")
    if random.random() < (0.3 if green else 0.01):
        _publish(run)
    run.mark("turn-end")


def _explore(run: Run) -> None:
    random = run.random
    for _ in range(2 + int(random.random() * 9)):
        roll = random.random()
        if roll < 0.26:
            run.read(_pick_file(random, hot=0.15))
        elif roll < 0.47:
            run.call("search")
        elif roll < 0.83:
            result = "ok" if roll < 0.81 else "failed" if roll < 0.826 else "denied"
            run.call("exec", result=result, programs=random.choice(_CHORES))
        elif roll < 0.992:
            run.call("other")
        else:
            run.mark("subagent" if roll < 0.999 else "error")


def _change(run: Run, trouble: bool) -> bool:
    """Edit a file until its tests pass or the agent gives up; return whether they passed."""
    random = run.random
    path = _pick_file(random, hot=0.02)
    tests = "" if random.random() < 0.15 else path
    run.read(path)
    if random.random() < 0.005:
        run.edit("pyproject.toml", flag="check-config")
    for _ in range(5):
        for _ in range(1 + int(random.random() * 3)):
            run.edit(path, "failed" if random.random() < 0.03 else "ok")
        if random.random() > (0.7 if trouble else 0.14):
            run.verify(tests, "ok" if random.random() < 0.85 else "unknown")
            return True
        run.verify(tests, "failed")
    return False


def _publish(run: Run) -> None:
    roll = run.random.random()
    run.git("commit", "commit", *["skips-hooks"] * (roll < 0.002))
    if roll > 0.5:
        run.git("push", "push", *["force-push"] * (roll > 0.999))
    elif roll > 0.45:
        run.call("exec", programs=("rm",), flags=("recursive-delete",))


def _pick_file(random: Random, hot: float) -> str:
    files = _HOT_FILES if random.random() < hot else _FILES
    return files[int(len(files) * random.random() ** 1.5)]
