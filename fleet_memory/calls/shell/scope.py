"""The state of a shell, as far as a script's own text gives it."""

import re
from dataclasses import dataclass, field, replace

from aggregates.credentials import names_credential
from aggregates.words import is_known_file
from fleet_memory.calls.files import UNKNOWN_FOLDER, is_secret
from fleet_memory.calls.shell.parsing.syntax import Step

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_LONGEST_VALUE = 512
_MAX_VARIABLES = 64


@dataclass(slots=True)
class Scope:
    folder: str
    variables: dict[str, str] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    errexit: bool = False
    pipefail: bool = False

    def subshell(self) -> "Scope":
        return replace(self, variables=dict(self.variables))

    def environment(self, assignments: list[str]) -> dict[str, str]:
        """What a command with these `NAME=value` words before it is given."""
        inherited = {name: value for name, value in self.variables.items() if name in self.exported}
        return inherited | dict(word.partition("=")[::2] for word in assignments)

    def assign(self, step: Step) -> None:
        for assignment in step.assignments:
            name, _, value = self.expand(assignment).partition("=")
            if name in self.variables or len(self.variables) < _MAX_VARIABLES:
                self.variables[name] = value if len(value) <= _LONGEST_VALUE else UNKNOWN_FOLDER
                if step.words[:1] == ["export"]:
                    self.exported |= {name}

    def expand(self, word: str) -> str:
        return _VARIABLE.sub(self._value, word, count=8) if "$" in word else word

    def _value(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        value = self.variables.get(name, {"HOME": "~", "PWD": self.folder}.get(name, variable[0]))
        return (
            variable[0]
            if names_credential(name) and not (is_known_file(value) or is_secret(value))
            else value
        )

    def set_modes(self, arguments: list[str]) -> None:
        """`arguments` are those of `set`, or of a shell."""
        on = True
        for word in arguments:
            if word[:1] in ("-", "+") and word[1:].isalpha():
                on = word[0] == "-"
                self.errexit = on if "e" in word else self.errexit
            elif word in ("errexit", "pipefail"):
                setattr(self, word, on)
