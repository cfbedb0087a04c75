"""Writing sessions into folders laid out like `~/.claude` and `~/.codex`.

`python -m tools.benchmarks.corpus.folders FOLDER BYTES` writes ones with a very long line a call.
"""

import json
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from random import Random

import msgspec

from cli.demo.synthetic.fleet import END
from harness_policy.times import DAY, to_datetime
from tools.benchmarks.corpus.claude_code import ClaudeCodeSession
from tools.benchmarks.corpus.codex import CodexSession
from tools.benchmarks.corpus.script import ScriptedCall, SessionScript

_DAYS = 30
_SUMMARY = "summary.json"


class CorpusSummary(msgspec.Struct):
    """What a written corpus holds."""

    size: int
    calls: int
    commands: int
    distinct_commands: int


def write_corpus(folder: Path, size: int, seed: int = 1) -> None:
    """At least `size` bytes of sessions over 30 days, about half of them by each agent."""
    start = to_datetime(END - _DAYS * DAY)
    script = SessionScript(Random(seed), start)
    encode = msgspec.json.Encoder().encode_lines
    written = 0
    while written < size:
        script.now = start + timedelta(days=_DAYS * written / size)
        agent = ClaudeCodeSession if script.random.random() < 0.5 else CodexSession
        session = agent(script, f"/home/synthetic/work/project-{script.random.randrange(8)}")
        path = folder / session.path
        path.parent.mkdir(parents=True, exist_ok=True)
        written += path.write_bytes(encode(session.lines()))
    summary = CorpusSummary(written, script.calls, len(script.commands), len(set(script.commands)))
    (folder / _SUMMARY).write_bytes(msgspec.json.encode(summary))


def read_summary(folder: Path) -> CorpusSummary:
    return msgspec.json.decode((folder / _SUMMARY).read_bytes(), type=CorpusSummary)


CALLS = 8
"""Four of each agent."""


class _LongScript(SessionScript):
    def __init__(self, random: Random, size: int, copies_of_output: int) -> None:
        super().__init__(random, to_datetime(END - DAY))
        piece = self.code(2500) + "\n"
        self._text = piece * (size // len(json.dumps(piece)) + 1)
        self._output = self._text[: len(self._text) // copies_of_output]

    def turns(self) -> Iterator[list[ScriptedCall]]:
        yield [
            ScriptedCall("shell", "pytest -v", self._output),
            ScriptedCall("shell", f"python3 -c '{self._text}'", ""),
            ScriptedCall("shell", f"cat > data.py <<'EOF'\n{self._text}EOF", ""),
            ScriptedCall("edit", "src/data.py", self._text),
        ]


def write_long_lines(folder: Path, size: int) -> None:
    """A check's output, a command, a here-document and an edit of about `size` bytes, by each agent."""
    random = Random(1)
    for agent, copies_of_output in ((ClaudeCodeSession, 2), (CodexSession, 1)):
        session = agent(_LongScript(random, size, copies_of_output), "/home/synthetic/work/project")
        path = folder / session.path
        path.parent.mkdir(parents=True)
        path.write_bytes(msgspec.json.Encoder().encode_lines(session.lines()))


if __name__ == "__main__":
    write_long_lines(Path(sys.argv[1]), int(sys.argv[2]))
