"""Follows a script step by step, and sums up what it does."""

import re
from dataclasses import dataclass, field, replace

from fleet_memory.calls.call import PUBLISHING, Call, digest_of, in_order, listed, listed_commands
from fleet_memory.calls.files import UNKNOWN_FOLDER, Touches, in_repo, is_secret, patched_paths, resolve
from fleet_memory.calls.places import Place
from fleet_memory.calls.scrub import CUT
from fleet_memory.calls.shell.commands import commands_of, hides_output
from fleet_memory.calls.shell.parsing.syntax import MAX_DEPTH, UNREAD, ShellStep, parse
from fleet_memory.calls.shell.programs.checks import Checks, checked_files, work_of
from fleet_memory.calls.shell.programs.git import branch_after, git_flags
from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.utilities import (
    WRITERS,
    deletes_recursively,
    role_in_status,
    run_by_find,
    use_of,
)
from fleet_memory.calls.shell.programs.wrappers import Invocation, inner_script, unwrap
from harness_policy.credentials import is_known_file, is_path, names_credential

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_LONGEST_VALUE = 512
_MAX_VARIABLES = 64

_COUNT = re.compile(r"[0-9]{1,9}")
_LONGEST_PIPELINE = 16

_DECLARATIONS = names("export local declare readonly")
_NOT_LITERAL = re.compile(r"[$`*?]|\{[^}]{0,200}\}")
_MAX_MODE_CHANGES = 8
_INNER_SCRIPT_DEPTH = 4
"""A script inside a script is parsed anew, so it counts as several levels of nesting."""


