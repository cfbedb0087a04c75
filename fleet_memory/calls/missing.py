"""Which of a call's programs the shell could not find."""

import re

from fleet_memory.calls.call import Call

_ENDS = 2_000
_SHELL = r"^(?:\S*/)?(?:\w{0,2}sh|\(eval\)): ?(?:(?:eval: )?(?:line )?\d+: )?"
_NOT_FOUND = re.compile(
    rf"{_SHELL}(?:command not found: ([\w.+-]+)|([\w.+-]+): (?:command )?not found)\r?$", re.M
)
_STARTS_OTHERS = re.compile(
    r"\w{0,2}sh|g?make|just|task|ninja|rake|tox|nox|npm|npx|pnpm|yarn|bunx?|mise|env"
    r"|xargs|find|eval|source|.*\..*"
)


def program_by_status(exit_code: int | None, call: Call) -> str:
    """Status 127 of a call with one program, unless that may have passed on the status of another."""
    if exit_code != 127 or len(call.programs) != 1 or _STARTS_OTHERS.fullmatch(call.programs[0]):
        return ""
    return call.programs[0]


def program_not_found(output: str, call: Call) -> str:
    """By the shell's own words: a pipe hides status 127, and a script passes on that of another program.

    Only a name from `call.programs` is given, so nothing of the output is kept.
    """
    if not call.programs:
        return ""
    text = output if len(output) <= 2 * _ENDS else f"{output[:_ENDS]}\n{output[-_ENDS:]}"
    if "not found" not in text:
        return ""
    names = (zsh or other for zsh, other in _NOT_FOUND.findall(text))
    return next((name for name in names if name in call.programs), "")
