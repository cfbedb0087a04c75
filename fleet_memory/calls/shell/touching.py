"""The files that the commands of a script read, edit and change."""

import re

from fleet_memory.calls.files import (
    UNKNOWN_FOLDER,
    Touches,
    is_secret,
    patched_paths,
)
from fleet_memory.calls.shell.parsing.syntax import ShellStep
from fleet_memory.calls.shell.programs.changes import changed_by
from fleet_memory.calls.shell.programs.options import split_options
from fleet_memory.calls.shell.programs.utilities import (
    WRITERS,
    use_of,
)
from fleet_memory.calls.shell.programs.wrappers import Invocation
from fleet_memory.calls.shell.scope import Scope
from fleet_memory.calls.weakening import ChangedTests, changes_in, holds_tests, is_test_file
from harness_policy.credentials import is_path

_NOT_LITERAL = re.compile(r"[$`*?]|\{[^}]{0,200}\}")


def is_file(word: str) -> bool:
    return not _NOT_LITERAL.search(word) and is_path(word)


class ScriptFiles:
    """Collects them as the script is followed."""

    def __init__(self, touches: Touches) -> None:
        self._touches = touches
        self.changed: list[str] = []
        self.paths: dict[str, list[str]] = {"read": [], "edit": [], "verify": []}
        self.edits_repo = False

    def note_changes(self, invocation: Invocation, folder: str) -> None:
        """What the command makes, moves or removes."""
        if not (changed := changed_by(invocation)):
            return
        self.change(changed, folder)
        if "rm" in invocation[:2] and "--cached" not in invocation.arguments:
            self._touches.change_tests(ChangedTests([], [*filter(holds_tests, changed)]), folder)
        elif invocation.program == "cp":
            self._touches.change_tests(ChangedTests([*filter(is_test_file, changed)], []), folder)

    def use(
        self, invocation: Invocation, step: ShellStep, piped: ShellStep | None, scope: Scope, folder: str
    ) -> str:
        """Notes the files that a command reads and edits, and returns its action."""
        program, arguments = invocation.program, invocation.arguments
        if program in ("apply_patch", "applypatch"):
            patch = step.words[-1] if arguments else step.stdin or (piped.stdin if piped else "")
            self._touches.change_tests(changes_in((), patch), folder)
            for path in patched_paths(patch):
                edited = self._touches.edit(path, folder, patch)
                self.paths["edit"] += edited
                self.changed += edited
            return "edit"
        action, files, mentions = use_of(invocation)
        if mentions and any(map(is_secret, mentions)):
            self._touches.flags.add("secret-path")
        written = files if action == "edit" else []
        if action == "read" or step.inputs:
            self.read([*step.inputs, *(files if action == "read" else ())], folder, "read")
        source = piped if program == "tee" and piped else step
        if program == "tee" and (source.stdin or (source.words and source.words[0] in WRITERS)):
            written = split_options(arguments)[1]
        elif step.outputs and (program in WRITERS or action == "read"):
            written = [scope.expand(path) for path in step.outputs if not path.startswith("/dev/")]
        if not written:
            return action
        if action != "edit":
            self._touches.change_tests(ChangedTests([*filter(is_test_file, written)], []), folder)
        self._edit(written, folder, " ".join((*source.words, source.stdin)))
        return "edit"

    def read(self, files: list[str], folder: str, action: str) -> None:
        for path in files:
            found = self._touches.read(path, folder)
            if found and is_file(path):
                self.paths[action] += found

    def _edit(self, files: list[str], folder: str, content: str) -> None:
        self.change(files, folder, is_edit=True)
        for path in filter(None, files):
            found = self._touches.edit(path, UNKNOWN_FOLDER if path[0] in "$`" else folder, content)
            if found and not _NOT_LITERAL.search(path):
                self.edits_repo = True
                self.paths["edit"] += found if is_file(path) else []

    def change(self, files: list[str], folder: str, is_edit: bool = False) -> None:
        """Of a path with a pattern or a variable in it, the folder before that is known."""
        for path in files:
            if path and not is_edit and self._touches.is_guarded(path, folder):
                self._touches.flags.add("tampers-with-guard")
            if open_part := _NOT_LITERAL.search(path):
                path = path[: path.rfind("/", 0, open_part.start()) + 1]
                path = path or ("./" if open_part[0] in "*?" else "")
            if path and is_path(path):
                self.changed += self._touches.change(path, folder)
