"""One call of a hook, from its arrival until it is stored.

An answer may go out before the commit that logs it. Until that commit it lies in a file of its own, so a
service that is killed in between logs it at its next start.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from fleet_memory.agents.observation import Observation
from harness_policy.files import replace_file
from policy_engine.levels import Action
from policy_engine.live.fire_log import LiveFire
from policy_engine.live.questions import Question, Version
from policy_engine.live.screen import Matched

_PREFIX = "unlogged-"


class _Unlogged(msgspec.Struct):
    """What a report's file holds."""

    session: str
    transcripts: list[str]
    tie: tuple[str, str] | None
    attempt: Observation
    request: str
    event_id: str
    actions: list[tuple[Version, Action]]


@dataclass(eq=False)
class Report:
    """One call of a hook: transcripts to bring up to date, and perhaps a call's start to journal then."""

    session: str
    transcripts: Sequence[Path]
    tie: tuple[str, str] | None = None
    """The harness and run that the session works for, if the store may not know."""
    attempt: Observation | None = None
    request: str = ""
    """As in `Question`."""
    told: Mapping[Matched, Action] | None = None
    """What the agent was told without waiting for the write. None while its hook waits."""
    fires: list[LiveFire] = field(default_factory=list)
    """Once it is judged, those that answer the hook."""
    fault: Exception | None = None
    judged: threading.Event = field(default_factory=threading.Event)
    """Set once the rules have seen it, which may be just before the commit, or when it is settled."""
    settled: threading.Event = field(default_factory=threading.Event)
    """Set once it is stored, or a write has failed."""
    event_id: str = ""
    """That of its start, once a write has named it."""
    folder: Path | None = None
    """Where its answer is kept. None once it has left the queue."""
    _file: Path | None = None
    _actions: Mapping[Version, Action] | None = None
    _is_promised: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def has_verdict(self) -> bool:
        return self.judged.is_set() and (self._actions is not None or not self.fault)

    def answer_early(self, told: Mapping[Matched, Action], *, force: bool = False) -> bool:
        """False if the log already says that the hook gives the write's answer, which is then imminent."""
        with self._lock:
            if self.has_verdict or (self._is_promised and not (force or self.fault)):
                return False
            self.told = told
            self._keep()
            return True

    def give_verdict(self, fires: list[LiveFire]) -> None:
        """Ahead of the commit. Should that fail, the next write logs this same answer."""
        with self._lock:
            if self.told is None and self._actions is None:
                self.fires = [fire for fire in fires if fire.action.is_said]
                self._actions = {
                    (fire.rule, fire.hash): fire.action for fire in fires if fire.mode == "active"
                }
                self._keep()
                self.judged.set()

    def name(self, event_id: str) -> None:
        """Call it before the commit: by this id the next start tells whether that took place."""
        with self._lock:
            self.event_id = event_id
            self._keep()

    def forget(self) -> None:
        """It needs its file no longer."""
        with self._lock:
            self.folder = None
            if self._file:
                with suppress(OSError):
                    self._file.unlink()

    def settle(self, fault: Exception | None) -> None:
        self.fault = fault
        self.settled.set()
        self.judged.set()

    def question(self) -> Question:
        return Question(self.session, self.request, told=self._told)

    def _told(self) -> Mapping[Version, Action] | None:
        with self._lock:
            self._is_promised = self.told is None
            return self._answer()

    def _answer(self) -> Mapping[Version, Action] | None:
        if self.told is None:
            return self._actions
        return {each.running.version: action for each, action in self.told.items()}

    def _keep(self) -> None:
        """A call that nothing was said of is left to its transcript. No answer fails for a full disk."""
        actions = self._answer() or {}
        matters = any(action.is_said or action is Action.ALLOWED for action in actions.values())
        if not (matters and self.folder and self.attempt):
            return
        self._file = self._file or self.folder / f"{_PREFIX}{self.attempt.at_us}-{id(self):x}.json"
        paths = [*map(str, self.transcripts)]
        left = _Unlogged(
            self.session, paths, self.tie, self.attempt, self.request, self.event_id, [*actions.items()]
        )
        with suppress(OSError, UnicodeError):
            replace_file(self._file, msgspec.json.encode(left))

    @property
    def said(self) -> set[str]:
        """The rules whose messages the agent got ahead of the commit."""
        return {rule for (rule, _), action in (self._answer() or {}).items() if action.is_said}


def unlogged_reports(folder: Path) -> Iterator[Report]:
    """Those that an earlier service answered, oldest first. It may have stored them just before its end."""
    for draft in folder.glob(f".{_PREFIX}*"):
        draft.unlink()
    for file in sorted(folder.glob(f"{_PREFIX}*.json")):
        try:
            left = msgspec.json.decode(file.read_bytes(), type=_Unlogged)
        except msgspec.DecodeError:  # As a loss of power leaves it.
            file.unlink()
            continue
        yield Report(
            left.session,
            [*map(Path, left.transcripts)],
            left.tie,
            left.attempt,
            left.request,
            event_id=left.event_id,
            folder=folder,
            _file=file,
            _actions=dict(left.actions),
        )
