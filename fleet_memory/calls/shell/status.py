"""Whose failure a script's exit status can show."""

from fleet_memory.calls.shell.syntax import Step


def deciding(steps: list[Step], *, errexit: bool, pipefail: bool) -> list[bool]:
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


def _gives_up(step: Step) -> bool:
    words = step.body[-1].words if step.body and step.group == "braces" else step.words
    return words[:1] == ["exit"] and words[1:] != ["0"] and (len(words) > 1 or not step.body)
