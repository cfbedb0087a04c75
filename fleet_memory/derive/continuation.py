"""The rows that a few more observations add to the end of one session, worked out in memory."""

from collections.abc import Iterator, Mapping
from hashlib import md5
from typing import Any

from msgspec.structs import asdict, replace

from aggregates.journal import MAX_CLOCK_SKEW
from aggregates.schema import FIELDS
from fleet_memory.agents.observation import Observation, began_at
from fleet_memory.derive.namesakes import call_of, repeated_report_id, with_suffix
from fleet_memory.derive.scripts import is_part, is_script
from fleet_memory.derive.tails import Phase, Tail
from fleet_memory.derive.turn_ends import twin_of_end

Event = dict[str, Any]

_ATTEMPT = "attempt:"


class NotPlainError(Exception):
    """The case needs the full path."""


def event_of(seen: Observation, tail: Tail, aliases: Mapping[str, str]) -> Event:
    """The journal's row for an observation that has just extended `tail`."""
    event = {name: value for name, value in asdict(seen).items() if name in FIELDS} | {
        "at_us": seen.at_us,
        "kind": "run_event",
        "session": tail.session,
        "harness": tail.harness,
        "run": tail.run,
        "unsupervised": tail.phase != Phase.TIED,
        "repo": aliases.get(seen.repo, seen.repo),
        "is_error": seen.result == "failed",
        "path": seen.paths[0] if seen.paths else "",
        "standing": "",
    }
    return event | {"kind": "call", "type": "call"} if seen.is_plain_start else event


