"""Follows a script step by step, and sums up what it does."""

import re
from dataclasses import dataclass, field, replace

from fleet_memory.calls.call import PUBLISHING, Call, digest_of, in_order, listed
from fleet_memory.calls.files import UNKNOWN_FOLDER, Touches, in_repo, is_secret, patched_paths, resolve
from fleet_memory.calls.places import Place
from fleet_memory.calls.shell.checks import Checks
from fleet_memory.calls.shell.git import branch_after, git_flags
from fleet_memory.calls.shell.options import names, split_options
from fleet_memory.calls.shell.status import deciding
from fleet_memory.calls.shell.syntax import MAX_DEPTH, Step, parse
from fleet_memory.calls.shell.utilities import ANSWERING, WRITERS, deletes_recursively, run_by_find, use_of
from fleet_memory.calls.shell.wrappers import Invocation, unwrap

_SHELLS = names("bash sh zsh dash ksh")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_NOT_LITERAL = re.compile(r"[$`*?{(]")
_SOURCE_FILE = re.compile(r"[^-=][^=:]*\.[A-Za-z]{1,5}(?=::|$)")
_INCIDENTAL_VARIABLE = re.compile(r"\w*(?:CACHE|TMP|COLOR)\w*=|PATH=")
_GIT_LOOKS = names("status diff log show")
_MAX_INNER_SCRIPTS = 32
_LONGEST_VALUE = 512


@dataclass(slots=True)
class _Shell:
    """What a subshell inherits and cannot change for its parent."""

    folder: str
    variables: dict[str, str] = field(default_factory=dict)
    errexit: bool = False
    pipefail: bool = False


def classify_script(script: str, folder: str, place: Place, branch: str, checks: Checks) -> Call:
    """`folder` is where the script starts."""
    run = _Run(place, branch, checks)
    run.follow(parse(script), _Shell(folder), True, 0)
    return run.call(digest_of(_spelling(folder, place), script.strip()))


def _spelling(folder: str, place: Place) -> str:
    """The same for one folder in every checkout."""
    relative = in_repo(folder, place)
    return folder if relative is None else relative


