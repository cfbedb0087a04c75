"""The checks in a stored call, each as a line that could be run again."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_memory.calls.scrub import CUT, LEFT_OUT, SECRET
from fleet_memory.calls.shell.programs.checks import Checks, checked_files, name_of, sorts_of
from fleet_memory.calls.shell.programs.options import names
from fleet_memory.calls.shell.programs.utilities import use_of
from fleet_memory.calls.shell.programs.wrappers import Invocation, unwrap

_LONGEST = 160
_NOT_AS_RUN = re.compile(rf"{SECRET}|{CUT}|{LEFT_OUT}|[$`]")
_INCIDENTAL = names(
    "time timeout gtimeout env nice nohup command exec stdbuf unbuffer caffeinate rtk sudo bash sh zsh"
)
_ACTIVATION = re.compile(r"(?:source|\.) [\w./-]+/activate")
_FILTERS = names(
    "-run -k -m -t -g -bench --grep --filter --test --tests --testNamePattern --lf --last-failed"
)
_WHOLE = names("./... ./ .")
_MENDS = re.compile(r"\b(?:fix|write|pre-commit|update)\b|\s-u\b")


@dataclass(frozen=True)
class Recipe:
    """One check of a call."""

    command: str
    """As the journal has it."""
    line: str
    """With the runner or environment that it was started in. Empty if the journal does not tell it whole."""
    wrappers: tuple[str, ...]
    """All those of its call."""
    name: str
    sorts: tuple[str, ...]
    is_partial: bool
    """It names some files or tests."""
    mends: bool
    """It may change the files that it checks."""
    is_alone: bool
    """All else in its call only looks, so the call's time and result are its own."""


def recipes_in(commands: Sequence[str], programs: Sequence[str], checks: Checks) -> list[Recipe]:
    parsed = [(command, each) for command in commands if (each := _invocation(command))]
    listed = {program for _, each in parsed for program in each.programs}
    wrappers = tuple(name for name in programs if name not in listed)
    runners = [name for name in wrappers if name.split()[0] not in _INCIDENTAL]
    setup = [command for command in commands if _ACTIVATION.fullmatch(command)][:1]
    # `pnpm vitest` is listed again as `vitest`.
    parsed = [
        pair for n, pair in enumerate(parsed) if not (n and parsed[n - 1][0].partition(" ")[2] == pair[0])
    ]
    working = sum(use_of(each).action in ("exec", "edit") and text not in setup for text, each in parsed)
    found = []
    for place, (command, check) in enumerate(parsed):
        if check not in checks:
            continue
        before = parsed[place - 1][0] if place else ""
        is_contained = before.startswith("docker ") and _runs(before, check)
        line = f"{before} {command}" if is_contained else _with_runners(command, check, programs, runners)
        line = " && ".join([*setup, line]) if line else ""
        found.append(
            Recipe(
                command=command,
                line="" if len(line) > _LONGEST or _NOT_AS_RUN.search(line) else line,
                wrappers=wrappers,
                name=name_of(check),
                sorts=sorts_of(check),
                is_partial=_is_partial(check),
                mends=bool(_MENDS.search(command)),
                is_alone=working <= 1 + is_contained,
            )
        )
    return found


def _invocation(command: str) -> Invocation | None:
    try:
        words = shlex.split(command)
    except ValueError:
        return None
    return unwrap(words, (), is_sure=True) if words else None


def _runs(prefix: str, check: Invocation) -> bool:
    words = check.layers[0]
    return words in unwrap([*shlex.split(prefix), *words], (), is_sure=True).layers


def _with_runners(command: str, check: Invocation, programs: Sequence[str], runners: Sequence[str]) -> str:
    """`commands` leaves out `uv run` and the like, but `programs` has each once, before what it first ran."""
    if not runners or check.program not in programs:
        return command
    earlier = [name for name in programs[: programs.index(check.program)] if name not in _INCIDENTAL]
    prefix = ""
    while earlier and earlier[-1] in runners:
        name = earlier.pop()
        options = (" -m",) if name.startswith(("python", "pypy")) else ("", " --") if " " in name else ("",)
        forms = (f"{name}{option} {prefix}" for option in options)
        prefix = next((form for form in forms if _runs(form, check)), prefix)
    # A runner further back may have started this one too.
    return prefix + command if prefix or set(earlier).isdisjoint(runners) else ""


def _is_partial(check: Invocation) -> bool:
    words = [word for word in check.arguments if word not in _WHOLE]
    return bool(checked_files(check)) or any(
        "/" in word or word.partition("=")[0] in _FILTERS for word in words
    )