class Continuation:
    """What a batch does to one root session."""

    def __init__(self, tail: Tail, stored: Mapping[str, Observation], journalled: Mapping[str, bool]) -> None:
        """`journalled` says of the stored starts that are in the journal whether they came in live."""
        self.tail, self._known, self._journalled = tail, dict(stored), journalled
        self.written: dict[str, Observation] = {}
        self.released: dict[str, Observation] = {}
        """Those that enter the journal."""
        self.named: dict[int, str] = {}
        self.judged: set[str] = set()
        self.opened: list[Event] = []
        self.events: list[Event] = []

    def read(self, seen: Observation) -> None:
        """Take what a transcript gave."""
        seen = self._named_line(seen)
        known = self._known.get(seen.id)
        if known == seen:
            return
        if known and is_hooked(known) and seen.type == "attempt" and seen.claim:
            if not known.instance and _are_alike(known, seen, began_at(seen.instance or "0")):
                self._write(_with_line(known, seen))
            elif known.instance != seen.instance:
                raise NotPlainError
            return
        if known or seen.id.startswith("telemetry:") or is_hooked(seen):
            raise NotPlainError
        if seen.type == "attempt":
            require(seen.id.removeprefix(_ATTEMPT) not in self._known)
            self._write(seen, release=not self.tail.hooked)
            return
        require(seen.type != "mark" or twin_of_end(seen) not in self._known)
        if start := self._known.get(_ATTEMPT + seen.id):
            require(start.instance == seen.instance and seen.type == "tool")
            if not self._is_journalled(start.id) and not self._has_parts(seen):
                self.released[start.id] = start
        self._write(seen, release=True)

    def report(self, number: int, attempt: Observation) -> None:
        """Take what a hook reported."""
        attempt = self._named_report(attempt)
        if (known := self._known.get(attempt.id)) and _with_line(known, attempt) == attempt:
            self.named[number] = attempt.id  # A write that seemed to fail, or to be under way, stored it.
            return
        line = self._script_of(attempt) if is_part(attempt) else self._known.get(attempt.id)
        if line:
            require(is_part(attempt) or _are_alike(attempt, line, attempt.at_us))
            require(not is_hooked(line))
            if self._is_journalled(line.id):
                require(self._journalled.get(line.id, False) and set(attempt.flags) <= set(line.flags))
                require(line.id.removeprefix(_ATTEMPT) not in self._known)
                self._write(replace(line, claim=""))
                self.named[number] = line.id
                self.judged.add(line.id)
                return
            require(attempt.repo == line.repo or not attempt.repo.startswith("local/"))
            attempt = _with_line(replace(attempt, id=line.id), line)
        else:
            require(attempt.id not in self._known)
        require(attempt.id.removeprefix(_ATTEMPT) not in self._known)
        self._write(attempt, release=True)
        self.named[number] = attempt.id

    def attribute(self, aliases: Mapping[str, str]) -> None:
        # An event at the very instant at which the run began could come first, and so rename it.
        began = self.tail.first_at
        for seen in sorted(self.released.values(), key=_order):
            was_open = self.tail.phase in (Phase.OPEN, Phase.TIED)
            require(seen.at_us != began and self.tail.extend(seen))
            self.events.append(event := event_of(seen, self.tail, aliases))
            if not was_open and self.tail.phase == Phase.OPEN:
                shared = ("kind", "at_us", "harness", "run", "adapter", "session", "repo", "branch")
                name = f"opened:{md5(self.tail.run.encode()).hexdigest()[:24]}"
                opened = {"id": name, "type": "opened", "unsupervised": True}
                self.opened.append({key: event[key] for key in shared} | opened)

    def _namesakes(self, event_id: str) -> list[Observation]:
        call = call_of(event_id)
        return [each for each in self._known.values() if each.type != "mark" and call_of(each.id) == call]

    def _named_line(self, seen: Observation) -> Observation:
        """With the id that `name_offered` would give it. An agent without call ids repeats them all day."""
        if seen.mark == "refusal":
            require(not any("~" in each.id for each in self._namesakes(seen.id.replace(":refusal:", ":", 1))))
        if seen.type == "mark" or not seen.instance or not (namesakes := self._namesakes(seen.id)):
            return seen
        own = [each for each in namesakes if each.instance == seen.instance]
        if not own and (own := [each for each in namesakes if not each.instance]):
            require(len(own) == 1 and is_hooked(own[0]) and seen.type == "attempt")
        call = own[0].id if own else with_suffix(seen.id, seen.instance)
        require(all(each.id.endswith(call.removeprefix(_ATTEMPT)) for each in own))
        return replace(seen, id=_ATTEMPT * (seen.type == "attempt") + call.removeprefix(_ATTEMPT))

    def _named_report(self, attempt: Observation) -> Observation:
        """With the id that `admit_attempt` would give it."""
        if is_part(attempt) or not (namesakes := self._namesakes(attempt.id)):
            return attempt
        ended = {
            _ATTEMPT + each.id
            for each in namesakes
            if each.type == "tool" and each.result != "unknown" and each.at_us <= attempt.at_us
        }
        starts = [each for each in namesakes if each.type == "attempt"]
        own = [each for each in starts if is_hooked(each) and each.at_us == attempt.at_us] or [
            each for each in starts if not is_hooked(each) and each.id not in ended
        ]
        require(len(own) <= 1)
        return replace(attempt, id=own[0].id if own else repeated_report_id(attempt))

    def _write(self, seen: Observation, release: bool = False) -> None:
        self._known[seen.id] = self.written[seen.id] = seen
        if release:
            self.released[seen.id] = seen

    def _is_journalled(self, event_id: str) -> bool:
        return event_id in self._journalled or event_id in self.released

    def _script_of(self, part: Observation) -> Observation | None:
        """The script's start, if it is still unreported: its first part takes its place."""
        waiting = [
            each
            for each in self._known.values()
            if each.type == "attempt" and is_script(each) and not is_hooked(each)
            if 0 <= part.at_us - each.at_us <= MAX_CLOCK_SKEW and set(part.flags) <= set(each.flags)
            if each.id.removeprefix(_ATTEMPT) not in self._known
        ]
        return max(waiting, key=_order, default=None)

    def _has_parts(self, result: Observation) -> bool:
        return is_script(result) and any(
            is_hooked(each) and is_part(each) and began_at(result.instance) <= each.at_us <= result.at_us
            for each in self._known.values()
        )


def ids_of_calls(observations: Iterator[Observation]) -> Iterator[str]:
    for seen in observations:
        call = seen.id.removeprefix(_ATTEMPT)
        yield from (call, twin_of_end(seen) if seen.type == "mark" else _ATTEMPT + call)


def _order(seen: Observation) -> tuple[int, int, str]:
    """That of attribution."""
    return (
        seen.at_us,
        0 if seen.mark == "user-message" else {"attempt": 1, "tool": 2}.get(seen.type, 3),
        seen.id,
    )


def _with_line(reported: Observation, line: Observation) -> Observation:
    return replace(reported, instance=line.instance, file_key=line.file_key, line=line.line)


def is_hooked(seen: Observation) -> bool:
    return seen.type == "attempt" and not seen.claim


def _are_alike(reported: Observation, line: Observation, began: int) -> bool:
    """An agent may tidy a command between its transcript and its hook."""
    alike = (reported.flags, reported.programs) == (line.flags, line.programs)
    return reported.digest == line.digest or (alike and abs(reported.at_us - began) <= MAX_CLOCK_SKEW)


def require(is_plain: bool) -> None:
    if not is_plain:
        raise NotPlainError
