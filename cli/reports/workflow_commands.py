"""Talking to an Actions runner, which takes certain lines of a job's log as commands."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from io import StringIO

from backtest.review.results import ReviewFinding, Severity
from harness_policy.errors import RefusedError
from harness_policy.text import printable

_MESSAGE = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_MESSAGE = str.maketrans(_MESSAGE)
_IN_PROPERTY = str.maketrans(_MESSAGE | {":": "%3A", ",": "%2C"})

# A runner obeys `::name::` after any indent, and the older `##[name]` anywhere in a line.
_COMMAND = re.compile(r"^([^\S\n]*:)(?=:)|(##)(?=\[)", re.MULTILINE)


def annotations(findings: Iterable[ReviewFinding]) -> Iterator[str]:
    for finding in findings:
        place = {"file": finding.path, "line": finding.line, "col": finding.column} if finding.path else {}
        lines = [finding.message, *finding.details]
        yield annotation(finding.severity, place | {"title": finding.check}, *lines)


def annotation(severity: Severity, properties: Mapping[str, object], *lines: str) -> str:
    listed = ",".join(
        f"{key}={inert(printable(str(value))).translate(_IN_PROPERTY)}" for key, value in properties.items()
    )
    message = "\n".join(map(printable, lines))
    return f"::{severity} {listed}::{inert(message).translate(_IN_MESSAGE)}"


@contextmanager
def starting_no_command(is_json: bool) -> Iterator[None]:
    """Foreign text reaches a job's log through the report and through errors."""
    try:
        with redirect_stdout(StringIO()) as printed:
            yield
    except RefusedError as error:
        raise type(error)(inert(str(error))) from None
    except OSError as error:
        raise RefusedError(inert(str(error))) from None
    print((inert_json if is_json else inert)(printed.getvalue()), end="", flush=True)


def inert(text: str) -> str:
    """`text` with a space in whatever would start a command. Its lines must be `printable` already."""
    return _COMMAND.sub(r"\g<0> ", text)


def inert_json(text: str) -> str:
    """The same value. No line of JSON starts with a colon, and `##[` can only stand in a string."""
    return text.replace("##[", "##\\u005b")
