"""Which steps of a script decide its exit status, and how much of their output is seen."""

import re

from fleet_memory.calls.shell.parsing.syntax import ShellStep

_COUNT = re.compile(r"[0-9]{1,9}")
_LONGEST_PIPELINE = 16
_SHOWING = (["head"], ["tail"], ["cat"], ["tee"], ["sort"], ["uniq"])
_SKIPS_LINES = re.compile(r"[ n]\+\d| -n ?(?:-\d|0\b)| -0\b")
_INVERTS = re.compile(r"-[A-Za-z]*v[A-Za-z]*|--invert-match")


def deciding(steps: list[ShellStep], *, errexit: bool, pipefail: bool) -> list[bool]:
    """For each step, whether its failure makes the list of `steps` fail."""
    decides = [False] * len(steps)
    # Both describe the pipeline after the step in hand: whether it decides, and whether `&&` before it would.
    pipeline = chain = False
    for index in range(len(steps) - 1, -1, -1):
        step = steps[index]
        if index == len(steps) - 1:
            pipeline = chain = step.then != "&"
        elif step.then == "&&":
            pipeline = chain
        elif step.then == "||":
            pipeline = chain = _gives_up(steps[index + 1])
        elif step.then != "|":
            # `set -e` spares every command of an `&&` list but its last.
            chain = step.then == ";" and steps[index + 1].words == ["exit", "$?"]
            pipeline = chain or (errexit and step.then == ";")
        decides[index] = pipeline and not step.negated and (pipefail or step.then != "|")
    return decides


def _gives_up(step: ShellStep) -> bool:
    words = step.body[-1].words if step.body and step.group == "braces" else step.words
    return words[:1] == ["exit"] and words[1:] != ["0"] and (len(words) > 1 or not step.body)


def echoes_status(steps: list[ShellStep], index: int) -> bool:
    """Whether the next command prints this one's exit status: `make test; echo "exit: $?"`."""
    rest = _pipeline_after(steps, index)
    end = index + len(rest)
    if steps[end].then != ";" or end + 1 == len(steps) or steps[end + 1].words[:1] != ["echo"]:
        return False
    return ("${PIPESTATUS[0]}" if rest else "$?") in " ".join(steps[end + 1].words)


def line_limit(steps: list[ShellStep], index: int) -> int:
    """How many lines a `head` lets through of this step's output, or 0 without one."""
    for step in _pipeline_after(steps, index):
        if step.words[:1] == ["head"]:
            count = _COUNT.search(" ".join(step.words))
            return int(count[0]) if count else 10
    return 0


def shows_output(steps: list[ShellStep], index: int) -> bool:
    """Whether the call's output is empty only if this step's is."""
    rest = _pipeline_after(steps, index)
    if steps[index + len(rest)].then == "&" or any(
        s.outputs or s.hides_errors for s in (steps[index], *rest)
    ):
        return False
    return all(step.words[:1] in _SHOWING and not _SKIPS_LINES.search(" ".join(step.words)) for step in rest)


def hides_failures(steps: list[ShellStep], index: int) -> bool:
    """Whether a `grep` after this step may drop the lines that say `FAIL`."""
    for step in _pipeline_after(steps, index):
        if step.words[:1] in (["grep"], ["egrep"], ["rg"]):
            is_inverted = any(map(_INVERTS.fullmatch, step.words))
            if is_inverted == ("fail" in " ".join(step.words).lower()):
                return True
    return False


def guards_last(steps: list[ShellStep], checking: list[int], *, errexit: bool, pipefail: bool) -> bool:
    """Whether the last step runs only if one of those at the places `checking` has passed."""
    decides = deciding(steps, errexit=errexit, pipefail=pipefail)
    return any(decides[place] for place in checking)


def _pipeline_after(steps: list[ShellStep], index: int) -> list[ShellStep]:
    end = index
    while steps[end].then == "|" and end + 1 < len(steps) and end - index < _LONGEST_PIPELINE:
        end += 1
    return steps[index + 1 : end + 1]
