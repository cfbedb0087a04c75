"""What a synthetic session says and does, before either agent's format is put on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import log
from random import Random
from typing import Literal
from uuid import UUID

Line = dict[str, object]

_WORDS = (
    "account", "batch", "cache", "client", "config", "cursor", "decode", "event", "fetch", "filter", "hook",
    "index", "invoice", "limit", "merge", "model", "order", "parse", "queue", "render", "retry", "route",
    "schema", "session", "store", "stream", "sync", "token", "update", "worker",
)  # fmt: skip
_LONGEST_TEXT = 60_000
_CHECKS = (
    "pytest -q {file}::test_{name}", "uv run pytest -k {name} 2>&1 | tail -{number}", "make test",
    "cd {word} && python -m pytest {file} -x 2>&1 | grep -v {name} | head -{number}",
)  # fmt: skip
_CHORES = (
    "rg -n '{name}|{word}' src -g '*.py' | head -{number}", 'grep -rn "{name}" {file}', "git status",
    "sed -n '{number},400p' {file}", "nl -ba {file} | sed -n '1,{number}p'",
    "git diff -- {file}", "git log --oneline -{number} -- {file} && git diff --stat",
    "find src -name '*{name}*' 2>/dev/null | sort",
    'for f in src/{word}/*.py; do echo "== $f"; grep -c {name} "$f"; done', "ls -la src/{word}",
    "git add {file} && git commit -m \"$(cat <<'EOF'\nFix {name}\n\n{prose}\nEOF\n)\"",
    "python3 - <<'EOF'\nrows = open('{name}.csv').readlines()\n# {prose}\nprint(rows[:{number}])\nEOF",
    "curl -s localhost:8000/{word}/{name} | jq '.items[:{number}]'",
)  # fmt: skip


@dataclass(frozen=True)
class ScriptedCall:
    """One tool call of a synthetic session."""

    kind: Literal["shell", "read", "edit"]
    subject: str
    """The command, or the file's path in the repository."""
    text: str
    """The output, or what an edit writes."""
    failed: bool = False


class SessionScript:
    """Seeded content for sessions, and their clock."""

    def __init__(self, random: Random, start: datetime) -> None:
        self.random = random
        self.now = start
        self.calls = 0
        self.commands: list[str] = []
        self._code = "".join(
            f'{" " * random.choice((0, 4, 8))}{self._name()} = {self._name()}("{self._name()}", {line})\n'
            for line in range(10_000)
        )
        self._prose = " ".join(random.choices((*_WORDS, "the", "of", "and", "—"), k=50_000))

    def stamp(self) -> str:
        """Let a moment pass, and return the time."""
        self.now += timedelta(seconds=self.random.expovariate(0.4))
        return f"{self.now:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"

    def uuid(self) -> str:
        return str(UUID(int=self.random.getrandbits(128)))

    def opaque(self, length: int) -> str:
        return self.random.randbytes(length // 2).hex()

    def code(self, median: int) -> str:
        return self._excerpt(self._code, median)

    def prose(self, median: int) -> str:
        return self._excerpt(self._prose, median)

    def turns(self) -> Iterator[list[ScriptedCall]]:
        for _ in range(1 + int(self.random.expovariate(0.2))):
            yield [self._call() for _ in range(1 + int(self.random.expovariate(0.06)))]

    def _call(self) -> ScriptedCall:
        random = self.random
        self.calls += 1
        file = f"src/{random.choice(_WORDS)}/{random.choice(_WORDS)}.py"
        roll = random.random()
        if roll < 0.25:
            return ScriptedCall("read", file, self.code(2500))
        if roll < 0.45:
            return ScriptedCall("edit", file, self.code(400), failed=roll < 0.257)
        if roll < 0.56:
            failed = roll < 0.48
            summary = f"\n=== {'2 failed, ' * failed}{random.randrange(1, 300)} passed in 3.10s ===\n"
            return ScriptedCall("shell", self._command(_CHECKS, file), self.code(500) + summary, failed)
        return ScriptedCall("shell", self._command(_CHORES, file), self.code(600), failed=roll > 0.98)

    def _command(self, forms: tuple[str, ...], file: str) -> str:
        random = self.random
        command = random.choice(forms).format(
            file=file,
            name=self._name(),
            word=random.choice(_WORDS),
            number=random.randrange(5, 300),
            prose=self.prose(150),
        )
        self.commands.append(command)
        return command

    def _name(self) -> str:
        return "_".join(self.random.choices(_WORDS, k=3))

    def _excerpt(self, source: str, median: int) -> str:
        length = min(1 + int(self.random.lognormvariate(log(median), 1)), _LONGEST_TEXT)
        start = self.random.randrange(len(source) - length)
        return source[start : start + length]
