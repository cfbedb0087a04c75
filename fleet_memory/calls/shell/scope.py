"""What a shell knows at one step of a script."""

import re

from msgspec import Struct
from msgspec.structs import replace

from fleet_memory.calls.files import UNKNOWN_FOLDER, is_secret
from fleet_memory.calls.shell.parsing.syntax import ShellStep
from harness_policy.credentials import is_known_file, names_credential

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?\?[^}]{0,80})?\})")
_LONGEST_VALUE = 512
_MAX_VARIABLES = 64


class Scope(Struct):
    """A shell's state at one step: its folder, variables and options."""

    folder: str
    variables: dict[str, str] = {}
    exported: frozenset[str] = frozenset()
    errexit: bool = False
    pipefail: bool = False
    hides_output: bool = False
    """What is printed goes to a file, a pipe or a variable."""
    filled_in: tuple[tuple[str, str], ...] = ()
    """The variables, with their values, that an outer shell put into this one's script."""
    loops: tuple[tuple[str, ...], ...] = ()
    """The `for` loops around this step, innermost first: each one's variable, and then its values."""

    def subshell(self) -> "Scope":
        return replace(self, variables=dict(self.variables))

    def environment(self, assignments: list[str]) -> dict[str, str]:
        """What a command with these `NAME=value` words before it is given."""
        if not (assignments or self.exported):
            return {}
        inherited = {name: value for name, value in self.variables.items() if name in self.exported}
        return inherited | dict(word.partition("=")[::2] for word in assignments)

    def assign(self, step: ShellStep) -> None:
        for assignment in step.assignments:
            name, _, value = self.expand(assignment).partition("=")
            if name in self.variables or len(self.variables) < _MAX_VARIABLES:
                self.variables[name] = value if len(value) <= _LONGEST_VALUE else UNKNOWN_FOLDER
                if step.words[:1] == ["export"]:
                    self.exported |= {name}

    def expand(self, word: str) -> str:
        return _VARIABLE.sub(self._value, word, count=8) if "$" in word else word

    def enter_loop(self, name: str, *words: str) -> None:
        self.loops = ((name, *map(self.expand, words[:_MAX_VARIABLES])), *self.loops)
        self.variables.pop(name, None)

    def in_each_round(self, word: str) -> list[str]:
        """What an expanded word becomes as the loops around it go round."""
        found = [word]
        for name, *values in self.loops if "$" in word else ():
            rounds = [Scope(self.folder, {name: value}) for value in values]
            found = [*dict.fromkeys(each.expand(text) for text in found for each in rounds)][:_MAX_VARIABLES]
        return found or [word]

    def _value(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        value = self.variables.get(
            name, {"HOME": "~", "USERPROFILE": "~", "PWD": self.folder}.get(name, variable[0])
        )
        return (
            variable[0]
            if names_credential(name) and not (is_known_file(value) or is_secret(value))
            else value
        )

    def used_in(self, words: list[str]) -> tuple[tuple[str, str], ...]:
        used = {found[1] or found[2] for word in words for found in _VARIABLE.finditer(word)}
        return (*self.filled_in, *(each for each in self.variables.items() if each[0] in used and each[1]))

    def as_written(self, step: ShellStep) -> ShellStep:
        """With the outer shell's variables in place of their values, which are never stored."""
        for name, value in self.filled_in:
            if len(value) > 3:
                step = replace(step, words=[word.replace(value, f"${name}") for word in step.words])
        return step

    def set_modes(self, arguments: list[str]) -> None:
        """`arguments` are those of `set`, or of a shell."""
        on = True
        for word in arguments:
            if word[:1] in ("-", "+") and word[1:].isalpha():
                on = word[0] == "-"
                self.errexit = on if "e" in word else self.errexit
            elif word in ("errexit", "pipefail"):
                setattr(self, word, on)