class _Run:
    def __init__(self, place: Place, branch: str, checks: Checks) -> None:
        self._place = place
        self._branch = branch
        self._checks = checks
        self._touches = Touches(place)
        self._actions: set[str] = set()
        self._paths: dict[str, list[str]] = {"read": [], "edit": [], "verify": []}
        self._programs: list[str] = []
        self._inner_scripts = 0
        self._verified: list[str] = []
        """The digest of each verify command."""
        self._verifies_first = False
        self._hidden_check = False
        self._deciders: list[str] = []
        """What can set the exit status, in order: a `check`, an `answer` or some `other` command."""

    def call(self, digest: str) -> Call:
        action = self._action()
        paths = listed(self._paths[action if action in self._paths else "read"])
        programs, flags, deciders = listed(self._programs), in_order(self._touches.flags), self._deciders
        if action != "verify":
            return Call(action, digest, paths, programs, flags, one_is_answer=deciders[-1:] == ["answer"])
        return Call(
            action,
            self._verified[0] if len(self._verified) == 1 else digest_of(*self._verified),
            paths,
            programs,
            flags,
            zero_passes=not self._hidden_check,
            nonzero_fails=deciders[-1:] == ["check"],
            nonzero_unclear="check" in deciders and len(self._verified) > 1,
        )

    def _action(self) -> str:
        actions = self._actions
        if self._verifies_first:
            return "verify"
        if self._paths["edit"] or ("edit" in actions and "exec" not in actions):
            return "edit"
        return next((action for action in ("exec", "search", "read") if action in actions), "exec")

    def follow(self, steps: list[Step], shell: _Shell, decides: bool, depth: int) -> None:
        """`decides` says whether a failure of these steps becomes the script's exit status."""
        modes, changes, piped = None, 0, None
        for index, step in enumerate(steps):
            if modes != (shell.errexit, shell.pipefail):
                changes += 1
                modes = (shell.errexit, shell.pipefail)
                if changes < _MAX_INNER_SCRIPTS:
                    statuses = deciding(steps, errexit=shell.errexit, pipefail=shell.pipefail)
            for inner in step.substitutions:
                self.follow(inner, replace(shell), False, depth + 1)
            if step.body is not None:
                body_decides = decides and statuses[index] and step.group != "control"
                self.follow(
                    step.body, replace(shell) if step.group == "subshell" else shell, body_decides, depth + 1
                )
            else:
                self._command(step, piped, shell, decides and statuses[index], depth)
            piped = step if step.then == "|" else None

    def _command(self, step: Step, piped: Step | None, shell: _Shell, decides: bool, depth: int) -> None:
        if not step.words or step.words[0] in ("export", "local", "declare", "readonly"):
            for assignment in step.assignments:
                name, _, value = _expand(assignment, shell).partition("=")
                shell.variables[name] = value if len(value) <= _LONGEST_VALUE else UNKNOWN_FOLDER
            return
        invocation = unwrap([_expand(word, shell) if "$" in word else word for word in step.words])
        self._programs += invocation.programs
        folder = shell.folder
        for target in invocation.folders:
            folder = self._enter(target, folder)
        if invocation in self._checks:
            self._verify(invocation, step, folder, decides)
        elif (script := _inner_script(invocation, step)) is not None:
            self._inner_scripts += 1
            if depth < MAX_DEPTH and self._inner_scripts <= _MAX_INNER_SCRIPTS:
                inner = _Shell(folder, shell.variables | _as_variables(step, invocation))
                _set_modes(invocation.arguments, inner)
                # Each level is parsed anew, so few are followed.
                self.follow(parse(script, depth + 4), inner, decides, depth + 4)
        else:
            self._steer(invocation, step, shell, folder)
            action = self._use(invocation, step, piped, shell, folder)
            self._actions.add(action)
            if decides:
                self._note_decider(invocation, action)
            if (
                invocation.program == "find"
                and depth < MAX_DEPTH
                and (words := run_by_find(invocation.arguments))
            ):
                self._command(Step(words), None, replace(shell), False, depth + 4)

    def _verify(self, invocation: Invocation, step: Step, folder: str, decides: bool) -> None:
        self._actions.add("exec")  # What the call is if a commit or a push came first.
        self._verifies_first = self._verifies_first or PUBLISHING.isdisjoint(self._touches.flags)
        settings = [
            word
            for word in (*step.assignments, *invocation.assignments)
            if not _INCIDENTAL_VARIABLE.match(word)
        ]
        words = (invocation.program, invocation.subcommand, *invocation.arguments)
        if not invocation.folders:
            words = (invocation.program, *invocation.layers[-1][1:])
        self._verified.append(
            digest_of(_spelling(folder, self._place), *sorted(settings), *filter(None, words))
        )
        if decides:
            self._deciders.append("check")
        else:
            self._hidden_check = True
        before = ""
        for word in invocation.arguments:
            if before not in ("-o", "-c", "--config", "-run", "-k") and (
                file := _SOURCE_FILE.match(word[:1024])
            ):
                self._read([file[0]], folder, "verify")
            before = word

    def _note_decider(self, invocation: Invocation, action: str) -> None:
        program = invocation.program
        if program in ANSWERING or (program == "git" and invocation.subcommand == "grep"):
            self._deciders.append("answer")
        elif action and not (program == "git" and invocation.subcommand in _GIT_LOOKS):
            self._deciders.append("other")

    def _steer(self, invocation: Invocation, step: Step, shell: _Shell, folder: str) -> None:
        """Follows changes of folder, shell mode and branch, and notes the flags that depend on them."""
        program, arguments = invocation.program, invocation.arguments
        if program in ("cd", "pushd", "popd"):
            targets = split_options(arguments)[1] or ["~" if program == "cd" else "-"]
            shell.folder = self._enter(targets[0], folder)
        elif program == "set":
            _set_modes(arguments, shell)
        elif program == "git":
            here = in_repo(folder, self._place) is not None
            variables = shell.variables | _as_variables(step, invocation)
            branch = self._branch if here else ""
            self._touches.flags |= git_flags(invocation, variables, branch, self._place.default_branches)
            if here:
                self._branch = branch_after(invocation, branch)
        elif deletes_recursively(program, arguments):
            self._touches.flags.add("recursive-delete")

    def _use(self, invocation: Invocation, step: Step, piped: Step | None, shell: _Shell, folder: str) -> str:
        """Notes the files that a command reads and edits, and returns its action."""
        program, arguments = invocation.program, invocation.arguments
        if program in ("apply_patch", "applypatch"):
            patch = step.stdin or "".join(step.words[-1:] if arguments else piped.stdin if piped else "")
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
            written = [_expand(path, shell) for path in step.outputs if not path.startswith("/dev/")]
        for path in written:
            self._edit(path, folder, " ".join((*source.words, source.stdin)))
        return "edit" if written else action

    def _read(self, files: list[str], folder: str, action: str) -> None:
        for path in files:
            found = self._touches.read(path, folder)
            if not _NOT_LITERAL.search(path):
                self._paths[action] += found

    def _edit(self, path: str, folder: str, content: str) -> None:
        if path.startswith(("$", "`")) or not path:
            self._touches.edit(path, UNKNOWN_FOLDER, content)
            return
        found = self._touches.edit(path, folder, content)
        if not _NOT_LITERAL.search(path):
            self._paths["edit"] += found

    def _enter(self, target: str, folder: str) -> str:
        if target == "$(git rev-parse --show-toplevel)":
            return self._place.root
        if target == "-" or "$" in target or "`" in target or len(folder) > 4096:
            return UNKNOWN_FOLDER
        return resolve(target, folder, self._place)


def _expand(word: str, shell: _Shell) -> str:
    """With the variables that the script itself has set."""
    known = {"HOME": "~", "PWD": shell.folder}
    return _VARIABLE.sub(
        lambda found: shell.variables.get(name := found[1] or found[2], known.get(name, found[0])),
        word,
        count=8,
    )


def _as_variables(step: Step, invocation: Invocation) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in (*step.assignments, *invocation.assignments))


def _inner_script(invocation: Invocation, step: Step) -> str | None:
    if invocation.program == "eval":
        return " ".join(invocation.arguments)
    if invocation.program not in _SHELLS:
        return None
    options, operands = split_options(invocation.arguments, ("-o",), leading=True)
    if operands:
        return operands[0] if "-c" in options else None
    return step.stdin if step.stdin and "-n" not in options else None


def _set_modes(arguments: list[str], shell: _Shell) -> None:
    on = True
    for word in arguments:
        if word[:1] in ("-", "+") and word[1:].isalpha():
            on = word[0] == "-"
            shell.errexit = on if "e" in word else shell.errexit
        elif word in ("errexit", "pipefail"):
            setattr(shell, word, on)
