"""How a command that cannot give its result ends: one form of message, JSON and exit code, or a signal."""

import json
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, takewhile
from typing import NoReturn, TextIO

import typer
from typer._click.exceptions import NoArgsIsHelpError

from cli.output import complain
from harness_policy.errors import RefusedError, UsageError


@contextmanager
def reporting_failures(arguments: Sequence[str] = ()) -> Iterator[None]:
    """Give no `arguments` once a result is printed: standard output holds one JSON value at most."""
    try:
        yield
    except NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except typer.TyperException as error:
        message, code = _parser_message(error), error.exit_code
    except typer.Abort as error:
        # Typer's name for an EOFError.
        message, code = f"an input ended early: {error.__cause__}", 1
    except RefusedError as error:
        message, code = str(error), 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        message, code = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    else:
        return
    fail(message, code, _json_stream(arguments))


def fail(message: str, code: int, json_stream: TextIO | None) -> NoReturn:
    complain("error", message)
    if json_stream:
        print(json.dumps({"ok": False, "error": message, "exit_code": code}), file=json_stream)
    sys.exit(code)


def _parser_message(error: typer.TyperException) -> str:
    said = " ".join(error.format_message().replace("Value error, ", "").split()).rstrip(".")
    said = said[:1].lower() + said[1:]
    context = getattr(error, "ctx", None)
    return f"{said}; see `{context.command_path} --help`" if context and not said.endswith("?") else said


def _json_stream(arguments: Sequence[str]) -> TextIO | None:
    """From the words as typed, since it may be the parser that failed."""
    own = list(takewhile(lambda word: word != "--", arguments))
    if not ("--json" in own or "--format=json" in own or ("--format", "json") in pairwise(own)):
        return None
    # The standard output of `exec` is its command's.
    return sys.stderr if own[0] == "exec" else sys.stdout


@contextmanager
def interrupting_signals() -> Iterator[None]:
    """Inside, a hang-up or SIGTERM acts as Ctrl-C. Only the first counts, so clearing up finishes."""
    numbers = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
    # What is ignored, as under nohup, stays so.
    before = {each: handler for each in numbers if (handler := signal.getsignal(each)) != signal.SIG_IGN}

    def interrupt(*_: object) -> None:
        for number in before:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in before:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
