"""Printing. Results go to standard output; progress, warnings and errors to standard error."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from io import StringIO
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

from harness_policy.text import printable

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.console import Console
    from rich.text import Text

    from policy_service.api.events import IngestProgress

_Result = TypeVar("_Result", bound="BaseModel")
_More = TypeVarTuple("_More")
_PIPED_WIDTH = 160
_recorder: ContextVar["Console | None"] = ContextVar("recorder", default=None)


def console(*, stderr: bool = False) -> "Console":
    """A console that takes strings as plain text. Pass foreign text through `printable` first."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPED_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def report() -> Iterator["Console"]:
    """A console for results, printed on exit without the spaces that pad its tables' lines."""
    if recorder := _recorder.get():
        yield recorder
        return
    out = console()
    with out.capture() as captured:
        yield out
    for line in captured.get().splitlines():
        print(line.rstrip())


def recorded(write: Callable[[], None], width: int) -> list["Text"]:
    """The lines that `write` gives to `report`, in place of printing them."""
    from rich.ansi import AnsiDecoder
    from rich.console import Console

    file = StringIO()
    recorder = Console(
        file=file, width=width, height=1, color_system="standard", markup=False, emoji=False, highlight=False
    )
    token = _recorder.set(recorder)
    try:
        write()
    finally:
        _recorder.reset(token)
    return list(AnsiDecoder().decode(file.getvalue().rstrip("\n")))


@contextmanager
def progress_bar() -> Iterator[Callable[["IngestProgress"], None] | None]:
    """For an import, on a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task("Looking for files", total=None)

        def show(progress: "IngestProgress") -> None:
            # Rich stops the clock of a full bar, and there is work left after the last byte.
            bar.update(
                task,
                description="Reading" if progress.stage == "reading" else "Working out runs and collisions",
                completed=progress.bytes_done,
                total=progress.bytes_total + 1 if progress.bytes_total else None,
            )

        yield show


def print_json(result: "BaseModel | Sequence[BaseModel]") -> None:
    from pydantic_core import to_json

    text = to_json(result, indent=2, ensure_ascii=True, by_alias=False, inf_nan_mode="null")
    for start in range(0, len(text), 2**20):  # In pieces, so that a large result is in memory only once.
        print(text[start : start + 2**20].decode(), end="")
    print()


def print_result(
    result: _Result, as_json: bool, plain: Callable[[_Result, *_More], None], *more: *_More
) -> None:
    """`plain` prints it for people."""
    if as_json:
        print_json(result)
    else:
        plain(result, *more)


def complain(label: str, message: str) -> None:
    """Print `error: …` or `warning: …`."""
    print(f"{label}: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def wait_aloud(seconds: float) -> None:
    complain("note", f"the forge is busy or limiting requests; trying again in {seconds:.0f}s")
    time.sleep(seconds)
