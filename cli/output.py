"""Printing. Results go to standard output; progress, warnings and errors to standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from aggregates.text import printable

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import Console

_PIPED_WIDTH = 160


def console(*, stderr: bool = False) -> "Console":
    """A console that takes strings as plain text. Pass foreign text through `printable` first."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def report() -> Iterator["Console"]:
    """A console for results, printed on exit without the spaces that pad its tables' lines."""
    out = console()
    with out.capture() as captured:
        yield out
    for line in captured.get().splitlines():
        print(line.rstrip())


def print_json(result: "BaseModel") -> None:
    print(result.model_dump_json(indent=2, ensure_ascii=True))


def complain(label: str, message: str) -> None:
    """Print `error: …` or `warning: …`."""
    print(f"{label}: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
