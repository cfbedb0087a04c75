"""Reading the few turns around an event from its transcript, on demand. Nothing is stored."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fleet_memory.agents.agent import Agent
from fleet_memory.agents.conversation import Remark, Speaker
from fleet_memory.agents.observation import BadLineError
from fleet_memory.agents.table import AGENTS
from fleet_memory.calls.scrub import scrubbed
from fleet_memory.ingest.databases import open_database
from fleet_memory.ingest.editions import Location, cursor_of
from fleet_memory.ingest.lines import UnreadableError, open_lines
from harness_policy.models import Model
from harness_policy.store.sql import Database
from harness_policy.text import clipped

_BEFORE, _AFTER = 8, 4
_LENGTHS: dict[Speaker, int] = {"call": 300, "result": 160, "error": 300}
_LENGTH_OF_WORDS = 500
_END_WORDS = 300


class ExcerptLine(Model):
    """A prompt, reply, call or result: on one line, clipped, and without the secrets that can be told."""

    line: int
    speaker: Speaker
    text: str
    is_event: bool
    """Whether it is on the line that the event was read from."""


class Excerpt(Model):
    """The last prompt before an event, and what was said and done around the event."""

    lines: list[ExcerptLine] = []
    left_out: int = 0
    """How many came between the first, which is then that prompt, and the second."""
    problem: str = ""
    """Why there are no lines."""


def read_excerpt(db: Database, location: Location | None) -> Excerpt:
    adapter, read_so_far = (location and cursor_of(db, location.path)) or ("", None)
    if not location or not read_so_far or adapter not in AGENTS:
        return Excerpt(problem="This event was not read from an agent's transcript.")
    if not os.path.isfile(location.path):  # noqa: PTH113  Unlike Path's, it raises nothing.
        return Excerpt(problem="The transcript has been deleted, moved or archived since it was read.")
    agent = AGENTS[adapter]
    try:
        if agent.database:
            with open_database(str(location.path), adapter) as snapshot:
                messages = snapshot.reader.messages_beside(snapshot.connection, location.line)
                excerpt = _around(_remarks(messages, agent), location.line)
            return excerpt if excerpt.lines else Excerpt(problem="The message has since been deleted.")
        with open_lines(str(location.path)) as lines:
            if not lines.skip_to(read_so_far):
                return Excerpt(problem="The transcript has changed since it was read; run `harness ingest`.")
        return _around(_remarks(_numbered(location.path), agent), location.line)
    except UnreadableError as error:
        return Excerpt(problem=f"The transcript {error}.")


def _numbered(path: Path) -> Iterator[tuple[int, bytes]]:
    with open_lines(str(path)) as lines:
        for chunk in lines:
            yield from enumerate(chunk.data.split(b"\n"), chunk.first_line)


def _remarks(lines: Iterator[tuple[int, bytes]], agent: Agent) -> Iterator[tuple[int, Remark]]:
    shown: set[tuple[Speaker, str]] = set()
    for number, line in lines:
        with suppress(BadLineError):
            for remark in agent.remarks_in(line) if line.strip() else ():
                if remark.key and (remark.speaker, remark.key) in shown:
                    continue
                if remark.text.strip() or remark.speaker in ("result", "error"):
                    shown.add((remark.speaker, remark.key))
                    yield number, remark


def _around(remarks: Iterator[tuple[int, Remark]], line: int) -> Excerpt:
    prompt: list[tuple[int, Remark]] = []
    before: deque[tuple[int, Remark]] = deque(maxlen=_BEFORE)
    own, after, since_prompt = [], [], 0
    for number, remark in remarks:
        is_prompt = remark.speaker == "person" or (remark.speaker == "task" and not prompt)
        if number > line:
            after.append((number, remark))
            if is_prompt or len(after) == _AFTER:
                break
        elif number == line:
            own.append((number, remark))
        else:
            before.append((number, remark))
            prompt, since_prompt = ([(number, remark)], 0) if is_prompt else (prompt, since_prompt + 1)
    if since_prompt < _BEFORE:  # It is among those before.
        prompt = []
    return Excerpt(
        lines=[
            ExcerptLine(line=number, speaker=remark.speaker, text=_short(remark), is_event=number == line)
            for number, remark in (*prompt, *before, *own, *after)
        ],
        left_out=since_prompt - len(before) if prompt else 0,
    )


def _short(remark: Remark) -> str:
    """Secrets go first, since half of one is not recognised."""
    words = remark.text.split()
    ends = [words] if len(words) <= 2 * _END_WORDS else [words[:_END_WORDS], words[-_END_WORDS:]]
    text = " ".join(scrubbed(" ".join(end), keeps_hashes=True) for end in ends)
    return clipped(text, _LENGTHS.get(remark.speaker, _LENGTH_OF_WORDS))