@dataclass(slots=True)
class Scope:
    """A shell's state at one step: its folder, variables and options."""

    folder: str
    variables: dict[str, str] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    errexit: bool = False
    pipefail: bool = False
    hides_output: bool = False
    """What is printed goes to a file, a pipe or a variable."""
    filled_in: tuple[tuple[str, str], ...] = ()
    """The variables, with their values, that an outer shell put into this one's script."""

    def subshell(self) -> "Scope":
        return replace(self, variables=dict(self.variables))

    def environment(self, assignments: list[str]) -> dict[str, str]:
        """What a command with these `NAME=value` words before it is given."""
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

    def _value(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        value = self.variables.get(name, {"HOME": "~", "PWD": self.folder}.get(name, variable[0]))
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


def _pipeline_after(steps: list[ShellStep], index: int) -> list[ShellStep]:
    end = index
    while steps[end].then == "|" and end + 1 < len(steps) and end - index < _LONGEST_PIPELINE:
        end += 1
    return steps[index + 1 : end + 1]


def classify_script(script: str, folder: str, place: Place, branch: str, checks: Checks) -> Call:
    """`folder` is where the script starts."""
    run = _Run(place, branch, checks)
    run.follow(parse(script), Scope(folder), True, 0)
    return run.call(digest_of(_spelling(folder, place), script.strip()))


def _spelling(folder: str, place: Place) -> str:
    """The same for one folder in every checkout."""
    relative = in_repo(folder, place)
    return folder if relative is None else relative


def _is_file(word: str) -> bool:
    return not _NOT_LITERAL.search(word) and is_path(word)


class _Run:
    def __init__(self, place: Place, branch: str, checks: Checks) -> None:
        self._place = place
        self._branch = branch
        self._checks = checks
        self._touches = Touches(place)
        self._actions: set[str] = set()
        self._paths: dict[str, list[str]] = {"read": [], "edit": [], "verify": []}
        self._edits_repo = False
        self._programs: list[str] = []
        self._commands: list[str] = []
        self._verified: list[str] = []
        """The digest of each verify command."""
        self._verifies_first = False
        self._hidden_checks = 0
        self._echoed_checks = 0
        self._line_limit = 0
        self._deciders: list[str] = []
        """What can set the exit status, in order: `check`, or a role from `role_in_status`."""

    def call(self, digest: str) -> Call:
        action = self._action()
        paths = listed(self._paths[action if action in self._paths else "read"])
        programs, flags, deciders = listed(self._programs), in_order(self._touches.flags), self._deciders
        if action != "verify":
            answers, works = "answer" in deciders, "work" in deciders or "check" in deciders
            unclear = works and deciders[-1] == "answer"
            return Call(
                action,
                digest,
                paths,
                programs,
                flags,
                nonzero_unclear=unclear,
                one_is_answer=answers and not works,
                commands=listed_commands(self._commands),
            )
        return Call(
            action,
            self._verified[0] if len(self._verified) == 1 else digest_of(*self._verified),
            paths,
            programs,
            flags,
            zero_passes=not self._hidden_checks,
            nonzero_fails=deciders[-1:] == ["check"],
            nonzero_unclear="check" in deciders and len(self._verified) > 1,
            echoes_status=self._echoed_checks == len(self._verified),
            line_limit=self._line_limit,
            commands=listed_commands(self._commands),
        )

    def _action(self) -> str:
        actions = self._actions
        if self._verifies_first:
            return "verify"
        if self._paths["edit"] or self._edits_repo or ("edit" in actions and "exec" not in actions):
            return "edit"
        if "exec" in actions:
            return "exec"
        return "search" if "search" in actions else "read" if "read" in actions else "exec"

    def follow(self, steps: list[ShellStep], scope: Scope, decides: bool, depth: int) -> None:
        """`decides` says whether a failure of these steps becomes the script's exit status."""
        modes, changes, piped = None, 0, None
        for index, step in enumerate(steps):
            if modes != (scope.errexit, scope.pipefail):
                modes, changes = (scope.errexit, scope.pipefail), changes + 1
                if changes <= _MAX_MODE_CHANGES:
                    statuses = deciding(steps, errexit=scope.errexit, pipefail=scope.pipefail)
            step_decides = decides and statuses[index] and changes <= _MAX_MODE_CHANGES
            checks_before = len(self._verified)
            hid = scope.hides_output
            scope.hides_output = hid or hides_output(steps, index)
            self._step(step, piped, scope, step_decides, depth)
            scope.hides_output = hid
            if len(self._verified) > checks_before:
                self._echoed_checks += echoes_status(steps, index)
                self._line_limit = line_limit(steps, index) or self._line_limit
                self._hidden_checks += index > 0 and steps[index - 1].then == "||"  # It may never have run.
            piped = step if step.then == "|" else None

    def _step(
        self, step: ShellStep, piped: ShellStep | None, scope: Scope, decides: bool, depth: int
    ) -> None:
        if step.is_cut:
            self._commands.append(CUT)
        for inner in step.substitutions:
            self.follow(inner, replace(scope.subshell(), hides_output=True), False, depth + 1)
        if step.body is not None:
            inner_scope = scope.subshell() if step.group == "subshell" else scope
            self.follow(step.body, inner_scope, decides and step.group != "control", depth + 1)
        elif not step.words or step.words[0] in _DECLARATIONS:
            scope.assign(step)
        else:
            self._command(step, piped, scope, decides, depth)

    def _command(
        self, step: ShellStep, piped: ShellStep | None, scope: Scope, decides: bool, depth: int
    ) -> None:
        words = [scope.expand(word) if "$" in word else word for word in step.words]
        invocation = unwrap(words, step.assignments, is_sure=not step.may_be_text)
        self._programs += invocation.programs
        folder = scope.folder
        for target in invocation.folders:
            folder = self._enter(target, folder)
        script = inner_script(invocation, step)
        if words != [UNREAD]:
            commands = commands_of(invocation, scope.as_written(step), scope.hides_output)
            self._commands += commands if script is None else commands[:-1]
        if invocation in self._checks:
            self._verify(invocation, folder, decides)
            return
        depth += _INNER_SCRIPT_DEPTH
        if script is not None:
            environment = scope.environment(invocation.assignments)
            inner = Scope(folder, environment, frozenset(environment))
            inner.hides_output, inner.filled_in = scope.hides_output, scope.used_in(step.words)
            inner.set_modes(invocation.arguments)
            steps = parse(script, depth) if depth < MAX_DEPTH else [ShellStep(is_cut=True)]
            self.follow(steps, inner, decides, depth)
            return
        self._steer(invocation, scope, folder)
        action = self._use(invocation, step, piped, scope, folder)
        self._actions.add(action)
        if decides and (role := role_in_status(invocation, action)):
            self._deciders.append(role)
        if invocation.program == "find" and depth < MAX_DEPTH:
            for words in run_by_find(step.words):
                found = ShellStep(words, substitutions=step.substitutions)
                self._command(found, None, scope.subshell(), False, depth)

    def _verify(self, invocation: Invocation, folder: str, decides: bool) -> None:
        self._actions.add("exec")  # What the call is if a commit or a push came first.
        self._verifies_first = self._verifies_first or PUBLISHING.isdisjoint(self._touches.flags)
        self._verified.append(digest_of(_spelling(folder, self._place), *work_of(invocation)))
        if decides:
            self._deciders.append("check")
        else:
            self._hidden_checks += 1
        self._read(checked_files(invocation), folder, "verify")

    def _steer(self, invocation: Invocation, scope: Scope, folder: str) -> None:
        """Follows changes of folder, shell mode and branch, and notes the flags that depend on them."""
        program, arguments = invocation.program, invocation.arguments
        if program in ("cd", "pushd", "popd"):
            targets = split_options(arguments)[1] or ["~" if program == "cd" else "-"]
            scope.folder = self._enter(targets[0], folder)
        elif program == "set":
            scope.set_modes(arguments)
        elif program == "git":
            here = in_repo(folder, self._place) is not None
            branch = self._branch if here else ""
            environment = scope.environment(invocation.assignments)
            self._touches.flags |= git_flags(invocation, environment, branch, self._place.default_branches)
            if here:
                self._branch = branch_after(invocation, branch)
        elif deletes_recursively(program, arguments):
            self._touches.flags.add("recursive-delete")

    def _use(
        self, invocation: Invocation, step: ShellStep, piped: ShellStep | None, scope: Scope, folder: str
    ) -> str:
        """Notes the files that a command reads and edits, and returns its action."""
        program, arguments = invocation.program, invocation.arguments
        if program in ("apply_patch", "applypatch"):
            patch = step.words[-1] if arguments else step.stdin or (piped.stdin if piped else "")
            for path in patched_paths(patch):
                self._paths["edit"] += self._touches.edit(path, folder, patch)
            return "edit"
        action, files, mentions = use_of(invocation)
        if mentions and any(map(is_secret, mentions)):
            self._touches.flags.add("secret-path")
        written = files if action == "edit" else []
        if action == "read" or step.inputs:
            self._read([*step.inputs, *(files if action == "read" else ())], folder, "read")
        source = piped if program == "tee" and piped else step
        if program == "tee" and (source.stdin or (source.words and source.words[0] in WRITERS)):
            written = split_options(arguments)[1]
        elif step.outputs and (program in WRITERS or action == "read"):
            written = [scope.expand(path) for path in step.outputs if not path.startswith("/dev/")]
        if not written:
            return action
        self._edit(written, folder, " ".join((*source.words, source.stdin)))
        return "edit"

    def _read(self, files: list[str], folder: str, action: str) -> None:
        for path in files:
            found = self._touches.read(path, folder)
            if found and _is_file(path):
                self._paths[action] += found

    def _edit(self, files: list[str], folder: str, content: str) -> None:
        for path in filter(None, files):
            found = self._touches.edit(path, UNKNOWN_FOLDER if path[0] in "$`" else folder, content)
            if found and not _NOT_LITERAL.search(path):
                self._edits_repo = True
                self._paths["edit"] += found if _is_file(path) else []

    def _enter(self, target: str, folder: str) -> str:
        if target == "$(git rev-parse --show-toplevel)":
            return self._place.root
        if target == "-" or "$" in target or "`" in target or len(folder) + len(target) > 1024:
            return UNKNOWN_FOLDER
        return resolve(target, folder, self._place)
