"""Writing sessions into folders laid out like `~/.claude` and `~/.codex`."""

from datetime import timedelta
from pathlib import Path
from random import Random

import msgspec

from cli.demo.synthetic.fleet import END
from harness_policy.times import DAY, to_datetime
from tools.benchmarks.corpus.claude_code import ClaudeCodeSession
from tools.benchmarks.corpus.codex import CodexSession
from tools.benchmarks.corpus.script import Script

_DAYS = 30
_SUMMARY = "summary.json"


class Summary(msgspec.Struct):
    size: int
    calls: int
    commands: int
    distinct_commands: int


def write_corpus(folder: Path, size: int) -> None:
    """At least `size` bytes of sessions over 30 days, about half of them by each agent."""
    start = to_datetime(END - _DAYS * DAY)
    script = Script(Random(1), start)
    encode = msgspec.json.Encoder().encode_lines
    written = 0
    while written < size:
        script.now = start + timedelta(days=_DAYS * written / size)
        agent = ClaudeCodeSession if script.random.random() < 0.5 else CodexSession
        session = agent(script, f"/home/synthetic/work/project-{script.random.randrange(8)}")
        path = folder / session.path
        path.parent.mkdir(parents=True, exist_ok=True)
        written += path.write_bytes(encode(session.lines()))
    summary = Summary(written, script.calls, len(script.commands), len(set(script.commands)))
    (folder / _SUMMARY).write_bytes(msgspec.json.encode(summary))


def read_summary(folder: Path) -> Summary:
    return msgspec.json.decode((folder / _SUMMARY).read_bytes(), type=Summary)
